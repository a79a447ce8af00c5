"""A replay's frames on the device, so that each crosses the bus once and batches are gathered there."""

import math

import cupy
import numpy as np

from chainerdqn.ops.cuda.graphs import Layout
from chainerdqn.ops.cuda.launch import Array, launch
from chainerdqn.replay import ReplayBuffer

# Of the card's free memory. The rest is for the networks, and for other programs.
LARGEST_SHARE = 0.5
# Smaller frames are sent more quickly than they are looked up.
LEAST_BYTES = 1024
_NO_FRAME = -1


class FrameCache:
    """The host's replay stays the only true copy. A frame is sent along with the first batch that needs it.

    If the whole replay would not fit, nothing is kept, and every batch brings all its frames.
    """

    def __init__(self, buffer: ReplayBuffer, most_frames: int) -> None:
        """`most_frames` is the number in the largest batch."""
        self._shape, self._dtype, self._stack = buffer.frame_shape, buffer.dtype, buffer.stack
        self._frame_bytes, self.most_frames = _frame_bytes(buffer), most_frames
        free, _ = cupy.cuda.runtime.memGetInfo()
        fits = buffer.frame_places * self._frame_bytes <= LARGEST_SHARE * free
        self.places = buffer.frame_places if fits else 0
        # Frames with no place of their own, such as an episode's last, pass through these.
        self._spare = self.places + np.arange(most_frames)
        self._kept = cupy.empty((self.places + most_frames, self._frame_bytes), np.uint8)
        self._names = np.full(len(self._kept), _NO_FRAME)

    @staticmethod
    def suits(buffer: ReplayBuffer) -> bool:
        return _frame_bytes(buffer) >= LEAST_BYTES

    def layout(self, names: np.ndarray) -> Layout:
        return {
            "places": ((names.size,), np.int64),
            "arrivals": ((names.size,), np.int32),
            "arrived": ((names.size, *self._shape), self._dtype),
        }

    def stage(self, buffer: ReplayBuffer, names: np.ndarray, inputs: dict[str, np.ndarray]) -> int:
        """Fills the inputs of `layout` for a batch, which must then be gathered. Returns the bytes left unused."""
        names = names.ravel()
        places = self._spare[: len(names)]
        if self.places:
            own = buffer.places_of(names)
            places = np.where(own < 0, places, own)
        (missing,) = (self._names[places] != names).nonzero()
        buffer.read_frames(names[missing], inputs["arrived"][: len(missing)])
        self._names[places] = names
        inputs["places"][:], inputs["arrivals"][:] = places, _NO_FRAME
        inputs["arrivals"][missing] = np.arange(len(missing))
        return (len(names) - len(missing)) * self._frame_bytes

    def gather(self, inputs: dict[str, Array]) -> tuple[Array, Array]:
        """The observations, and the next ones."""
        frames = cupy.empty(inputs["arrived"].shape, self._dtype)
        tables = inputs["places"], inputs["arrivals"]
        launch("gather_frames", len(frames), self._frame_bytes, *tables, inputs["arrived"], self._kept, frames)
        both = frames.reshape(2, -1, *([self._stack] if self._stack > 1 else []), *self._shape)
        return both[0], both[1]


def _frame_bytes(buffer: ReplayBuffer) -> int:
    return math.prod(buffer.frame_shape) * buffer.dtype.itemsize
