"""NumPy's lost names, and the arguments that its functions no longer take."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from chainerdqn._ext.compat import set_method
from chainerdqn.compat import old_numbers

_RENAMED = {
    "inf": "Inf Infinity infty PINF",
    "nan": "NaN NAN",
    "float64": "float_",
    "complex128": "complex_ cfloat",
    "longdouble": "longfloat",
    "bool_": "bool8",
    "intp": "int0",
    "bytes_": "string_",
    "str_": "unicode_",
    "all": "alltrue",
    "any": "sometrue",
    "prod": "product",
    "cumprod": "cumproduct",
    "round": "round_",
    "vstack": "row_stack",
    "trapezoid": "trapz",
    "asmatrix": "mat",
}
_LOST = {
    **{kind.__name__: kind for kind in (int, float, complex, object, str)},
    "unicode": str,
    "math": math,
    "NINF": -np.inf,
    "asscalar": lambda array: array.item(),
    "asfarray": lambda values, dtype=float: np.asarray(values, dtype if np.dtype(dtype).kind in "fc" else float),
    "in1d": lambda values, among, **options: np.isin(values, among, **options).ravel(),
}


def install() -> None:
    renamed = {old: getattr(np, new) for new, olds in _RENAMED.items() for old in olds.split()}
    for name, value in (renamed | _LOST).items():
        vars(np).setdefault(name, value)
    for mend, names in (
        (_taking_ragged, ("array", "asarray", "asanyarray")),
        (_taking_iterators, ("stack", "hstack", "vstack", "dstack", "column_stack")),
        (_taking_bytes, ("fromstring",)),
        (_taking_any_count, ("linspace",)),
    ):
        for name in names:
            function = getattr(np, name)
            setattr(np, name, functools.wraps(function)(mend(function)))
    set_method(np.ndarray, "tostring", np.ndarray.tobytes)
    set_method(np.ndarray, "ptp", lambda array, *args, **options: np.ptp(array, *args, **options))
    old_numbers.install()


def _taking_ragged(make: Callable[..., Any]) -> Callable[..., Any]:
    def mended(object: Any = None, dtype: Any = None, *args: Any, **options: Any) -> Any:
        values = options.pop("a", object)
        if options.get("copy", True) is False:
            options["copy"] = None  # False used to mean "only if needed"
        try:
            return make(values, dtype, *args, **options)
        except ValueError as error:
            if "inhomogeneous" not in str(error):
                raise
        ragged = make(values, np.object_, *args, **options)
        # With a dtype, this succeeds where the odd ones out are arrays of one element.
        return ragged if dtype is None else ragged.astype(dtype)

    return mended


def _taking_iterators(stack: Callable[..., Any]) -> Callable[..., Any]:
    def mended(*args: Any, **options: Any) -> Any:
        if args and not hasattr(args[0], "__getitem__"):
            args = (list(args[0]), *args[1:])
        return stack(*args, **options)

    return mended


def _taking_bytes(parse: Callable[..., Any]) -> Callable[..., Any]:
    def mended(string: Any, dtype: Any = float, count: int = -1, sep: str = "") -> Any:
        return parse(string, dtype, count, sep=sep) if sep else np.frombuffer(string, dtype, count).copy()

    return mended


def _taking_any_count(linspace: Callable[..., Any]) -> Callable[..., Any]:
    def mended(start: Any, stop: Any, num: float = 50, *args: Any, **options: Any) -> Any:
        return linspace(start, stop, int(num), *args, **options)

    return mended
