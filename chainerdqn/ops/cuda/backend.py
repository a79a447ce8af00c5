"""The layers, the losses and the optimizers' steps on a GPU, with the interface of the CPU's kernels.

Making a layer launches its forward pass into `y`. `backward` returns the gradients of the input (None unless wanted)
and of the parameters. Images are NCHW in memory too.
"""

import itertools
import math
import struct
from collections.abc import Iterable, Sequence
from numbers import Integral
from typing import NamedTuple, Protocol

import cupy
import numpy as np

from chainerdqn.ops.autograd.plans import beside, rejoin
from chainerdqn.ops.cuda.launch import (
    MAX_SIZE,
    Array,
    address,
    blocks_for,
    ceil_div,
    checked,
    checked_slope,
    launch,
    new,
)
from chainerdqn.ops.cuda.product import Matrix, axis, flat, multiply
from chainerdqn.ops.dispatch import Window, require

Pair = tuple[int, int]
Shape = tuple[int, int, int, int]
# A parameter's rate, gradient, value and state. A rate may be an array on the device.
Tensor = tuple[float | Array, Array, Array, Sequence[Array]]
# An optimizer's step ends in two such limits: for each element of the gradient, and then for its norm.
Clip = float | None
_LONGEST_STEP = 2**15
# As in ext/cuda/optimizers.cuh.
MAX_TENSORS, PIECE = 32, 1024
_TENSOR = struct.Struct("6Pfi")
_NO_TENSOR = 2**31 - 1


class Windows(NamedTuple):
    """A grid of windows over each plane of a batch of images."""

    shape: Shape
    grid: Pair
    window: Pair
    stride: Pair
    pad: Pair

    @property
    def packed(self) -> bytes:
        images, channels, *size = self.shape
        return struct.pack("11i", images * channels, *size, *self.grid, *self.window, *self.stride, *self.pad)


def _pair(value: Window, least: int) -> Pair:
    y, x = value if isinstance(value, tuple | list) and len(value) == 2 else (value, value)
    require(all(isinstance(n, Integral) and least <= int(n) < _LONGEST_STEP for n in (y, x)), "a bad stride or size")
    return int(y), int(x)


