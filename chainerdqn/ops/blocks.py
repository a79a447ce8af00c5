"""The layers of our own networks, each one call of a kernel.

`slope` is None for no activation, 0.0 for a ReLU, or that of a leaky ReLU.
"""

import chainer
import chainer.links as L
import numpy as np
from chainer import Variable

from chainerdqn._ext.kernels import Unsupported, forbid_recording
from chainerdqn.ops import stock
from chainerdqn.ops.autograd.nodes import Concatenation, Product, SwappedAxes
from chainerdqn.ops.autograd.tape import apply, array_of, record
from chainerdqn.ops.dispatch import Array, Tensor, Window, falls_back_to, kernel, require


def _require_plain(link: chainer.Link, kind: type[chainer.Link]) -> None:
    """A subclass or a hook, such as spectral normalisation, may compute something else."""
    if type(link) is not kind or link._local_link_hooks:
        raise Unsupported("a subclassed or hooked link")


@falls_back_to(stock.conv_block)
def conv_block(
    x: Tensor,
    link: L.Convolution2D,
    *,
    slope: float | None = None,
    pool: tuple[Window, Window | None] | None = None,
    scale: float = 1.0,
) -> Variable:
    """Convolves uint8 or float `x` times `scale`, activates, and max-pools with `pool` = (window, stride)."""
    _require_plain(link, L.Convolution2D)
    require(link.groups == 1 and link.dilate == (1, 1), "groups or dilation")
    images, options = array_of(x), (link.stride, link.pad, slope, pool, scale, chainer.config.enable_backprop)
    return apply(kernel("Convolution", images), (x if images.dtype == np.float32 else images, link.W, link.b), *options)


@falls_back_to(stock.fovea)
def fovea(x: Tensor, W: Tensor, down: Array, across: Array, scale: float) -> Variable:
    """Pools images [B, C, H, W] in N x N cells around a gaze, which gives [B, N * N * C].

    The gaze is the softmax over all pixels of `scale` times their convolution with the one filter `W` [1, C, 3, 3].
    `down[g, n, y]` is the weight of row y in band n for a gaze in row g, and `across` is the same for columns.
    """
    return apply(kernel("Fovea", array_of(x)), (x, W), down, across, scale)


@falls_back_to(stock.dense)
def dense(x: Tensor, link: L.Linear, *, slope: float | None = None) -> Variable:
    """Flattens all axes but the first."""
    _require_plain(link, L.Linear)
    return apply(kernel("Dense", array_of(x)), (x, link.W, link.b), slope)


@falls_back_to(stock.mix)
def mix(x: Tensor, matrix: Array) -> Variable:
    """A dense layer whose weights are constants."""
    return apply(kernel("Dense", array_of(x)), (x, matrix, None), None)


@falls_back_to(stock.noisy_dense)
def noisy_dense(
    x: Tensor, mu: L.Linear, sigma: L.Linear, noise_in: Array, noise_out: Array, *, slope: float | None = None
) -> Variable:
    """`dense` with W = mu.W + sigma.W * outer(noise_out, noise_in) and b = mu.b + sigma.b * noise_out."""
    _require_plain(mu, L.Linear)
    _require_plain(sigma, L.Linear)
    operands = x, mu.W, mu.b, sigma.W, sigma.b
    layer = kernel("NoisyDense", array_of(x))(*map(array_of, operands), noise_in, noise_out, slope)
    return record(layer, *operands)


@falls_back_to(stock.batch_norm)
def batch_norm(x: Tensor, link: L.BatchNormalization, *, slope: float | None = None) -> Variable:
    """Follows `chainer.config.train`, and keeps the running statistics as the link does."""
    _require_plain(link, L.BatchNormalization)
    require(link.axis is None, "a choice of axes")
    inputs, gamma, beta, training = array_of(x), link.gamma, link.beta, chainer.config.train
    fixed = None if training else (link.avg_mean, link.avg_var)
    layer = kernel("Normalization", inputs)(inputs, array_of(gamma), array_of(beta), link.eps, slope, False, fixed)
    if training and not chainer.config.in_recomputing:
        forbid_recording()
        count = inputs.size // layer.mean.size
        link.avg_mean += (1 - link.decay) * (layer.mean - link.avg_mean)
        link.avg_var += (1 - link.decay) * (layer.variance * (count / max(count - 1, 1)) - link.avg_var)
    return record(layer, x, gamma, beta)


@falls_back_to(stock.layer_norm)
def layer_norm(x: Tensor, link: L.LayerNormalization, *, slope: float | None = None) -> Variable:
    """Normalises each row of a matrix, or the channels of each pixel of NCHW images."""
    _require_plain(link, L.LayerNormalization)
    return apply(kernel("Normalization", array_of(x)), (x, link.gamma, link.beta), link.eps, slope, True, None)


@falls_back_to(stock.dueling)
def dueling(value: Tensor, advantage: Tensor) -> Variable:
    """value + advantage - its mean over axis 1, for [B, 1] and [B, A], or [B, 1, atoms] and [B, A, atoms]."""
    return apply(kernel("Dueling", array_of(value)), (value, advantage))


@falls_back_to(stock.gru)
def gru(projected: Tensor, state: Tensor, W: Tensor, b: Tensor, starts: Array | None = None) -> Variable:
    """The states [T, B, H] of a GRU after each step, from `state` [B, H] and the inputs' projections [T, B, 3H].

    The recurrent weights `W` [3H, H] and `b` [3H] are as in PyTorch: the gates are r, z and n in that order, and
    n = tanh(x_n + r * (W_n h + b_n)). Wherever `starts` [T, B] is not zero, the state is zeroed before that step.
    """
    layer = kernel("GRU", array_of(projected))
    return apply(layer, (projected, state, W, b), starts, chainer.config.enable_backprop)


@falls_back_to(stock.product)
def product(first: Tensor, second: Tensor) -> Variable:
    """Elementwise. The two have the same number of axes, and those of length 1 are broadcast."""
    return record(Product(array_of(first), array_of(second)), first, second)


@falls_back_to(stock.swap_last_axes)
def swap_last_axes(x: Tensor) -> Variable:
    """[B, M, N] becomes [B, N, M]."""
    return record(SwappedAxes(array_of(x)), x)


@falls_back_to(stock.join)
def join(first: Tensor, second: Tensor) -> Variable:
    """[B, M] and [B, N] become [B, M + N]."""
    left, right = array_of(first), array_of(second)
    require((type(left), left.dtype, left.shape[:-1]) == (type(right), right.dtype, right.shape[:-1]), "unlike arrays")
    return record(Concatenation((left, right), 1), first, second)
