"""Updating a network from batches."""

from collections.abc import Iterator
from typing import Any

import chainer
import numpy as np

from chainerdqn._support.errors import InputError, RunError
from chainerdqn.agent.losses import Loss
from chainerdqn.agent.objectives import Objective
from chainerdqn.networks.inference import predict, snapshot
from chainerdqn.networks.serialization import arrays_of, restore
from chainerdqn.ops.devices import to_host
from chainerdqn.replay import Batch, ReplayBuffer


class Diverged(RunError):
    def __init__(self) -> None:
        super().__init__("the loss or the weights are no longer finite; lower learning_rate in config.json and resume")


class Learner:
    """An update never waits for a GPU: the loss is summed there, and read by `mean_loss`."""

    def __init__(
        self, model: Any, optimizer: chainer.Optimizer, objective: Objective, rng: np.random.Generator
    ) -> None:
        self.model, self.optimizer = model, optimizer.setup(model)
        self.target = snapshot(model)
        self._objective, self._rng = objective, rng
        self._loss_sum: Any = 0.0
        self._loss_count = 0

    def update(self, batch: Batch) -> Any:
        """One gradient step. Returns each transition's error, on the model's device."""
        xp = self.model.xp
        if xp is not np:
            # CuPy stages each array in pinned memory and returns before the copy is done.
            batch = Batch._make(column if column is None else xp.asarray(column) for column in batch)
        with np.errstate(all="ignore"):
            loss = self._backpropagate(batch)
            self.optimizer.update()
        self._loss_sum = self._loss_sum + loss.value.astype(np.float64)
        self._loss_count += 1
        return loss.errors

    def _backpropagate(self, batch: Batch) -> Loss:
        output, loss = self._objective(self.model, self.target, batch, self._rng)
        if isinstance(loss.value, np.generic | np.ndarray) and not np.isfinite(loss.value):
            raise Diverged
        getattr(self.optimizer, "cleargrads", self.model.cleargrads)()
        output.grad = loss.gradient
        output.backward()
        return loss

    def sample(self, buffer: ReplayBuffer, size: int, beta: float) -> Batch:
        """A batch for `update`. The learner draws it, since one on a GPU may hold the frames already."""
        return buffer.sample(size, beta)

    def sweep(self, buffer: ReplayBuffer, size: int) -> Iterator[Batch]:
        return buffer.sweep(size, reuse=True)

    def predict(
        self, observations: np.ndarray, goals: np.ndarray | None, noise: np.random.Generator | None = None
    ) -> np.ndarray:
        """The online network's Q-values, for acting."""
        return predict(self.model, observations, goals, noise)

    def set_learning_rate(self, rate: float) -> None:
        setattr(self.optimizer, "alpha" if isinstance(self.optimizer, chainer.optimizers.Adam) else "lr", rate)

    def copy_target(self) -> None:
        self.target = snapshot(self.model)

    def mean_loss(self) -> float | None:
        """Over the updates since the last call."""
        total, count = float(self._loss_sum), self._loss_count
        self._loss_sum, self._loss_count = 0.0, 0
        if not np.isfinite(total):
            raise Diverged
        return total / count if count else None

    def get_state(self) -> dict[str, Any]:
        arrays = {name: arrays_of(getattr(self, name)) for name in ("model", "target", "optimizer")}
        loss_sum = float(self._loss_sum)
        if not np.isfinite(loss_sum) or not all(
            np.isfinite(a).all() for part in arrays.values() for a in part.values()
        ):
            raise Diverged
        return {**arrays, "generator": self._rng.bit_generator.state, "loss": [loss_sum, self._loss_count]}

    def set_state(self, state: dict[str, Any]) -> None:
        if surplus := state["model"].keys() - arrays_of(self.model).keys():
            raise InputError(f"its network has {min(surplus)}, which this one lacks")
        restore(self.model, state["model"])
        restore(self.target, state["target"])
        for parameter in self.model.params():
            # Moments come into being at a parameter's first update.
            parameter.update_rule._state = None
        restore(self.optimizer, state["optimizer"])
        for name, parameter in self.model.namedparams():
            for moment in (parameter.update_rule.state or {}).values():
                if (moment.shape, moment.dtype) != (parameter.shape, parameter.dtype):
                    raise InputError(f"the optimizer's state does not fit {name}")
        self._rng.bit_generator.state = state["generator"]
        self._loss_sum, self._loss_count = float(state["loss"][0]), int(state["loss"][1])


def checked_priorities(errors: Any) -> np.ndarray:
    priorities = to_host(errors)
    if not np.isfinite(priorities).all():
        raise Diverged
    return priorities