def _convolving(shape: Shape, window: Pair, stride: Window, pad: Window) -> Windows:
    stride, pad = _pair(stride, 1), _pair(pad, 0)
    rows, columns = ((n + 2 * p - k) // s + 1 for n, k, s, p in zip(shape[2:], window, stride, pad, strict=True))
    require(rows > 0 and columns > 0, "a kernel that is larger than the image")
    return Windows(shape, (rows, columns), window, stride, pad)


def _pooling(shape: Shape, window: Window, stride: Window | None) -> Windows:
    """The last window may hang over the edge. With gaps between windows, it could miss the image."""
    window = _pair(window, 1)
    stride = window if stride is None else _pair(stride, 1)
    sides = list(zip(shape[2:], window, stride, strict=True))
    require(all(s <= k < n + s for n, k, s in sides), "pooling windows with gaps, or larger than the image")
    rows, columns = ((n - k + s - 1) // s + 1 for n, k, s in sides)
    return Windows(shape, (rows, columns), window, stride, (0, 0))


def _patches(x: Array, windows: Windows) -> Matrix:
    """A column for each window."""
    if any(windows.pad):
        padded = new(*x.shape[:2], *(n + 2 * p for n, p in zip(x.shape[2:], windows.pad, strict=True)))
        launch("pad_images", blocks_for(padded), windows.packed, x, x.dtype == np.uint8, padded)
        x = padded
    images, channels, height, width = x.shape
    (rows, columns), (down, across) = windows.grid, windows.stride
    taps = axis((channels, height * width), (windows.window[0], width), (windows.window[1], 1))
    return Matrix(x, taps, axis((images, channels * height * width), (rows, down * width), (columns, across)))


def _by_channel(maps: Array) -> Matrix:
    images, channels, height, width = maps.shape
    area = height * width
    return Matrix(maps, axis((channels, area)), axis((images, channels * area), (area, 1)))


class Convolution:
    def __init__(
        self,
        x: Array,
        w: Array,
        b: Array | None,
        stride: Window,
        pad: Window,
        slope: float | None,
        pool: tuple[Window, Window | None] | None,
        scale: float,
        differentiable: bool,
    ) -> None:
        x, w = checked(x, dtypes=(np.float32, np.uint8)), checked(w)
        require(x.ndim == w.ndim == 4 and x.shape[1] == w.shape[1], "shapes that do not fit")
        b = None if b is None else checked(b, (len(w),))
        self._w, self._slope, self._scale = w, checked_slope(slope), float(scale)
        self._windows = _convolving(x.shape, w.shape[2:], stride, pad)
        self.y = self._convolved = new(len(x), len(w), *self._windows.grid)
        self._pooling = None if pool is None else _pooling(self.y.shape, *pool)
        self._patches = _patches(x, self._windows)
        require(self._patches.rows.size * self._patches.columns.size < MAX_SIZE, "images that are too large")
        multiply(flat(w), self._patches, _by_channel(self.y), scale=self._scale, row_bias=b, slope=self._slope)
        if self._pooling:
            self.y = new(len(x), len(w), *self._pooling.grid)
            self._winners = new(*self.y.shape, dtype=np.int32)
            launch("max_pool", blocks_for(self.y), self._pooling.packed, self._convolved, self.y, self._winners)

    def backward(self, gy: Array, want_gx: bool) -> tuple[Array | None, Array, Array]:
        gy, w, patches = checked(gy, self.y.shape), self._w, self._patches
        if self._pooling:
            pooled, gy = gy, new(*self._convolved.shape)
            launch("max_pool_backward", blocks_for(gy), self._pooling.packed, pooled, self._winners, gy)
        gradient = _by_channel(gy).gated(self._convolved, self._slope)
        gw, gb = new(*w.shape), new(len(w))
        with beside():
            multiply(gradient, patches.T, flat(gw), scale=self._scale, row_sums=gb)
        if not want_gx:
            return None, gw, gb
        of_patches, gx = new(patches.rows.size, patches.columns.size), new(*self._windows.shape)
        multiply(flat(w).T, gradient, flat(of_patches), scale=self._scale)
        launch("fold_patches", blocks_for(gx), self._windows.packed, gx.shape[1], of_patches, gx)
        return gx, gw, gb


class Fovea:
    def __init__(self, x: Array, w: Array, down: Array, across: Array, scale: float) -> None:
        x, down = checked(x), checked(down)
        require(x.ndim == 4 and down.ndim == 3, "shapes that do not fit")
        (images, channels, height, width), bands = x.shape, down.shape[1]
        matrices = checked(down, (height, bands, height)), checked(across, (width, bands, width))
        self._x, self._kept = x, new(images, height * width + (1 + bands) * (height + width) + bands * channels * width)
        shape = struct.pack("4if", channels, height, width, bands, scale)
        self._given = shape, x, checked(w, (1, channels, 3, 3)), *matrices, self._kept
        self.y = new(images, bands * bands * channels)
        launch("fovea", images, *self._given, self.y)

    def backward(self, gy: Array, want_gx: bool) -> tuple[Array | None, Array]:
        images, channels = self._x.shape[:2]
        gx, each, gw = new(*self._x.shape), new(images, 9 * channels), new(1, channels, 3, 3)
        launch("fovea_backward", images, *self._given, checked(gy, self.y.shape), new(*self._kept.shape), gx, each)
        launch("sum_rows", blocks_for(gw), *each.shape, each, gw)
        return gx if want_gx else None, gw


class Dense:
    def __init__(self, x: Array, w: Array, b: Array | None, slope: float | None) -> None:
        x, w = checked(x), checked(w)
        require(x.ndim >= 2 and w.ndim == 2 and x.size == len(x) * w.shape[1], "shapes that do not fit")
        b = None if b is None else checked(b, (len(w),))
        self._x, self._w, self._slope = x, w, checked_slope(slope)
        self.y = new(len(x), len(w))
        multiply(flat(x), flat(w).T, flat(self.y), column_bias=b, slope=self._slope)

    def backward(self, gy: Array, want_gx: bool) -> tuple[Array | None, Array, Array]:
        gy = checked(gy, self.y.shape)
        gradient = flat(gy).gated(self.y, self._slope)
        gx, gw, gb = new(*self._x.shape) if want_gx else None, new(*self._w.shape), new(len(self._w))
        with beside():
            multiply(gradient.T, flat(self._x), flat(gw), row_sums=gb)
        if want_gx:
            multiply(gradient, flat(self._w), flat(gx))
        return gx, gw, gb


class Normalization:
    """LayerNorm of a matrix."""

    def __init__(
        self, x: Array, gamma: Array, beta: Array, eps: float, slope: float | None, by_row: bool, statistics: object
    ) -> None:
        require(by_row, "BatchNorm has no CUDA kernel")
        x = checked(x)
        require(x.ndim == 2, "shapes that do not fit")
        rows, columns = x.shape
        self._gamma, beta, self._slope = checked(gamma, (columns,)), checked(beta, (columns,)), checked_slope(slope)
        self.y, self._kept = new(rows, columns), (new(rows, columns), new(rows))
        launch("layer_norm", rows, columns, float(eps), self._slope, x, self._gamma, beta, self.y, *self._kept)

    def backward(self, gy: Array, want_gx: bool) -> tuple[Array | None, Array, Array]:
        rows, columns = self.y.shape
        gx, ggamma, gbeta = new(rows, columns), new(columns), new(columns)
        given = self._slope, checked(gy, self.y.shape), self.y, self._gamma, *self._kept
        launch("layer_norm_backward", rows + blocks_for(ggamma), rows, columns, *given, gx, ggamma, gbeta)
        return gx if want_gx else None, ggamma, gbeta


class Dueling:
    def __init__(self, value: Array, advantage: Array) -> None:
        advantage = checked(advantage)
        require(advantage.ndim in (2, 3), "shapes that do not fit")
        self._value_shape = (len(advantage), 1, *advantage.shape[2:])
        self.y = _centred(advantage, checked(value, self._value_shape), None)

    def backward(self, gy: Array, want_gx: bool) -> tuple[Array | None, Array]:
        gvalue = new(*self._value_shape) if want_gx else None
        return gvalue, _centred(checked(gy, self.y.shape), None, gvalue)


def _centred(x: Array, shift: Array | None, sums: Array | None) -> Array:
    out = new(*x.shape)
    launch("centre_actions", blocks_for(x), *(*x.shape, 1)[:3], x, shift, out, sums)
    return out


class Transitions(Protocol):
    """The columns of a batch that the losses read, each [batch]."""

    actions: Array
    returns: Array
    discounts: Array
    weights: Array


def _columns(batch: Transitions, rows: int) -> list[Array]:
    floats = batch.returns, batch.discounts, batch.weights
    return [checked(batch.actions, (rows,), (np.int64,)), *(checked(column, (rows,)) for column in floats)]


def q_learning_loss(
    values: Array,
    next_values: Array,
    batch: Transitions,
    *,
    chooser: Array | None = None,
    huber: float | None = None,
    munchausen: float | None = None,
    divisor: int = 1,
) -> tuple[Array, Array, Array]:
    """As in agent/losses.py: the loss, its gradient with respect to `values`, and each transition's error."""
    values = checked(values)
    require(values.ndim == 2, "shapes that do not fit")
    rows, count = values.shape
    following = [checked(each, values.shape) for each in (next_values, next_values if chooser is None else chooser)]
    columns = _columns(batch, rows)
    settings, results = (float(huber or 0), float(munchausen or 0)), (new(), new(rows, count), new(rows))
    launch("q_learning_loss", 1, rows, count, *settings, values, *following, *columns, 1 / divisor, *results)
    return results


def quantile_loss(
    quantiles: Array,
    next_quantiles: Array,
    batch: Transitions,
    *,
    fractions: Array,
    chooser: Array,
    values: Array | None = None,
    huber: float | None = None,
    munchausen: float | None = None,
) -> tuple[Array, Array, Array]:
    """The loss, its gradient with respect to `quantiles`, and each transition's error."""
    quantiles, fractions = checked(quantiles), checked(fractions)
    require(quantiles.ndim == 3, "shapes that do not fit")
    rows, count, size = shape = quantiles.shape
    require(fractions.shape in ((1, size), (rows, size)), "shapes that do not fit")
    following, chooser = checked(next_quantiles, shape), checked(chooser, (rows, count))
    values = checked(values, (rows, count)) if munchausen else None
    actions, returns, discounts, weights = _columns(batch, rows)
    targets, results = new(rows, size), (new(), new(*shape), new(rows))
    sources = following, values, chooser, actions, returns, discounts
    launch("quantile_targets", blocks_for(targets), *shape, float(munchausen or 0), *sources, targets)
    predictions = quantiles, fractions, size if len(fractions) > 1 else 0
    launch("quantile_loss", 1, *shape, float(huber or 0), *predictions, actions, targets, weights, *results)
    return results


def adam_step(tensors: Iterable[Tensor], beta1: float, beta2: float, eps: float, *clips: Clip) -> None:
    _step(tensors, (1 - beta1, 1 - beta2, 0, eps), *clips)


def rmsprop_graves_step(tensors: Iterable[Tensor], alpha: float, momentum: float, eps: float, *clips: Clip) -> None:
    _step(tensors, (1 - alpha, 1 - alpha, momentum, eps), *clips)


def _step(given: Iterable[Tensor], settings: Sequence[float], clip_value: Clip, clip_norm: Clip) -> None:
    rejoin()  # the weights' gradients were made beside the backward pass
    tensors = [(rate, checked(gradient), value, state) for rate, gradient, value, state in given]
    tables = [_table(tensors[at : at + MAX_TENSORS]) for at in range(0, len(tensors), MAX_TENSORS)]
    limit, squares, pieces = float(clip_value or math.inf), None, 0
    if clip_norm is not None:
        squares = new(sum(count for _, count in tables))
        for table, count in tables:
            launch("sum_squares", count, table, limit, squares, pieces)
            pieces += count
    for table, count in tables:
        launch("optimizer_step", count, table, *map(float, settings), limit, float(clip_norm or 0), squares, pieces)


def _table(tensors: Sequence[Tensor]) -> tuple[bytes, int]:
    """The struct Tensors, and its number of pieces."""
    rows = []
    for rate, gradient, value, state in tensors:
        require(all(checked(each, gradient.shape) is each for each in (value, *state)), "a strided parameter")
        stored, number = (checked(rate, (1,)), 0) if isinstance(rate, cupy.ndarray) else (None, rate)
        arrays = gradient, value, *(*state, None)[:3], stored
        rows.append(_TENSOR.pack(*map(address, arrays), number, gradient.size))
    *firsts, count = itertools.accumulate((ceil_div(tensor[1].size, PIECE) for tensor in tensors), initial=0)
    unused = MAX_TENSORS - len(tensors)
    head = struct.pack(f"{MAX_TENSORS}i", *firsts, *[_NO_TENSOR] * unused)
    return head + b"".join(rows) + bytes(unused * _TENSOR.size), count
