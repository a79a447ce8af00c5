"""CuPy's names over NumPy. It has no cuBLAS, so Chainer takes it for a CuPy that does not work."""

from collections.abc import Callable
from typing import Any, NoReturn

import numpy

from chainerdqn._support.errors import InputError
from chainerdqn.compat import old_cupy

from . import cuda, random

__all__ = ["cuda", "random"]
__version__ = "7.8.0"


class _AnyArray(type):
    def __instancecheck__(cls, value: object) -> bool:
        return old_cupy.is_pretending and isinstance(value, numpy.ndarray)

    def __call__(cls, shape: Any, dtype: Any = float) -> numpy.ndarray:
        old_cupy.pretend()
        return numpy.empty(shape, dtype)


class ndarray(metaclass=_AnyArray):
    """Not NumPy's own class, or other libraries would take every array for CuPy's."""


def asarray(a: Any, dtype: Any = None, order: Any = None) -> numpy.ndarray:
    old_cupy.pretend()
    return numpy.array(a, dtype, order=order)


def asnumpy(a: Any, stream: Any = None, order: Any = "C") -> numpy.ndarray:
    return asarray(a, order=order)


def get_array_module(*arrays: Any) -> Any:
    return numpy


def fuse(function: Any = None, **options: Any) -> Any:
    return function or fuse


def ElementwiseKernel(*source: Any, **options: Any) -> Callable[..., NoReturn]:
    """Programs often define kernels that only their GPU branch calls."""

    def launch(*arrays: Any, **options: Any) -> NoReturn:
        raise InputError("a CUDA kernel cannot run without a GPU; write this step with NumPy's functions")

    return launch


asanyarray = asarray
RawKernel = ReductionKernel = ElementwiseKernel


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not hasattr(numpy, name):
        raise AttributeError(f"cupy.{name} is not offered without a GPU; remove its use")
    old_cupy.pretend()
    return getattr(numpy, name)
