"""Layers that NumPy computes as fast as a kernel would. They spare Chainer's bookkeeping, which costs more."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import ndarray


class Reshape:
    def __init__(self, x: ndarray, *shape: Any) -> None:
        self.y, self._shape = x.reshape(*shape), x.shape

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy.reshape(self._shape),)


class Sum:
    def __init__(self, first: ndarray, second: ndarray) -> None:
        self.y = first + second

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray, ndarray]:
        return gy, gy


class Product:
    def __init__(self, first: ndarray, second: ndarray) -> None:
        self.y, self._first, self._second = first * second, first, second

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray, ndarray]:
        return _summed_to(gy * self._second, self._first.shape), _summed_to(gy * self._first, self._second.shape)


def _summed_to(array: ndarray, shape: tuple[int, ...]) -> ndarray:
    axes = tuple(axis for axis, length in enumerate(shape) if length != array.shape[axis])
    return array.sum(axis=axes, keepdims=True) if axes else array


class SwappedAxes:
    def __init__(self, x: ndarray) -> None:
        self.y = x.swapaxes(1, 2)

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy.swapaxes(1, 2),)


class Scale:
    def __init__(self, x: ndarray, factor: float) -> None:
        self._factor = np.float32(factor)
        self.y = x * self._factor

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * self._factor,)


class Concatenation:
    def __init__(self, parts: Sequence[ndarray], axis: int) -> None:
        self.y = np.concatenate(parts, axis)
        self._sizes, self._axis = [part.shape[axis] for part in parts], axis

    def backward(self, gy: ndarray, want_gx: bool) -> list[ndarray]:
        return split(gy, self._sizes, self._axis)


def split(array: Any, sizes: list[int], axis: int) -> list[Any]:
    ends = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [array[(slice(None),) * (axis % array.ndim) + (slice(start, stop),)] for start, stop in ends]


class Tanh:
    def __init__(self, x: ndarray) -> None:
        self.y = np.tanh(x)

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * (1 - self.y * self.y),)


class Sigmoid:
    def __init__(self, x: ndarray) -> None:
        self.y = np.tanh(x * 0.5) * 0.5 + 0.5

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * self.y * (1 - self.y),)


class Elu:
    def __init__(self, x: ndarray, alpha: float) -> None:
        self.y, self._alpha = np.maximum(x, 0) + alpha * np.expm1(np.minimum(x, 0)), alpha

    def backward(self, gy: ndarray, want_gx: bool) -> tuple[ndarray]:
        return (gy * np.where(self.y > 0, 1, self.y + self._alpha),)
