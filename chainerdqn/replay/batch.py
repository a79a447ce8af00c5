"""What a buffer gives: a named tuple of eight fields, with the extras beside them."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray


class _Fields(NamedTuple):
    keys: NDArray[np.int64]
    observations: NDArray[Any]
    actions: NDArray[Any]
    returns: NDArray[np.float32]
    discounts: NDArray[np.float32]
    next_observations: NDArray[Any]
    weights: NDArray[np.float32]
    goals: NDArray[np.float32] | None = None


class Batch(_Fields):
    """Items side by side. The target of Q(observation, action) is return + discount * V(next observation).

    `extras` maps each name to its column. It is no part of the tuple, which always unpacks into eight.
    """

    extras: Mapping[str, NDArray[Any]] = MappingProxyType({})

    def __new__(cls, *fields: Any, extras: Mapping[str, NDArray[Any]] | None = None, **named: Any) -> Self:
        batch = super().__new__(cls, *fields, **named)
        if extras:
            batch.extras = extras
        return batch

    if not TYPE_CHECKING:  # so that checkers keep the named tuple's exact signature

        def _replace(self, **changes):
            return type(self)(**{**self._asdict(), "extras": self.extras, **changes})

        __replace__ = _replace
