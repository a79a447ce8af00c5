"""NumPy 1's rules for numbers: an array of one element is a number, and a scalar does not widen an array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from chainerdqn._ext.compat import set_method

_OPERATORS = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
_NARROW = (np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.float16, np.float32)


def install() -> None:
    for kind in (float, int, complex):
        name = f"__{kind.__name__}__"
        set_method(np.ndarray, name, _taking_one_element(getattr(np.ndarray, name)))
    for name in (f"__{side}{operator}__" for operator in _OPERATORS for side in ("", "r")):
        set_method(np.ndarray, name, _array_operator(getattr(np.ndarray, name)))
        for scalar in (*_NARROW, np.int64, np.float64):
            set_method(scalar, name, _scalar_operator(getattr(scalar, name), scalar in _NARROW))


def _taking_one_element(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """NumPy calls these for `b[0] = a` too."""
    return lambda array: convert(array.view(np.ndarray).reshape(()) if array.ndim and array.size == 1 else array)


def _array_operator(operate: Callable[..., Any]) -> Callable[..., Any]:
    def operator(array: np.ndarray, other: Any, *modulus: Any) -> Any:
        if type(other) is np.ndarray:
            if array.ndim and not other.ndim:
                other = _narrowed(other, array)
            elif other.ndim and not array.ndim:
                array = _narrowed(array, other)
        elif array.ndim and (isinstance(other, np.number) or (type(other) is int and array.dtype.kind in "iu")):
            other = _narrowed(other, array)
        return operate(array, other, *modulus)

    return operator


def _scalar_operator(operate: Callable[..., Any], is_narrow: bool) -> Callable[..., Any]:
    def operator(scalar: Any, other: Any, *modulus: Any) -> Any:
        if type(other) is np.ndarray and other.ndim:
            return getattr(_narrowed(scalar, other), operate.__name__)(other, *modulus)
        if is_narrow and type(other) in (int, float):
            # Between two scalars, Python's counted as 64 bits wide: a byte of RAM times 256 did not overflow.
            return getattr(np.asarray(scalar), operate.__name__)(np.asarray(other), *modulus)
        return operate(scalar, other, *modulus)

    return operator


def _narrowed(number: Any, array: np.ndarray) -> np.ndarray:
    """`number` with no axes, in the array's dtype or, for an integer that does not fit, the next that holds it."""
    number, dtype = np.asarray(number), array.dtype
    if dtype.kind == "f" and number.dtype.kind in "fiu":
        return number.astype(dtype)
    if dtype.kind in "iu" and number.dtype.kind in "iu":
        value, limits = number.item(), np.iinfo(dtype)
        if not limits.min <= value <= limits.max:
            dtype = np.promote_types(dtype, np.min_scalar_type(-abs(value) - 1 if dtype.kind == "i" else value))
        return number.astype(dtype)
    return number
