"""The one choice between a compiled kernel and stock Chainer: its switches, and the count of what fell back.

A backend serves one type of array, with the interface of `_ext/kernels.pyi`. It may lack members, and any member
may raise `Unsupported` before it has changed anything.
"""

import atexit
import contextlib
import functools
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
import threadpoolctl
from chainer import Parameter, Variable, config, global_config

from chainerdqn._ext import kernels
from chainerdqn._ext.kernels import Unsupported
from chainerdqn._support.errors import InputError
from chainerdqn._support.system import usable_threads

# CuPy's arrays have the interface of NumPy's, and no types of their own.
Array: TypeAlias = np.ndarray
Tensor: TypeAlias = Variable | Array
# One length for both axes of an image, or a height and a width.
Window: TypeAlias = int | tuple[int, int]
Backend: TypeAlias = ModuleType

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# A convolution's backward pass has no more tasks than this.
_MOST_USEFUL_THREADS = 8

_enabled = os.environ.get("CHAINERDQN_KERNELS") != "0"
_backends: dict[type, Backend] = {np.ndarray: kernels}
_fallbacks: Counter[tuple[str, str]] = Counter()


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


def align(parameters: Iterable[Parameter]) -> None:
    """Moves the parameters' arrays, which nobody else may hold, to where the kernels read them fastest."""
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


def configured(name: str) -> Any:
    """`chainer.config.<name>`, in a quarter of the time. Every routed call reads three such settings."""
    local = config._local.__dict__
    return local[name] if name in local else getattr(global_config, name)


def add_backend(array_type: type, backend: Backend) -> None:
    _backends[array_type] = backend


def remove_backend(array_type: type) -> None:
    _backends.pop(array_type, None)


def kernel(name: str, array: Array) -> Callable[..., Any]:
    """The member `name` of the backend that serves `array`."""
    member = getattr(_backends.get(type(array)), name, None)
    if member is None:
        raise Unsupported(f"no {name} kernel for {type(array).__module__}.{type(array).__name__}")
    return member


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Unsupported(reason)


def falls_back_to(
    stock: Callable[..., Any], name: Callable[[Any], str] | str | None = None
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Decorates a compiled routine. Calls that it refuses go to `stock`, which also words any error.

    They are counted under `name`, which may be a function of the first argument, or else under the routine's own.
    """

    def decorate(compiled: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        @functools.wraps(compiled)
        def dispatch(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
            if kernels_enabled():
                try:
                    return compiled(*arguments, **options)
                except Unsupported as refusal:
                    operation = name(arguments[0]) if callable(name) else name or compiled.__name__
                    count_fallback(operation, str(refusal) or "arguments that the kernel does not take")
            return stock(*arguments, **options)

        return dispatch

    return decorate


def count_fallback(operation: str, reason: str) -> None:
    _fallbacks[operation, reason] += 1


def fallbacks() -> dict[tuple[str, str], int]:
    """How often each (operation, reason) ran on stock Chainer while the kernels were on, the commonest first."""
    return dict(_fallbacks.copy().most_common())


@contextlib.contextmanager
def uncounted() -> Iterator[None]:
    """For trials, whose fallbacks say nothing of the user's run."""
    before = _fallbacks.copy()
    try:
        yield
    finally:
        _fallbacks.clear()
        _fallbacks.update(before)


def clear_fallbacks() -> None:
    _fallbacks.clear()


def fallback_report() -> str:
    """`fallbacks` as text: a line for each reason."""
    if not kernels_enabled():
        return "The kernels are switched off, so everything ran on stock Chainer."
    by_reason: dict[str, list[str]] = {}
    for (operation, reason), count in fallbacks().items():
        by_reason.setdefault(reason, []).append(f"{operation} {count:,}")
    lines = [f"  {reason}: {', '.join(calls)}" for reason, calls in by_reason.items()]
    return "\n".join(["Calls that fell back to stock Chainer, by reason:", *lines]) if lines else "Nothing fell back."


kernels.use_instruction_set(_wanted_instruction_set())
kernels.set_threads(min(usable_threads(), _MOST_USEFUL_THREADS))
if os.environ.get("CHAINERDQN_FALLBACKS", "0") not in ("", "0"):
    atexit.register(lambda: print(fallback_report(), file=sys.stderr))
