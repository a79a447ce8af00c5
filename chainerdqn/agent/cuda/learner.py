"""A learner whose update is one copy to the GPU and one launch. Importing it needs CuPy."""

import threading
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

import chainer
import cupy
import numpy as np

from chainerdqn import ops
from chainerdqn.agent.cuda.frames import FrameCache
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.networks.inference import inference
from chainerdqn.ops import branches
from chainerdqn.ops.cuda.graphs import Layout, Repeated, Repertoire
from chainerdqn.replay import Batch, ReplayBuffer

_COLUMNS = ("actions", "returns", "discounts", "weights", "goals")
_OBSERVATIONS = ("observations", "next_observations")
_EXTRA = "extra "


class NamedFrames(NamedTuple):
    """Stands in a batch for both of its observations."""

    buffer: ReplayBuffer
    names: np.ndarray


class GpuLearner(Learner):
    """A graph repeats kernels and no Python, so only passes that are known to be pure are recorded."""

    def __init__(
        self, model: Any, optimizer: chainer.Optimizer, objective: Objective, rng: np.random.Generator
    ) -> None:
        super().__init__(model, optimizer, objective, rng)
        # An implicit head draws its fractions on the host.
        is_fused = type(objective) is QLearning and not getattr(self.model.layout, "implicit", False)
        self._is_pure = is_fused and type(optimizer) in (ops.Adam, ops.RMSpropGraves)
        self._parameters = list(model.params())
        self._weights = [parameter.array for parameter in self._parameters]
        self.updates, self.predictions = Repertoire(), Repertoire()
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

    def update(self, batch: Batch) -> Any:
        """The errors that it returns are overwritten by the next update."""
        with self._turn:
            self._drop_stale_graphs()
            frames: Any = batch.observations
            cache = self._cache_for(frames) if isinstance(frames, NamedFrames) else None
            columns = {name: getattr(batch, name) for name in (_COLUMNS if cache else _COLUMNS + _OBSERVATIONS)}
            columns = {name: column for name, column in columns.items() if column is not None}
            columns |= {_EXTRA + name: column for name, column in batch.extras.items()}
            record = self._is_pure and self._optimizer_is_plain()
            columns["rate"] = np.array([self.optimizer.next_rate() if record else 0], np.float32)

            def prepare() -> Repeated:
                layout = {**_layout_of(columns), **(cache.layout(frames.names) if cache else {})}
                return Repeated(lambda inputs: self._learn(inputs, cache), layout, record)

            repeated = self.updates.find((cache, record, len(batch.actions), *columns), prepare)
            inputs = repeated.inputs(columns)
            errors = repeated.run(cache.stage(frames.buffer, frames.names, inputs) if cache else 0)
            if repeated.graph:
                self.optimizer.count_step()
            self._loss_count += 1
            return errors

    def _learn(self, inputs: dict[str, Any], cache: FrameCache | None) -> Any:
        if cache:
            inputs = inputs | dict(zip(_OBSERVATIONS, cache.gather(inputs), strict=True))
        extras = {name.removeprefix(_EXTRA): column for name, column in inputs.items() if name.startswith(_EXTRA)}
        loss = self._backpropagate(Batch(*map(inputs.get, Batch._fields), extras=extras))
        with branches.beside():
            self._loss_sum += loss.value
        if branches.thread.recording:
            self.optimizer.step(inputs["rate"])
        else:
            self.optimizer.update()
        return loss.errors

    def predict(
        self, observations: np.ndarray, goals: np.ndarray | None = None, noise: np.random.Generator | None = None
    ) -> np.ndarray:
        columns = {"observations": observations} | ({} if goals is None else {"goals": goals})
        with self._turn:
            self._drop_stale_graphs()
            self._noise, key = noise, (len(observations), noise is None)
            repeated = self.predictions.find(key, lambda: Repeated(self._forward, _layout_of(columns), self._is_pure))
            repeated.inputs(columns)
            return repeated.run().get()

    def _forward(self, inputs: dict[str, Any]) -> Any:
        with inference():
            return self.model.q_values(inputs["observations"], inputs.get("goals"), self._noise).array

    def mean_loss(self) -> float | None:
        on_device = self._loss_sum
        try:
            return super().mean_loss()
        finally:
            on_device.fill(0)
            self._loss_sum = on_device

    def set_state(self, state: dict[str, Any]) -> None:
        self.updates.clear()  # the optimizer's moments are made anew
        super().set_state(state)
        self._loss_sum = cupy.full((), self._loss_sum, np.float64)

    def _optimizer_is_plain(self) -> bool:
        """A callback may freeze a layer at any time."""
        steps = self.optimizer.t
        return all(each.update_rule.enabled and each.update_rule.t == steps for each in self._parameters)

    def _drop_stale_graphs(self) -> None:
        """A callback may also give a parameter a new array."""
        if any(parameter.array is not known for parameter, known in zip(self._parameters, self._weights, strict=True)):
            self._weights = [parameter.array for parameter in self._parameters]
            self.updates.clear()
            self.predictions.clear()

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
