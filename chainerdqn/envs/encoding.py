"""Any ordinary observation as the one array that a network takes: a vector, or an image with its channels first."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium import spaces

from chainerdqn._support.errors import InputError, RunError

# "narrow" is the first release's guess, which its models need: last if there are at most four.
ChannelAxis = Literal["auto", "first", "last", "narrow"]
Path = tuple[str | int, ...]

MOST_CHOICES = 2**16
# An image of this side or more keeps its shape beside other parts, if those fill no more than so many planes.
LEAST_SIDE, MOST_PLANES = 32, 64
_AGREE = "make the two agree"


class Encoding:
    """The parts of a Tuple or Dict lie end to end in a vector or, beside an image, along its channels."""

    def __init__(self, space: gymnasium.Space, channel_axis: ChannelAxis = "auto") -> None:
        leaves = dict(_leaves(space, ()))
        self.dropped = [_name(path) for path, leaf in leaves.items() if _is_text(leaf)]
        self._parts = parts = [_part(path, leaf, channel_axis) for path, leaf in leaves.items() if not _is_text(leaf)]
        if not parts:
            raise InputError("observations hold no numbers", "give a Box, Discrete, or a Tuple or Dict of those")
        self._screen = _shared_screen(parts)
        if len(parts) == 1:
            self.shape = parts[0].shape
        else:
            self.shape = (sum(map(self._length, parts)), *self._screen)
        self.is_image = len(self.shape) > 1
        is_bytes = any(part.is_pixels for part in parts) and all(part.is_pixels or part.is_flags for part in parts)
        self.dtype = np.dtype(np.uint8 if self.is_image and is_bytes else np.float32)

    def __call__(self, observation: Any) -> np.ndarray:
        """A new array, since some environments write each observation into the same one."""
        frame = self._joined([part.read(observation) for part in self._parts])
        if self.dtype.kind == "f" and not np.isfinite(frame).all():
            raise RunError("the environment gave an observation with NaN or infinity", "mend it to give finite ones")
        return frame

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value of each element, as far as the space tells."""
        with np.errstate(over="ignore"):
            low, high = zip(*(part.bounds() for part in self._parts), strict=True)
            return self._joined(low), self._joined(high)

    def one_hot(self) -> np.ndarray:
        """True for the elements that come from Discrete and MultiDiscrete parts."""
        return self._joined([np.full(part.shape, isinstance(part, _OneHot)) for part in self._parts]) != 0

    @property
    def is_plain(self) -> bool:
        """True if the array is the observation itself, in every release."""
        part = self._parts[0]
        is_as_given = not part.path and isinstance(part, _Values) and part.shape == part.given_shape
        return is_as_given and not part.channels_last and not _has_channels_last(part.shape, "narrow")

    def as_json(self) -> dict[str, Any]:
        """docs/environments.md explains the fields."""
        parts, start = [], 0
        for part in self._parts:
            place = {"at": [start, start + self._length(part)], "scale": self._scale(part)}
            parts.append({"path": list(part.path), **part.as_json(), **place})
            start += self._length(part)
        return {"shape": list(self.shape), "dtype": self.dtype.name, "parts": parts, "dropped": self.dropped}

    def _joined(self, arrays: Any) -> np.ndarray:
        if len(arrays) == 1:
            return np.array(arrays[0], self.dtype, order="C")
        if not self._screen:
            return np.concatenate(arrays, axis=None, dtype=np.float32, casting="unsafe")
        frame, start = np.empty(self.shape, self.dtype), 0
        for part, array in zip(self._parts, arrays, strict=True):
            area = self._screen if part.shape[-2:] == self._screen else (1, 1)
            frame[start : start + self._length(part)] = array.reshape(-1, *area) * np.float32(self._scale(part))
            start += self._length(part)
        return frame

    def _length(self, part: "_Part") -> int:
        """Along the first axis of the whole."""
        if len(self._parts) == 1:
            return part.shape[0]
        return math.prod(part.shape[:-2] if part.shape[-2:] == self._screen else part.shape)

    def _scale(self, part: "_Part") -> float:
        """Among the planes of one image, white is the same for all."""
        if len(self._parts) == 1 or not self._screen:
            return 1
        if self.dtype == np.uint8:
            return 1 if part.is_pixels else 255
        return 1 / 255 if part.is_pixels else 1


def in_words(encoding: dict[str, Any]) -> str:
    """What `Encoding.as_json` says."""
    words = []
    for part in encoding["parts"]:
        if "one_hot" in part:
            each = f"of shape {tuple(part['shape'])}, each value " if part["shape"] else ""
            how = f"{each}one-hot in {' or '.join(map(str, sorted(set(part['one_hot']))))}"
        else:
            how = f"of shape {tuple(part['shape'])}" + (", its channels moved first" if part["channels_last"] else "")
        words.append(f"{_name(part['path'])} {how}" + (f", times {part['scale']:g}" if part["scale"] != 1 else ""))
    dropped = "".join(f"; without {name}" for name in encoding["dropped"])
    return f"{encoding['dtype']} of shape {tuple(encoding['shape'])}: {'; then '.join(words)}{dropped}"


