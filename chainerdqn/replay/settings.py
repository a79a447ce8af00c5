"""A buffer's settings, checked once for the constructor and the file reader alike, and the sizes that follow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, Rule, convert, option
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

    @property
    def size(self) -> int:
        """The bytes of one value, in a batch or a file."""
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def stored_size(self) -> int:
        """The bytes of one value in the buffer, where eight or more booleans take a bit each."""
        return -(-self.size // 8) if self.dtype == bool and self.size >= 8 else self.size


@dataclass(frozen=True, kw_only=True)
class BufferSpec(Checked):
    """The arguments of `ReplayBuffer`, but for its seed."""

    capacity: int = option(low=1, high=2**36)
    frame_shape: tuple[int, ...]
    dtype: np.dtype
    stack: int = option(low=1, high=1024)
    n_step: int = option(low=1, high=4096)
    gamma: float = option(high=1)
    alpha: float = option(high=4)
    streams: int = option(low=1, high=65536)
    goal_size: int = option(high=2**20)
    compress: bool
    action_shape: tuple[int, ...]
    action_dtype: np.dtype
    extras: dict  # each one's shape and dtype, by its name

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if name.endswith("dtype"):
                value = _dtype(name, value)
            elif isinstance(value, str):  # which the schema would parse, as it does a flag's
                raise InputError(f"{name} cannot be the text {value!r:.60}", "leave out the quotes")
            elif name.endswith("shape"):
                value = _shape(name, value)
            elif name == "extras":
                value = _extras(value)
            elif isinstance(value, np.floating):
                value = float(value)  # the schema would take a float32 as it prints
            object.__setattr__(self, name, value)
        super().__post_init__()
        if self.capacity < self.streams:
            raise InputError(
                f"capacity {self.capacity} is shared by {self.streams} streams", "give each room for at least one item"
            )
        if self.frame_bytes > MAX_FRAME_BYTES:
            raise InputError(f"a frame of shape {self.frame_shape} is over 1 GiB", "use smaller frames")
        if self.record_bytes > MAX_FRAME_BYTES:
            raise InputError("a step's action, goal and extras are over 1 GiB", "use smaller shapes")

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
        for place, (name, (shape, dtype)) in enumerate(self.extras.items(), start=8):
            label = f"extras[{name!r}]"
            fields.append(Field(label, label, place, shape, dtype, name.startswith("next_")))
        return fields

    @property
    def record_bytes(self) -> int:
        """The bytes of a step's fields in a file."""
        return sum(field.size for field in self.fields)

    @property
    def slot_bytes(self) -> int:
        """The memory of a step but for compressed frames and the episodes' last ones, which come from a pool."""
        frame = 32 if self.stores_patches else self.frame_bytes + 8  # with the addresses of pooled frames
        return frame + 24 + (10 if self.alpha else 0) + sum(field.stored_size for field in self.fields)

    def require_memory(self, frames: int = 0) -> None:
        """Refuse a buffer that will not fit when full, or when it holds so many frames.

        What compressed frames will take is not known, so their store asks again as it grows.
        """
        pooled = 4 * self.streams + 1 if self.stores_patches else max(frames - self.slots, 0)
        require_memory(
            self.slots * self.slot_bytes + pooled * self.frame_bytes,
            f"a replay buffer of {self.capacity:,} steps",
            "lower its capacity or free some memory",
        )


def _shape(name: str, value: object) -> tuple[int, ...]:
    shape: tuple[int, ...] = convert(name, value, tuple[int, ...], Rule(low=1, high=MAX_FRAME_BYTES))
    if len(shape) > MAX_FRAME_AXES:
        raise InputError(f"{name} must have at most {MAX_FRAME_AXES} axes, not {len(shape)}")
    return shape


def _dtype(name: str, value: DTypeLike) -> np.dtype:
    try:
        dtype = np.dtype(value)
        if value is not None and dtype.kind in "biufc":
            return np.dtype(dtype.name)
    except (TypeError, ValueError, SyntaxError):
        pass
    raise InputError(f"{name} must be a numeric NumPy type such as uint8 or float32, not {value!r:.60}")


def _extras(value: object) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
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
