"""A buffer's settings, checked once for the constructor and the file reader alike."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, Self

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.system import require_memory

MAX_FRAME_BYTES = 2**30
MAX_FRAME_AXES = 16
MAX_EXTRAS = 256
MIN_PATCHED_BYTES = 1024  # a smaller frame would not repay the compressed store's bookkeeping


class Field(NamedTuple):
    """Something kept with each step, and how messages name it in `append` and in `extend`."""

    name: str
    plural: str
    place: int  # among a batch's eight fields and then its extras
    shape: tuple[int, ...]
    dtype: np.dtype
    is_of_last_step: bool = False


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
    compress: bool
    action_shape: tuple[int, ...]
    action_dtype: np.dtype
    extras: dict[str, tuple[tuple[int, ...], np.dtype]]

    @classmethod
    def checked(cls, **given: Any) -> Self:
        settings = cls(
            capacity=_integer("capacity", given["capacity"], 1, 2**36),
            frame_shape=_shape("frame_shape", given["frame_shape"]),
            dtype=_dtype("dtype", given["dtype"]),
            stack=_integer("stack", given["stack"], 1, 1024),
            n_step=_integer("n_step", given["n_step"], 1, 4096),
            gamma=_number("gamma", given["gamma"], 1),
            alpha=_number("alpha", given["alpha"], 4),
            streams=_integer("streams", given["streams"], 1, 65536),
            goal_size=_integer("goal_size", given["goal_size"], 0, 2**20),
            compress=_flag("compress", given["compress"]),
            action_shape=_shape("action_shape", given["action_shape"]),
            action_dtype=_dtype("action_dtype", given["action_dtype"]),
            extras=_extras(given["extras"]),
        )
        if settings.capacity < settings.streams:
            raise InputError(
                f"capacity {settings.capacity} is shared by {settings.streams} streams; "
                "give each room for at least one item"
            )
        if settings.frame_bytes > MAX_FRAME_BYTES:
            raise InputError(f"a frame of shape {settings.frame_shape} is over 1 GiB; use smaller frames")
        if settings.record_bytes > MAX_FRAME_BYTES:
            raise InputError("a step's action, goal and extras are over 1 GiB; use smaller shapes")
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

    @property
    def slots(self) -> int:
        return self.streams * self.ring_size

    @property
    def stores_patches(self) -> bool:
        return self.compress and self.frame_bytes >= MIN_PATCHED_BYTES

    @property
    def plain_actions(self) -> bool:
        """Whether an action is one int64, for which every step has room."""
        return self.action_shape == () and self.action_dtype == np.int64

    @property
    def fields(self) -> list[Field]:
        """The parts of a step's record, in order."""
        fields = [Field("goal", "goals", 7, (self.goal_size,), np.dtype(np.float32))] if self.goal_size else []
        if not self.plain_actions:
            fields.append(Field("action", "actions", 2, self.action_shape, self.action_dtype))
        for place, (name, layout) in enumerate(self.extras.items(), start=8):
            fields.append(Field(f"extras[{name!r}]", f"extras[{name!r}]", place, *layout, name.startswith("next_")))
        return fields

    @property
    def record_bytes(self) -> int:
        return sum(math.prod(field.shape) * field.dtype.itemsize for field in self.fields)

    def require_memory(self, frames: int = 0) -> None:
        """Refuse a buffer that will not fit when full, or when it holds so many frames.

        What compressed frames will take is not known, so their store asks again as it grows.
        """
        if self.stores_patches:
            frames, slot_bytes = 4 * self.streams + 1, 66  # a step, its share of the sum-tree, and two entries
        else:
            frames, slot_bytes = max(self.slots, frames), 42
        require_memory(
            frames * self.frame_bytes + self.slots * (slot_bytes + self.record_bytes),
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


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, Integral | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} must be True or False, not {value!r:.60}")
    return bool(value)


def _shape(name: str, value: Any) -> tuple[int, ...]:
    lengths = [value] if isinstance(value, Integral) else value
    if not isinstance(lengths, tuple | list) or len(lengths) > MAX_FRAME_AXES:
        raise InputError(f"{name} must be a tuple of up to {MAX_FRAME_AXES} lengths, not {value!r:.60}")
    return tuple(_integer(f"each length in {name}", length, 1, MAX_FRAME_BYTES) for length in lengths)


def _dtype(name: str, value: Any) -> np.dtype:
    try:
        dtype = np.dtype(value)
        if value is not None and dtype.kind in "biufc":
            return np.dtype(dtype.name)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"{name} must be a numeric NumPy type such as uint8 or float32, not {value!r:.60}")


def _extras(value: Any) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    if value is None:
        return {}
    if not (
        isinstance(value, Mapping)
        and len(value) <= MAX_EXTRAS
        and all(isinstance(name, str) for name in value)
        and all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in value.values())
    ):
        raise InputError(
            f"extras must map up to {MAX_EXTRAS} names to a shape and a dtype each, "
            f"as in {{'logp': ((), np.float32)}}, not {value!r:.60}"
        )
    return {
        name: (_shape(f"the shape of extras[{name!r}]", shape), _dtype(f"the dtype of extras[{name!r}]", dtype))
        for name, (shape, dtype) in value.items()
    }