class _Part:
    shape: tuple[int, ...]
    is_pixels = is_flags = channels_last = False

    def __init__(self, path: Path, space: gymnasium.Space) -> None:
        self.path, self.given_shape = path, tuple(map(int, space.shape or ()))

    def read(self, observation: Any) -> np.ndarray:
        try:
            for key in self.path:
                observation = observation[key]
            given = np.asarray(observation)
        except (LookupError, TypeError, ValueError):
            raise RunError(
                f"the environment gave no {_name(self.path)} as its observation_space says", _AGREE
            ) from None
        if given.shape != self.given_shape and not given.size == math.prod(self.given_shape) == 1:
            cause = f"the environment gave an {_name(self.path)} of shape {given.shape}"
            raise RunError(f"{cause}, but its observation_space says {self.given_shape}", _AGREE)
        return given

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(self.shape), np.ones(self.shape)

    def as_json(self) -> dict[str, Any]:
        return {"shape": list(self.given_shape), "channels_last": self.channels_last}


class _Values(_Part):
    def __init__(self, path: Path, space: spaces.Box | spaces.MultiBinary, channel_axis: ChannelAxis) -> None:
        super().__init__(path, space)
        self._space, shape = space, self.given_shape
        self.channels_last = _has_channels_last(shape, channel_axis)
        self.shape = (shape[2], shape[0], shape[1]) if self.channels_last else shape or (1,)
        self.is_pixels = space.dtype == np.uint8 and len(shape) > 1
        self.is_flags = isinstance(space, spaces.MultiBinary) or space.dtype == bool

    def read(self, observation: Any) -> np.ndarray:
        given = super().read(observation)
        if self.is_pixels and given.dtype != np.uint8 and not np.isin(given, range(256)).all():
            cause = f"the environment gave {given.dtype} values that are not whole numbers from 0 to 255"
            raise RunError(f"{cause}, but its observation_space says uint8", _AGREE)
        return self._arranged(given)

    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(self._space, spaces.Box):
            return self._arranged(self._space.low), self._arranged(self._space.high)
        return super().bounds()

    def _arranged(self, array: np.ndarray) -> np.ndarray:
        return array.transpose(2, 0, 1) if self.channels_last else array.reshape(self.shape)


class _OneHot(_Part):
    is_flags = True

    def __init__(self, path: Path, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__(path, space)
        self._counts = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec).astype(np.int64)
        self._starts, self._offsets = np.ravel(space.start).astype(np.int64), self._counts.cumsum() - self._counts
        self.shape = (int(self._counts.sum()),)
        if self.shape[0] > MOST_CHOICES:
            cause = f"{_name(path)} has {self.shape[0]:,} choices, over the limit of {MOST_CHOICES:,}"
            raise InputError(cause, "split it into a MultiDiscrete of smaller parts, or make it a Box")

    def read(self, observation: Any) -> np.ndarray:
        given = super().read(observation).ravel()
        choices = given - self._starts
        fits = (choices >= 0) & (choices < self._counts)
        if choices.dtype.kind == "f":
            fits &= choices == choices.round()
        if not fits.all():
            value, start, count = (each[fits.argmin()] for each in (given, self._starts, self._counts))
            cause = f"the environment gave the {_name(self.path)} {value}"
            raise RunError(f"{cause}, but its observation_space says {start} to {start + count - 1}", _AGREE)
        flags = np.zeros(self.shape, np.float32)
        flags[self._offsets + choices.astype(np.intp)] = 1
        return flags

    def as_json(self) -> dict[str, Any]:
        counts, starts = (each[:1] if (each == each[0]).all() else each for each in (self._counts, self._starts))
        return {"shape": list(self.given_shape), "one_hot": counts.tolist(), "start": starts.tolist()}


def _leaves(space: gymnasium.Space, path: Path) -> Iterator[tuple[Path, gymnasium.Space]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, child in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(child, (*path, key))
    else:
        yield path, space


def _part(path: Path, space: gymnasium.Space, channel_axis: ChannelAxis) -> _Part:
    if isinstance(space, spaces.Box | spaces.MultiBinary):
        return _Values(path, space, channel_axis)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        return _OneHot(path, space)
    remedy = "turn it into a Box of one size with gymnasium.wrappers.TransformObservation"
    raise InputError(f"{_name(path)} is a {type(space).__name__}, which no network here can take", remedy)


def _is_text(space: gymnasium.Space) -> bool:
    """MiniGrid's missions are a space of their own, of strings."""
    return isinstance(space, spaces.Text) or getattr(getattr(space, "dtype", None), "kind", None) == "U"


def _name(path: Any) -> str:
    return "observation" + "".join(f"[{key!r}]" for key in path)


def _has_channels_last(shape: tuple[int, ...], channel_axis: ChannelAxis) -> bool:
    if len(shape) != 3 or channel_axis == "first":
        return False
    first, middle, last = shape
    if channel_axis == "last" or last <= 4 < first:
        return True
    # Two equal sides are the picture's. Otherwise there are fewer channels than rows or columns.
    return channel_axis == "auto" and (first == middle or (middle != last and last < first))


def _shared_screen(parts: list[_Part]) -> tuple[int, ...]:
    """The height and width of the image that several parts make together, or () if they make a vector."""
    screen = max((part.shape[-2:] for part in parts if len(part.shape) > 1), key=math.prod, default=())
    planes = sum(math.prod(part.shape) for part in parts if part.shape[-2:] != screen)
    return screen if screen and (not planes or (min(screen) >= LEAST_SIDE and planes <= MOST_PLANES)) else ()
