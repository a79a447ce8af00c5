"""Updating a network from batches."""

import math
from collections.abc import Iterator
from typing import Any

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.losses import Loss
from chainerdqn.agent.own import LossFunction, as_objective
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import predict, snapshot
from chainerdqn.networks.serialization import arrays_of, restore
from chainerdqn.ops.autograd.tape import backward_from
from chainerdqn.ops.devices import to_host
from chainerdqn.ops.dispatch import align
from chainerdqn.ops.optimizers import attach, changed_settings, given_settings, repeat_changes
from chainerdqn.replay import Batch, ReplayBuffer


class Diverged(RunError):
    def __init__(self) -> None:
        super().__init__("the loss or the weights are no longer finite", "lower the learning rate and resume")


class Learner(Stateful):
    """Trains `model` by `loss`, against a target network that changes only in `copy_target`.

    An update never waits for a GPU: the loss is summed there, and read by `mean_loss`.
    """

    saved = ("_generator",)

    def __init__(
        self,
        model: chainer.Link,
        optimizer: chainer.Optimizer,
        loss: LossFunction,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.model, self.optimizer, self.objective = as_network(model), optimizer, as_objective(loss)
        self.objective.require_fit(self.model)
        attach(optimizer, self.model.chain)
        self._given = given_settings(optimizer)
        self.target = self._frozen_copy()
        self._generator = rng or np.random.default_rng()
        self._loss_sum: Any = 0.0
        self._loss_count = 0

    def update(self, batch: Batch) -> Any:
        """One gradient step. Returns each transition's error, on the model's device."""
        xp = self.model.xp
        if xp is not np:
            # CuPy stages each array in pinned memory and returns before the copy is done.
            batch = moved(batch, xp)
        with np.errstate(all="ignore"):
            loss = self._backpropagate(batch)
            if type(self.optimizer) in (ops.Adam, ops.RMSpropGraves):
                self.optimizer.update()
            else:
                with ops.routed():
                    self.optimizer.update()
        self._loss_sum = self._loss_sum + (float(loss.value) if xp is np else loss.value.astype(np.float64))
        self._loss_count += 1
        return loss.errors

    def _backpropagate(self, batch: Batch) -> Loss:
        output, loss = self.objective.compute(self.model, self.target, batch, self._generator)
        if isinstance(loss.value, np.generic | np.ndarray) and not math.isfinite(loss.value):
            raise Diverged
        getattr(self.optimizer, "cleargrads", self.model.chain.cleargrads)()
        backward_from(output, loss.gradient)
        return loss

    def sample(self, buffer: ReplayBuffer, size: int, beta: float) -> Batch:
        """A batch for `update`. The learner draws it, since one on a GPU may hold the frames already."""
        return buffer.sample(size, beta)

    def sweep(self, buffer: ReplayBuffer, size: int) -> Iterator[Batch]:
        return buffer.sweep(size, reuse=True)

    def predict(
        self, observations: np.ndarray, goals: np.ndarray | None = None, noise: np.random.Generator | None = None
    ) -> np.ndarray:
        """The online network's Q-values, for acting."""
        return predict(self.model, observations, goals, noise)

    def set_learning_rate(self, rate: float) -> None:
        name = "alpha" if isinstance(self.optimizer, chainer.optimizers.Adam) else "lr"
        setattr(self.optimizer, name, rate)
        self._given[name] = rate  # a schedule needs no storing

    def copy_target(self) -> None:
        """Make the target network equal to the online one."""
        if self.model.is_recordable:  # in place, since a GPU's graphs hold the target's addresses
            self.target.copyparams(self.model)
        else:  # its passes may depend on any attribute
            self.target = self._frozen_copy()

    def _frozen_copy(self) -> Network:
        copy = snapshot(self.model)
        copy.freeze_statistics(True)
        if copy.is_recordable:
            align(copy.params())
        return copy

    def mean_loss(self) -> float | None:
        """The mean loss of the updates since the last call, or None if there were none."""
        total, count = float(self._loss_sum), self._loss_count
        self._loss_sum, self._loss_count = 0.0, 0
        if not np.isfinite(total):
            raise Diverged
        return total / count if count else None

    def get_state(self) -> State:
        arrays = {name: arrays_of(getattr(self, name)) for name in ("model", "target", "optimizer")}
        loss_sum = float(self._loss_sum)
        if not np.isfinite(loss_sum) or not all(
            np.isfinite(a).all() for part in arrays.values() for a in part.values()
        ):
            raise Diverged
        changes = changed_settings(self.optimizer, self._given)
        state = {**arrays, **super().get_state(), "loss": [loss_sum, self._loss_count]}
        return state | ({"optimizer_changes": changes} if changes else {})

    def set_state(self, state: State) -> None:
        if surplus := state["model"].keys() - arrays_of(self.model).keys():
            raise InputError(f"its network has {min(surplus)}, which this one lacks")
        restore(self.model, state["model"])
        restore(self.target, state["target"])
        ops.forget_moments(self.model)
        restore(self.optimizer, state["optimizer"])
        if state["optimizer"].keys() - arrays_of(self.optimizer).keys():
            raise InputError(f"it holds the state of another optimizer than {type(self.optimizer).__name__}")
        for name, parameter in self.model.namedparams():
            for moment in (parameter.update_rule.state or {}).values():
                if (moment.shape, moment.dtype) != (parameter.shape, parameter.dtype):
                    raise InputError(f"the optimizer's state does not fit {name}")
        self._given |= repeat_changes(self.optimizer, state.get("optimizer_changes", {}))
        super().set_state(state)
        self._loss_sum, self._loss_count = float(state["loss"][0]), int(state["loss"][1])


def moved(batch: Batch, xp: Any) -> Batch:
    extras = {name: xp.asarray(column) for name, column in batch.extras.items()}
    return Batch(*(column if column is None else xp.asarray(column) for column in batch), extras=extras)


def checked_priorities(errors: Any) -> np.ndarray:
    priorities = to_host(errors)
    if not np.isfinite(priorities).all():
        raise Diverged
    return priorities
