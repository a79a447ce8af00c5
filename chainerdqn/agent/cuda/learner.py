"""A learner whose update is one copy to the GPU and one launch. Importing it needs CuPy."""

import functools
import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import chainer
import cupy
import numpy as np

from chainerdqn import ops
from chainerdqn._support.state import State
from chainerdqn.agent.cuda.frames import FrameCache
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective
from chainerdqn.networks.inference import inference
from chainerdqn.ops.autograd.plans import beside, is_recording
from chainerdqn.ops.cuda.graphs import CapturedCall, GraphCache, Layout
from chainerdqn.ops.cuda.launch import Array
from chainerdqn.replay import Batch, ReplayBuffer

_COLUMNS = ("actions", "returns", "discounts", "weights", "goals")
_OBSERVATIONS = ("observations", "next_observations")
_EXTRA = "extra "


class NamedFrames(NamedTuple):
    """Stands in a batch for both of its observations."""

    buffer: ReplayBuffer
    names: np.ndarray


class GpuLearner(Learner):
    """A graph repeats kernels and no Python, so only parts that allow it are recorded."""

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
            errors = call.run(cache.stage(frames.buffer, frames.names, inputs) if cache else 0, self._generator)
            if call.graph:
                self.optimizer.count_step()
            self._loss_count += 1
            return errors.copy() if call.graph else errors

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
            return call.run(generator=noise).get()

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
