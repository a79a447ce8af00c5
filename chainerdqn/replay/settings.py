"""A buffer's settings, checked once for the constructor and the file reader alike."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.limits import require_memory

MAX_FRAME_BYTES = 2**30
MAX_FRAME_AXES = 16
BYTES_PER_SLOT = 42  # a step and its share of the sum-tree


@dataclass(frozen=True)
class Settings:
    capacity: int
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    stack: int
    n_step: int
    gamma: float
    alpha: float
    streams: int
    goal_size: int

    @classmethod
    def checked(cls, **given: Any) -> Self:
        settings = cls(
            capacity=_integer("capacity", given["capacity"], 1, 2**36),
            frame_shape=_shape(given["frame_shape"]),
            dtype=_dtype(given["dtype"]),
            stack=_integer("stack", given["stack"], 1, 1024),
            n_step=_integer("n_step", given["n_step"], 1, 4096),
            gamma=_number("gamma", given["gamma"], 1),
            alpha=_number("alpha", given["alpha"], 4),
            streams=_integer("streams", given["streams"], 1, 65536),
            goal_size=_integer("goal_size", given["goal_size"], 0, 2**20),
        )
        if settings.capacity < settings.streams:
            raise InputError(
                f"capacity {settings.capacity} is shared by {settings.streams} streams; "
                "give each room for at least one item"
            )
        if settings.frame_bytes > MAX_FRAME_BYTES:
            raise InputError(f"a frame of shape {settings.frame_shape} is over 1 GiB; use smaller frames")
        return settings

    @property
    def frame_bytes(self) -> int:
        return math.prod(self.frame_shape) * self.dtype.itemsize

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.frame_shape if self.stack == 1 else (self.stack, *self.frame_shape)

    @property
    def ring_size(self) -> int:
        """Slots per stream: its items, the oldest one's stack, the waiting steps and the current frame."""
        return -(-self.capacity // self.streams) + (self.stack - 1) + (self.n_step - 1) + 1

    def require_memory(self, frames: int = 0) -> None:
        """Refuse a buffer that will not fit when full, or when it holds so many frames."""
        slots = self.streams * self.ring_size
        require_memory(
            max(slots, frames) * self.frame_bytes + slots * (BYTES_PER_SLOT + 4 * self.goal_size),
            f"a replay buffer of {self.capacity:,} steps",
            "lower its capacity or free some memory",
        )


def _integer(name: str, value: Any, low: int, high: int) -> int:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be an integer from {low} to {high:,}, not {value!r:.60}")
    return int(value)


def _number(name: str, value: Any, high: int) -> float:
    if not (isinstance(value, Real) and value <= high and not value < 0):
        raise InputError(f"{name} must be a number from 0 to {high}, not {value!r:.60}")
    return float(value)


def _shape(value: Any) -> tuple[int, ...]:
    lengths = [value] if isinstance(value, Integral) else value
    if not isinstance(lengths, tuple | list) or len(lengths) > MAX_FRAME_AXES:
        raise InputError(f"frame_shape must be a tuple of up to {MAX_FRAME_AXES} lengths, not {value!r:.60}")
    return tuple(_integer("each length in frame_shape", length, 1, MAX_FRAME_BYTES) for length in lengths)


def _dtype(value: Any) -> np.dtype:
    try:
        dtype = np.dtype(value)
        if value is not None and dtype.kind in "biufc":
            return np.dtype(dtype.name)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"dtype must be a numeric NumPy type such as uint8 or float32, not {value!r:.60}")
