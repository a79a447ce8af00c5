"""Views of arrays as matrices, and their product. ext/cuda/product.cuh has the structs that are packed here."""

import functools
import itertools
import math
import struct
import threading
from typing import NamedTuple

import cupy
import numpy as np

from chainerdqn.ops.cuda.launch import THREADS, Array, address, ceil_div, launch, new

TILE, DEPTH = 32, 64
# Fixed, and not taken from the card, since it decides the order of the sums.
WANTED_BLOCKS = 256
MOST_SPLITS = 32
# More products than can be under way at once.
_COUNTER_SETS = 256


class _Thread(threading.local):
    products = 0


_thread = _Thread()


class Axis(NamedTuple):
    size: int
    stride: int
    is_single: bool
    packed: bytes


@functools.lru_cache(4096)
def axis(*nested: tuple[int, int]) -> Axis:
    """Up to three axes of an array, each a length and a stride in elements, read as one. The last is innermost."""
    levels = [level for level in reversed(nested) if level[0] > 1] or [(1, 1)]
    wraps, period = [], 1
    for (length, stride), (_, outer_stride) in itertools.pairwise(levels):
        period *= length
        shift = (period - 1).bit_length()
        wraps += [2**32 * (2**shift - period) // period + 1, shift, (outer_stride - length * stride) % 2**32]
    size, stride = math.prod(length for length, _ in levels), levels[0][1]
    return Axis(size, stride, not wraps, struct.pack("8I", size, stride, *wraps, *[0] * (6 - len(wraps))))


class Matrix(NamedTuple):
    array: Array
    rows: Axis
    columns: Axis
    # For a gradient: the output and slope of the activation that it passes back through while it is read.
    gate: Array | None = None
    slope: float = 1.0

    @property
    def T(self) -> "Matrix":
        return Matrix(self.array, self.columns, self.rows, self.gate, self.slope)

    def gated(self, output: Array, slope: float) -> "Matrix":
        return self if slope == 1 else Matrix(self.array, self.rows, self.columns, output, slope)


def flat(array: Array) -> Matrix:
    """A row for each index of the first axis."""
    columns = array.size // len(array)
    return Matrix(array, axis((len(array), columns)), axis((columns, 1)))


def multiply(
    a: Matrix,
    b: Matrix,
    out: Matrix,
    *,
    scale: float = 1.0,
    row_bias: Array | None = None,
    column_bias: Array | None = None,
    slope: float = 1.0,
    row_sums: Array | None = None,
) -> None:
    """out = activation(scale * a @ b + bias). `row_sums` gets those of `a`."""
    tiles = ceil_div(out.rows.size, TILE) * ceil_div(out.columns.size + (row_sums is not None), TILE)
    all_steps = ceil_div(a.columns.size, DEPTH)
    steps = max(ceil_div(all_steps, min(max(WANTED_BLOCKS // tiles, 1), MOST_SPLITS)), 2)
    splits = ceil_div(all_steps, steps)
    partial, arrivals = (new(tiles * splits, THREADS, 4), _arrivals()) if splits > 1 else (None, None)
    pointers = struct.pack("3P", *map(address, (out.array, column_bias if row_bias is None else row_bias, row_sums)))
    result = pointers + out.rows.packed + out.columns.packed + struct.pack("ffi4x", scale, slope, row_bias is not None)
    name = f"product_{_kind(a)}_{_kind(b)}"
    launch(name, tiles * splits, _operand(a), _operand(b.T), result, steps, splits, partial, arrivals)


def _kind(matrix: Matrix) -> str:
    if matrix.gate is not None:
        return "gated"
    return "bytes" if matrix.array.dtype == np.uint8 else "floats"


def _operand(matrix: Matrix) -> bytes:
    outer, terms = matrix.rows, matrix.columns
    outer_is_adjacent = outer.stride == 1 and terms.stride != 1 and terms.is_single
    pointers = struct.pack("2P", address(matrix.array), address(matrix.gate))
    return pointers + outer.packed + terms.packed + struct.pack("fi", matrix.slope, outer_is_adjacent)


def _arrivals() -> Array:
    """Zeros, which the kernel leaves as zeros. Products that run side by side must not share them."""
    _thread.products += 1
    return counters()[_thread.products % _COUNTER_SETS]


@cupy.memoize(for_each_device=True)
def counters() -> Array:
    return cupy.zeros((_COUNTER_SETS, WANTED_BLOCKS), np.uint32)
