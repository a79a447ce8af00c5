"""A strict stand-in for CuPy on NumPy, for tests only: put its folder on PYTHONPATH.

It has two devices. It refuses to mix host and device arrays, or those of different devices; enforces the rules
of stream capture; runs CUDA source on an emulator; counts calls and what crosses the bus; and notes each name that
is used, for tests/gpu/check_real_cupy.py. It knows nothing of speed.
"""

import functools

import numpy

from . import cuda
from ._arrays import array, asarray, asnumpy, empty, ndarray, on_device, ufunc  # noqa: F401
from ._kernels import ElementwiseKernel  # noqa: F401
from ._ledger import ledger  # noqa: F401
from ._raw import RawModule  # noqa: F401

__version__ = "14.0.0"
IS_STANDIN = True


def get_array_module(*arguments):
    return __import__("cupy") if any(isinstance(argument, ndarray) for argument in arguments) else numpy


def split(source, places, axis=0):
    """The places are read on the host, so they may be a host array."""
    return on_device(numpy.split, "cupy.split")(source, numpy.asarray(places).tolist(), axis)


def memoize(for_each_device=False):
    def decorate(function):
        cached = functools.cache(lambda device, *arguments, **keywords: function(*arguments, **keywords))
        return lambda *arguments, **keywords: cached(for_each_device and cuda.Device().id, *arguments, **keywords)

    return decorate


def fuse(function=None, kernel_name=None):
    return function or (lambda function: function)


def get_default_memory_pool():
    return cuda.MemoryPool()


def get_default_pinned_memory_pool():
    return None


def __getattr__(name):
    if name.startswith("_") or name == "random":
        raise AttributeError(name)
    member = getattr(numpy, name)
    if isinstance(member, numpy.ufunc) or name == "where":
        return ufunc(name, on_device(member, f"cupy.{name}"))
    return on_device(member, f"cupy.{name}") if callable(member) and not isinstance(member, type) else member
