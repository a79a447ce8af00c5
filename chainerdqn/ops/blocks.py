"""Each block tries its kernel. Whatever that refuses goes to stock Chainer, which also words the errors.

`slope` is None for no activation, 0.0 for a ReLU, or that of a leaky ReLU.
"""

from typing import Any

import chainer
import chainer.links as L
import numpy as np
from chainer import Variable

from chainerdqn._ext import kernels
from chainerdqn._ext.kernels import Unsupported
from chainerdqn.ops import stock
from chainerdqn.ops.graph import array_of, record
from chainerdqn.ops.runtime import kernels_enabled
from chainerdqn.ops.stock import Tensor


def _is_plain(link: Any, kind: Any) -> bool:
    """A subclass or a hook, such as spectral normalisation, may compute something else."""
    return type(link) is kind and not link._local_link_hooks and kernels_enabled()


def conv_block(
    x: Tensor,
    link: L.Convolution2D,
    *,
    slope: float | None = None,
    pool: tuple[Any, Any] | None = None,
    scale: float = 1.0,
) -> Variable:
    """Convolves uint8 or float `x` times `scale`, activates, and max-pools with `pool` = (window, stride)."""
    if _is_plain(link, L.Convolution2D) and link.groups == 1 and link.dilate == (1, 1):
        w, b, differentiable = link.W, link.b, chainer.config.enable_backprop
        try:
            layer = kernels.Convolution(
                array_of(x), array_of(w), array_of(b), link.stride, link.pad, slope, pool, scale, differentiable
            )
            return record(layer, x if x.dtype == np.float32 else None, w, b)
        except Unsupported:
            pass
    return stock.conv_block(x, link, slope=slope, pool=pool, scale=scale)


def dense(x: Tensor, link: L.Linear, *, slope: float | None = None) -> Variable:
    """Flattens all axes but the first."""
    if _is_plain(link, L.Linear):
        w, b = link.W, link.b
        try:
            return record(kernels.Dense(array_of(x), array_of(w), array_of(b), slope), x, w, b)
        except Unsupported:
            pass
    return stock.dense(x, link, slope=slope)


def noisy_dense(
    x: Tensor, mu: L.Linear, sigma: L.Linear, noise_in: Any, noise_out: Any, *, slope: float | None = None
) -> Variable:
    """`dense` with W = mu.W + sigma.W * outer(noise_out, noise_in) and b = mu.b + sigma.b * noise_out."""
    if _is_plain(mu, L.Linear) and _is_plain(sigma, L.Linear):
        operands = x, mu.W, mu.b, sigma.W, sigma.b
        inputs, mu_w, mu_b, sigma_w, sigma_b = map(array_of, operands)
        try:
            layer = kernels.NoisyDense(inputs, mu_w, mu_b, sigma_w, sigma_b, noise_in, noise_out, slope)
            return record(layer, *operands)
        except Unsupported:
            pass
    return stock.noisy_dense(x, mu, sigma, noise_in, noise_out, slope=slope)


def batch_norm(x: Tensor, link: L.BatchNormalization, *, slope: float | None = None) -> Variable:
    """Follows `chainer.config.train`, and keeps the running statistics as the link does."""
    if _is_plain(link, L.BatchNormalization) and link.axis is None:
        gamma, beta, training = link.gamma, link.beta, chainer.config.train
        fixed = None if training else (link.avg_mean, link.avg_var)
        try:
            layer = kernels.Normalization(array_of(x), array_of(gamma), array_of(beta), link.eps, slope, False, fixed)
        except Unsupported:
            pass
        else:
            if training and not chainer.config.in_recomputing:
                count = layer.y.size // layer.mean.size
                link.avg_mean += (1 - link.decay) * (layer.mean - link.avg_mean)
                link.avg_var += (1 - link.decay) * (layer.variance * (count / max(count - 1, 1)) - link.avg_var)
            return record(layer, x, gamma, beta)
    return stock.batch_norm(x, link, slope=slope)


def layer_norm(x: Tensor, link: L.LayerNormalization, *, slope: float | None = None) -> Variable:
    if _is_plain(link, L.LayerNormalization):
        gamma, beta = link.gamma, link.beta
        try:
            layer = kernels.Normalization(array_of(x), array_of(gamma), array_of(beta), link.eps, slope, True, None)
            return record(layer, x, gamma, beta)
        except Unsupported:
            pass
    return stock.layer_norm(x, link, slope=slope)


def dueling(value: Tensor, advantage: Tensor) -> Variable:
    """value + advantage - its mean over axis 1, for [B, 1] and [B, A], or [B, 1, atoms] and [B, A, atoms]."""
    if kernels_enabled():
        try:
            return record(kernels.Dueling(array_of(value), array_of(advantage)), value, advantage)
        except Unsupported:
            pass
    return stock.dueling(value, advantage)
