"""Optimizer steps. Each of `tensors` is (rate, gradient, value, state); a rate may be an array on the device."""

import itertools
import math
import struct
from collections.abc import Iterable, Sequence

import cupy

from chainerdqn.ops.autograd.plans import rejoin
from chainerdqn.ops.cuda.launch import Array, address, ceil_div, checked, launch, new
from chainerdqn.ops.dispatch import require

Tensor = tuple[float | Array, Array, Array, Sequence[Array]]

# As in ext/cuda/optimizers.cuh.
MAX_TENSORS, PIECE = 32, 1024
_TENSOR = struct.Struct("6Pfi")
_NO_TENSOR = 2**31 - 1


def adam_step(
    tensors: Iterable[Tensor], beta1: float, beta2: float, eps: float, clip_value: float | None, clip_norm: float | None
) -> None:
    _step(tensors, (1 - beta1, 1 - beta2, 0, eps), clip_value, clip_norm)


def rmsprop_graves_step(
    tensors: Iterable[Tensor],
    alpha: float,
    momentum: float,
    eps: float,
    clip_value: float | None,
    clip_norm: float | None,
) -> None:
    _step(tensors, (1 - alpha, 1 - alpha, momentum, eps), clip_value, clip_norm)


def _step(
    given: Iterable[Tensor], settings: Sequence[float], clip_value: float | None, clip_norm: float | None
) -> None:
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
