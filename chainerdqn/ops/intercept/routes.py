"""The layer that does the work of each of Chainer's functions.

A route takes the function, which has not been applied, and its operands as float32 NumPy arrays. It runs the layer,
or raises `Unsupported` before it has changed anything.
"""

from collections.abc import Callable
from typing import Any

import chainer
from chainer.functions.activation import elu, leaky_relu, relu, sigmoid, tanh
from chainer.functions.array.concat import Concat
from chainer.functions.array.reshape import Reshape
from chainer.functions.connection.convolution_2d import Convolution2DFunction
from chainer.functions.connection.linear import LinearFunction
from chainer.functions.math.basic_math import Add, MulConstant
from chainer.functions.normalization.batch_normalization import BatchNormalization, FixedBatchNormalization
from chainer.functions.normalization.layer_normalization import LayerNormalization
from chainer.functions.pooling.average_pooling_2d import AveragePooling2D
from chainer.functions.pooling.max_pooling_nd import MaxPoolingND
from numpy import ndarray

from chainerdqn._ext.kernels import Unsupported
from chainerdqn.ops.autograd import layers
from chainerdqn.ops.autograd.nodes import Layer
from chainerdqn.ops.blocks import update_statistics
from chainerdqn.ops.dispatch import kernel, require

_MISFIT = "shapes that do not fit"


def _convolution(function: Any, x: ndarray, w: ndarray, b: ndarray | None = None) -> Layer:
    require(function.groups == function.dy == function.dx == 1, "groups or dilation")
    require(not function.cover_all and not function.cudnn_fast, "cover_all or cudnn_fast")
    stride, pad = (function.sy, function.sx), (function.ph, function.pw)
    return kernel("Convolution", x)(x, w, b, stride, pad, None, None, 1.0, True, seek_changes=True)


def _linear(function: Any, x: ndarray, w: ndarray, b: ndarray | None = None) -> Layer:
    require(x.ndim == 2, _MISFIT)
    return kernel("Dense", x)(x, w, b, None)


def _max_pooling(function: Any, x: ndarray) -> Layer:
    require(function.ndim == 2 and not function.return_indices, "other than two axes, or return_indices")
    window = function.ksize, function.stride, function.pad
    return kernel("Pooling", x)(x, *window, function.cover_all, False, chainer.config.enable_backprop)


def _average_pooling(function: Any, x: ndarray) -> Layer:
    window = (function.kh, function.kw), (function.sy, function.sx), (function.ph, function.pw)
    return kernel("Pooling", x)(x, *window, False, True, chainer.config.enable_backprop)


def _normalize_channels(function: Any, x: ndarray, gamma: ndarray, beta: ndarray, statistics: Any) -> Any:
    require(function.axis is None or tuple(function.axis) == (0, *range(2, x.ndim)), "a choice of axes")
    return kernel("Normalization", x)(x, gamma, beta, function.eps, None, False, statistics)


def _batch_norm(function: Any, x: ndarray, gamma: ndarray, beta: ndarray) -> Layer:
    require(x.size > gamma.size, "a single sample")
    layer = _normalize_channels(function, x, gamma, beta, None)
    if function.running_mean is not None:
        update_statistics(layer, function.running_mean, function.running_var, function.decay)
        # A second derivative applies the function again, and must not count the batch twice.
        function.running_mean = function.running_var = None
    return layer


def _fixed_batch_norm(function: Any, x: ndarray, gamma: ndarray, beta: ndarray, mean: ndarray, var: ndarray) -> Layer:
    return _normalize_channels(function, x, gamma, beta, (mean, var.copy()))


def _layer_norm(function: Any, x: ndarray, gamma: ndarray, beta: ndarray) -> Layer:
    return kernel("Normalization", x)(x, gamma, beta, function.eps, None, True, None)


def _elu(function: Any, x: ndarray) -> Layer:
    require(function.alpha >= 0, "a negative alpha")
    return layers.Elu(x, function.alpha)


def _add(function: Any, first: ndarray, second: ndarray) -> Layer:
    require(first.shape == second.shape, "broadcasting")
    return layers.Sum(first, second)


def _concat(function: Any, *parts: ndarray) -> Layer:
    try:
        return layers.Concatenation(parts, function.axis)
    except ValueError:
        raise Unsupported(_MISFIT) from None


def _reshape(function: Any, x: ndarray) -> Layer:
    try:
        return layers.Reshape(x, function.shape)
    except ValueError:
        raise Unsupported(_MISFIT) from None


# By exact type: a subclass may compute something else.
ROUTES: dict[type, Callable[..., Layer]] = {
    Convolution2DFunction: _convolution,
    LinearFunction: _linear,
    MaxPoolingND: _max_pooling,
    AveragePooling2D: _average_pooling,
    BatchNormalization: _batch_norm,
    FixedBatchNormalization: _fixed_batch_norm,
    LayerNormalization: _layer_norm,
    relu.ReLU: lambda function, x: kernel("Activation", x)(x, 0.0),
    leaky_relu.LeakyReLU: lambda function, x: kernel("Activation", x)(x, function.slope),
    elu.ELU: _elu,
    tanh.Tanh: lambda function, x: layers.Tanh(x),
    sigmoid.Sigmoid: lambda function, x: layers.Sigmoid(x),
    Add: _add,
    MulConstant: lambda function, x: layers.Scale(x, function.value),
    Concat: _concat,
    Reshape: _reshape,
}
