"""A learner whose update is one copy to the GPU and one launch. Importing it needs CuPy."""

import functools
import math
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import chainer
import cupy
import numpy as np

from chainerdqn import ops
from chainerdqn._support.state import State
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective, in_units_of
from chainerdqn.networks.inference import inference
from chainerdqn.ops.autograd.plans import beside, is_recording
from chainerdqn.ops.cuda.graphs import CapturedCall, GraphCache, Layout
from chainerdqn.ops.cuda.launch import Array, launch
from chainerdqn.replay import Batch, ReplayBuffer

_COLUMNS = ("actions", "returns", "discounts", "weights", "goals")
_OBSERVATIONS = ("observations", "next_observations")
_EXTRA = "extra "
# Of the card's free memory. The rest is for the networks, and for other programs.
LARGEST_SHARE = 0.5
# Smaller frames are sent more quickly than they are looked up.
LEAST_BYTES = 1024
_NO_FRAME = -1


class FrameCache:
    """A replay's frames on the device, so that each crosses the bus once and batches are gathered there.

    The host's replay stays the only true copy. A frame is sent along with the first batch that needs it. If the whole
    replay would not fit, nothing is kept, and every batch brings all its frames.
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


class NamedFrames(NamedTuple):
    """Stands in a batch for both of its observations."""

    buffer: ReplayBuffer
    names: np.ndarray


class GpuLearner(Learner):
    """A graph repeats kernels and no Python, so only parts that allow it are recorded."""

    _loss_sum: Array

    def __init__(
        self, model: chainer.Link, optimizer: chainer.Optimizer, objective: Objective, rng: np.random.Generator
    ) -> None:
        super().__init__(model, optimizer, objective, rng)
        if self._recordable_rate() is not None:
            ops.make_moments(self.model)  # now, or the first update would look like a change to the optimizer
        self.updates, self.predictions = GraphCache(), GraphCache()
        self._noise: np.random.Generator | None = None
        # Another thread's wait for the device would spoil a recording.
        self._turn = threading.Lock()
        self._caches: weakref.WeakKeyDictionary[ReplayBuffer, FrameCache] = weakref.WeakKeyDictionary()
        self._loss_sum = cupy.zeros((), np.float64)
        # A graph writes its gradients to memory of its own, which the parameters name only after its recording.
        self._gradients_of: weakref.WeakKeyDictionary[CapturedCall, list[Array | None]] = weakref.WeakKeyDictionary()
        self._last_gradients: list[Array | None] = []

    def sample(self, buffer: ReplayBuffer, size: int, beta: float) -> Batch:
        if not FrameCache.suits(buffer):
            return buffer.sample(size, beta)
        return _with_names(buffer, buffer.sample_named(size, beta))

    def sweep(self, buffer: ReplayBuffer, size: int) -> Iterator[Batch]:
        if not FrameCache.suits(buffer):
            return buffer.sweep(size, reuse=True)
        return (_with_names(buffer, batch) for batch in buffer.sweep_named(size))

    def update(self, batch: Batch) -> Array:
        with self._turn:
            batch = in_units_of(self.model, batch)
            frames: Any = batch.observations
            cache = self._cache_for(frames) if isinstance(frames, NamedFrames) else None
            columns = {name: getattr(batch, name) for name in (_COLUMNS if cache else _COLUMNS + _OBSERVATIONS)}
            columns = {name: column for name, column in columns.items() if column is not None}
            columns |= {_EXTRA + name: column for name, column in batch.extras.items()}
            rate = self._recordable_rate()
            columns |= {} if rate is None else {"rate": rate}

            def prepare(record: bool) -> CapturedCall:
                layout = {**_layout_of(columns), **(cache.layout(frames.names) if cache else {})}
                return CapturedCall(lambda inputs: self._learn_on_gpu(inputs, cache), layout, record)

            key = cache, len(batch.actions), chainer.config.train, *columns
            parts = self.model, self.target, self.objective, self.optimizer
            call = self.updates.find(key, parts, lambda allowed: prepare(allowed and rate is not None))
            inputs = call.inputs(columns)
            was_recorded = call.graph is not None
            errors = call.run(cache.stage(frames.buffer, frames.names, inputs) if cache else 0, self._generator)
            if call.graph:
                self.optimizer.count_step()
            if not was_recorded:
                self._gradients_of[call] = super()._gradients()
            self._loss_count, self._last_gradients = self._loss_count + 1, self._gradients_of[call]
            self._errors = errors.copy() if call.graph else errors
            return self._errors

    def _gradients(self) -> list[Array | None]:
        return self._last_gradients

    def _learn_on_gpu(self, inputs: dict[str, Array], cache: FrameCache | None) -> Array:
        self.model.cleargrads()
        if cache:
            inputs = inputs | dict(zip(_OBSERVATIONS, cache.gather(inputs), strict=True))
        extras = {name.removeprefix(_EXTRA): column for name, column in inputs.items() if name.startswith(_EXTRA)}
        loss = self._backpropagate(Batch(*map(inputs.get, Batch._fields), extras=extras))
        with beside():
            self._loss_sum += loss.value
        if is_recording():
            self.optimizer.step(inputs["rate"])
        else:
            self._step()
        return loss.errors

    def predict(
        self, observations: np.ndarray, goals: np.ndarray | None = None, noise: np.random.Generator | None = None
    ) -> np.ndarray:
        columns = {"observations": observations} | ({} if goals is None else {"goals": goals})
        with self._turn:
            self._noise, key = noise, (observations.shape, observations.dtype, noise is None, *columns)
            prepare = functools.partial(CapturedCall, self._forward, _layout_of(columns))
            call = self.predictions.find(key, (self.model,), prepare)
            call.inputs(columns)
            return self.model.value_units.values(call.run(generator=noise).get())

    def _forward(self, inputs: dict[str, Array]) -> Array:
        with inference():
            return self.model.q_values(inputs["observations"], inputs.get("goals"), self._noise).array

    def mean_loss(self) -> float | None:
        on_device = self._loss_sum
        try:
            return super().mean_loss()
        finally:
            on_device.fill(0)
            self._loss_sum = on_device

    def set_state(self, state: State) -> None:
        self.updates.clear()  # they add to the old sum of losses
        super().set_state(state)
        self._loss_sum = cupy.full((), self._loss_sum, np.float64)

    def _cache_for(self, frames: NamedFrames) -> FrameCache:
        cache = self._caches.get(frames.buffer)
        if cache is None or cache.most_frames < frames.names.size:
            self.updates.clear()
            cache = self._caches[frames.buffer] = FrameCache(frames.buffer, frames.names.size)
        return cache


def _with_names(buffer: ReplayBuffer, batch: Batch) -> Batch:
    frames: Any = NamedFrames(buffer, np.array([batch.observations, batch.next_observations]))
    return batch._replace(observations=frames, next_observations=frames)


def _layout_of(columns: dict[str, np.ndarray]) -> Layout:
    return {name: (column.shape, column.dtype) for name, column in columns.items()}
