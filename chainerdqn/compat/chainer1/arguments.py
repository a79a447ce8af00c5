"""Arguments that links and functions have lost: `wscale`, `bias`, `train`, `test` and `use_cudnn`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn.compat.chainer1 import differences

Function = Callable[..., Any]

_WEIGHTS = "initialW initial_bias"
# A link's positional arguments before `wscale`, and its arguments from there on.
_SCALED_LINKS = {
    "Linear": (2, f"wscale bias nobias {_WEIGHTS}"),
    "Convolution2D": (5, f"wscale bias nobias use_cudnn {_WEIGHTS} deterministic"),
    "Deconvolution2D": (5, f"wscale bias nobias outsize use_cudnn {_WEIGHTS} deterministic"),
    "DilatedConvolution2D": (6, f"wscale bias nobias use_cudnn {_WEIGHTS}"),
}
_RECURRENT_LINKS = [f"NStep{both}{cell}" for both in ("", "Bi") for cell in ("LSTM", "GRU", "RNNTanh", "RNNReLU")]
_CUDNN_LINKS = ["BatchNormalization", "ConvolutionND", "DeconvolutionND", "MLPConvolution2D", *_RECURRENT_LINKS]

# The flags of functions, and where a bare True or False can only be that flag.
_FLAGS: dict[str, tuple[int, str] | None] = {
    **dict.fromkeys(("relu", "sigmoid", "tanh", "softmax", "log_softmax"), (1, "use_cudnn")),
    **dict.fromkeys(("average_pooling_2d", "average_pooling_nd"), (4, "use_cudnn")),
    "dropout": (2, "train"),
    "zoneout": (3, "train"),
    **dict.fromkeys(("max_pooling_2d", "max_pooling_nd", "sigmoid_cross_entropy", "softmax_cross_entropy")),
    **dict.fromkeys(("convolution_2d", "convolution_nd", "deconvolution_2d", "deconvolution_nd")),
    **dict.fromkeys(("dilated_convolution_2d", "batch_normalization", "fixed_batch_normalization")),
    **dict.fromkeys(("spatial_transformer_grid", "spatial_transformer_sampler")),
    **dict.fromkeys(f"n_step_{both}{cell}" for both in ("", "bi") for cell in ("lstm", "gru", "rnn")),
}


def install() -> None:
    for name, (place, later) in _SCALED_LINKS.items():
        link = getattr(L, name)
        link.__init__ = _taking_scale(_taking_flags(link.__init__), place, later.split())
    for name in _CUDNN_LINKS:
        link = getattr(L, name)
        link.__init__ = _taking_flags(link.__init__)
    L.BatchNormalization.forward = _taking_flags(L.BatchNormalization.forward, (2, "test"))
    for name in _RECURRENT_LINKS:
        link = getattr(L, name)
        link.forward = _taking_flags(link.forward)
    for name, position in _FLAGS.items():
        function = _taking_flags(getattr(F, name), position)
        function.__module__ = F.__name__  # so that pickle finds it
        setattr(F, name, function)


def _taking_flags(function: Function, position: tuple[int, str] | None = None) -> Function:
    place, flag = position or (0, "")

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        if flag and len(args) > place and isinstance(args[place], bool | np.bool_):
            options[flag], args = args[place], args[:place] + args[place + 1 :]
        if not options:
            return function(*args)
        # These two only chose how cuDNN reached the result.
        options.pop("use_cudnn", None)
        options.pop("deterministic", None)
        if "train" not in options and "test" not in options:
            return function(*args, **options)
        differences.mention()
        is_training = bool(options.pop("train")) if "train" in options else not options.pop("test")
        with chainer.using_config("train", is_training):
            return function(*args, **options)

    return call


def _taking_scale(initialize: Function, place: int, later: list[str]) -> Function:
    @functools.wraps(initialize)
    def init(link: Any, *args: Any, **options: Any) -> None:
        # Chainer 7 has `nobias` where `wscale` was.
        if len(args) > place and not isinstance(args[place], bool | np.bool_) and args[place]:
            args, options = args[:place], dict(zip(later, args[place:], strict=False)) | options
        if "wscale" in options or "bias" in options:
            differences.mention()
            options["initialW"] = _scaled(options.get("initialW"), math.sqrt(options.pop("wscale", 1)))
            bias = options.pop("bias", 0)
            if options.get("initial_bias") is None:
                options["initial_bias"] = bias
        initialize(link, *args, **options)

    return init


def _scaled(initializer: Any, scale: float) -> Any:
    if initializer is None:
        return chainer.initializers.LeCunNormal(scale)
    if not callable(initializer):
        return initializer * scale
    if scale != 1:
        raise InputError("Chainer 1.24 could not scale an initializer either; give the scale to the initializer")
    return initializer
