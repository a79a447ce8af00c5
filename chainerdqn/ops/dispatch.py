"""The one choice between a compiled kernel and stock Chainer, and the count of what fell back.

A backend serves one type of array, with the interface of `_ext/kernels.pyi`. It may lack members, and any member
may raise `Unsupported` before it has changed anything.
"""

import atexit
import functools
import os
import sys
from collections import Counter
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from chainerdqn._ext import kernels
from chainerdqn._ext.kernels import Unsupported
from chainerdqn.ops.runtime import kernels_enabled

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_backends: dict[type, Any] = {np.ndarray: kernels}
_fallbacks: Counter[tuple[str, str]] = Counter()


def add_backend(array_type: type, backend: Any) -> None:
    _backends[array_type] = backend


def remove_backend(array_type: type) -> None:
    _backends.pop(array_type, None)


def kernel(name: str, array: Any) -> Any:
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


if os.environ.get("CHAINERDQN_FALLBACKS", "0") not in ("", "0"):
    atexit.register(lambda: print(fallback_report(), file=sys.stderr))
