"""Process-wide switches: kernels on or off, their instruction set, and the number of threads."""

import contextlib
import os
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import threadpoolctl

from chainerdqn._ext import kernels
from chainerdqn._support.errors import InputError
from chainerdqn._support.limits import usable_threads

# A convolution's backward pass has no more tasks than this.
_MOST_USEFUL_THREADS = 8

_enabled = os.environ.get("CHAINERDQN_KERNELS") != "0"


def set_kernels(enabled: bool) -> None:
    """Switched off, every block and the optimizer run on stock Chainer."""
    global _enabled
    _enabled = bool(enabled)


def kernels_enabled() -> bool:
    return _enabled


@contextlib.contextmanager
def kernels_switched(enabled: bool) -> Iterator[None]:
    before = kernels_enabled()
    set_kernels(enabled)
    try:
        yield
    finally:
        set_kernels(before)


def instruction_set() -> str:
    """The name of the vector instructions that the kernels use."""
    return kernels.instruction_set()


def set_threads(count: int) -> None:
    """Sets the kernels' threads and BLAS's alike, to at most 64. The kernels' results do not change."""
    if count < 1:
        raise InputError(f"threads must be at least 1, not {count}")
    kernels.set_threads(count)
    threadpoolctl.threadpool_limits(get_threads(), "blas")


def get_threads() -> int:
    return kernels.get_threads()


def align(parameters: Iterable[Any]) -> None:
    """Moves their arrays to where the kernels read them fastest. Only for those whose arrays nobody else holds."""
    for parameter in parameters:
        with contextlib.suppress(kernels.Unsupported):
            parameter.array = kernels.aligned(parameter.array)


def _wanted_instruction_set() -> str:
    usable = kernels.instruction_sets()
    wanted = os.environ.get("CHAINERDQN_ISA") or usable[-1]
    if wanted in usable:
        return wanted
    warnings.warn(f"CHAINERDQN_ISA={wanted} is ignored: this processor has {', '.join(usable)}", stacklevel=1)
    return usable[-1]


kernels.use_instruction_set(_wanted_instruction_set())
kernels.set_threads(min(usable_threads(), _MOST_USEFUL_THREADS))
