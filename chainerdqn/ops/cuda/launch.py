"""Compiling and launching the kernels, and checking the arrays that they are given."""

import functools
import math
from pathlib import Path
from typing import TypeAlias

import cupy
import numpy as np

from chainerdqn import _ext
from chainerdqn.ops.dispatch import require

Array: TypeAlias = cupy.ndarray

THREADS = 256
# Elements in one array, so that the kernels' 32-bit indices cannot overflow.
MAX_SIZE = 2**30
OPTIONS = ("--std=c++17",)


def source() -> str:
    """One text, since CuPy's cache of compiled code would not notice a change in an included file."""
    files = Path(_ext.__file__).with_name("cuda").glob("*.cuh")
    in_order = sorted(files, key=lambda file: (file.stem != "common", file.stem))
    return "".join(file.read_text(encoding="utf-8") for file in in_order)


@functools.cache
def _module() -> cupy.RawModule:
    return cupy.RawModule(code=source(), options=OPTIONS)


@functools.cache
def _function(name: str) -> "cupy.RawKernel":
    return _module().get_function(name)


def launch(name: str, blocks: int, *arguments: object) -> None:
    """Arguments are arrays, None for a null pointer, 32-bit numbers, and bytes for a struct."""
    _function(name)((blocks,), (THREADS,), tuple(map(_as_argument, arguments)))


def _as_argument(value: object) -> object:
    if isinstance(value, bytes):
        return np.frombuffer(value, f"V{len(value)}")
    if isinstance(value, int):
        return np.int32(value)
    return np.float32(value) if isinstance(value, float) else value


def address(array: Array | None) -> int:
    return 0 if array is None else array.data.ptr


def ceil_div(count: int, each: int) -> int:
    return -(-count // each)


def blocks_for(array: Array) -> int:
    """With a thread for each element."""
    return ceil_div(array.size, THREADS)


def new(*shape: int, dtype: type = np.float32) -> Array:
    require(math.prod(shape) < MAX_SIZE, "a result that is too large")
    return cupy.empty(shape, dtype)


def checked(array: Array, shape: tuple[int, ...] | None = None, dtypes: tuple[type, ...] = (np.float32,)) -> Array:
    """The array, or a copy of it in C order."""
    require(type(array) is cupy.ndarray and array.dtype in dtypes, "another dtype, or an array on the host")
    require(array.device.id == cupy.cuda.runtime.getDevice(), "an array that is not on the current GPU")
    require(array.ndim > 0 and 0 < array.size < MAX_SIZE, "an array that is empty or too large")
    require(shape is None or array.shape == shape, "shapes that do not fit")
    return array if array.flags.c_contiguous else cupy.ascontiguousarray(array)


def checked_slope(slope: float | None) -> float:
    """A negative slope would hide the input's sign from the backward pass."""
    require(slope is None or 0 <= slope < math.inf, "a negative slope")
    return 1.0 if slope is None else float(slope)
