"""Updating a network from batches."""

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import cast

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.losses import Loss
from chainerdqn.agent.objectives import Objective, in_units_of, moved
from chainerdqn.agent.own import LossFunction, as_objective
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import InTestMode, predict, snapshot
from chainerdqn.networks.serialization import arrays_of, restore
from chainerdqn.networks.units import ValueUnits, in_own_units
from chainerdqn.ops.autograd.plans import PlanCache, Watch, compiled_as, is_recording, rate_name
from chainerdqn.ops.autograd.tape import backward_from
from chainerdqn.ops.devices import to_host
from chainerdqn.ops.dispatch import Array, align, configured
from chainerdqn.ops.optimizers import attach, changed_settings, given_settings, repeat_changes
from chainerdqn.replay import Batch, ReplayBuffer

_OUR_OPTIMIZERS = ops.Adam, ops.RMSpropGraves


class Diverged(RunError):
    def __init__(self) -> None:
        super().__init__("the loss or the weights are no longer finite", "lower the learning rate and resume")


@compiled_as(kernels.require_finite)
def _require_finite(loss: Array) -> None:
    if not math.isfinite(loss):
        raise Diverged


class Learner(Stateful):
    """Trains `model` by `loss`, against a target network that changes only in `copy_target`.

    If the parts allow it, an update on the CPU is one planned call. An update never waits for a GPU: the loss is
    summed there, and read by `mean_loss`.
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
        self._loss_sum: float | Array = 0.0
        self._loss_count = 0
        # The last update's errors, and its sizes once they have been measured.
        self._errors: Array | None = None
        self._sizes: dict[str, float] = {}
        self._plans, self._planned_parameters = PlanCache(), list[chainer.Parameter]()

    def update(self, batch: Batch) -> Array:
        """One gradient step. Returns each transition's error, on the model's device."""
        xp, optimizer, extras, batch = self.model.xp, self.optimizer, batch.extras, in_units_of(self.model, batch)
        getattr(optimizer, "cleargrads", self.model.chain.cleargrads)()
        if xp is np:
            rate = self._recordable_rate()
            parts = (self.model, self.target, self.objective) + (() if rate is None else (optimizer,))
            learn = functools.partial(self._learn, names := tuple(extras))
            variant = names, configured("train"), configured("enable_backprop")
            inputs = [rate, *batch, *extras.values()]
            value, errors, has_stepped, gradients = self._plans.call(learn, inputs, parts, variant, self._generator)
            for parameter, gradient in zip(self._planned_parameters, gradients, strict=False):
                parameter._grad = gradient
        else:
            # CuPy stages each array in pinned memory and returns before the copy is done.
            (value, _, errors), has_stepped = self._backpropagate(moved(batch, xp)), False
        if has_stepped:
            optimizer.count_step()
        else:
            self._step()
        self._loss_sum = self._loss_sum + (float(value) if xp is np else value.astype(np.float64))
        self._loss_count, self._errors = self._loss_count + 1, errors
        return errors

    def _learn(
        self, extras: tuple[str, ...], rate: Array | None, *columns: Array
    ) -> tuple[Array, Array, bool, tuple[Array, ...]]:
        """The loss and the errors. A plan also takes the optimizer's step if it can, and brings the gradients."""
        fields = len(Batch._fields)
        loss = self._backpropagate(Batch(*columns[:fields], extras=dict(zip(extras, columns[fields:], strict=True))))
        has_stepped, gradients = False, ()
        if is_recording():
            self._planned_parameters = list(self.model.params())
            gradients = tuple(parameter.grad for parameter in self._planned_parameters)
            if rate is not None:
                with contextlib.suppress(kernels.Unsupported):  # a frozen layer, say
                    self.optimizer.step(rate)
                    has_stepped = True
        return loss.value, loss.errors, has_stepped, gradients

    def _backpropagate(self, batch: Batch) -> Loss:
        # Our own objectives are known to ask the target in test mode.
        is_ours = type(self.objective).__module__ == Objective.__module__
        target = self.target if is_ours else cast(Network, InTestMode(self.target))
        with np.errstate(all="ignore"), in_own_units():
            output, loss = self.objective.compute(self.model, target, batch, self._generator)
            if isinstance(loss.value, np.generic | np.ndarray):
                _require_finite(loss.value)
            backward_from(output, loss.gradient)
        return loss

    def _step(self) -> None:
        is_ours = type(self.optimizer) in _OUR_OPTIMIZERS
        with np.errstate(all="ignore"), contextlib.nullcontext() if is_ours else ops.routed():
            self.optimizer.update()

    def _recordable_rate(self) -> np.ndarray | None:
        """The next step's size as an array, which a recording reads anew each time; None if no one size serves."""
        if type(self.optimizer) in _OUR_OPTIMIZERS and self.optimizer.has_one_age():
            return np.array([self.optimizer.next_rate()], np.float32)
        return None

    def sample(self, buffer: ReplayBuffer, size: int, beta: float) -> Batch:
        """A batch for `update`. The learner draws it, since one on a GPU may hold the frames already."""
        return buffer.sample(size, beta)

    def sweep(self, buffer: ReplayBuffer, size: int) -> Iterator[Batch]:
        """Batches that hold each transition once."""
        return buffer.sweep(size, reuse=True)

    def predict(
        self, observations: np.ndarray, goals: np.ndarray | None = None, noise: np.random.Generator | None = None
    ) -> np.ndarray:
        """The online network's Q-values, for acting."""
        return predict(self.model, observations, goals, noise)

    def set_learning_rate(self, rate: float) -> None:
        name = rate_name(self.optimizer)
        setattr(self.optimizer, name, rate)
        self._given[name] = rate  # a schedule needs no storing

    def copy_target(self) -> None:
        """Make the target network equal to the online one."""
        if self._as_copied.allows_recording and self._as_copied.holds([self.model]):
            self.target.copyparams(self.model)  # in place, so that recordings stay good
            if self.target.value_units != self.model.value_units:  # a new attribute would end the recordings
                self.target.value_units = self.model.value_units
        else:  # its passes may depend on any attribute
            self.target = self._frozen_copy()

    def _frozen_copy(self) -> Network:
        self._as_copied = Watch([self.model])
        copy = snapshot(self.model)
        copy.freeze_statistics(True)
        if self._as_copied.allows_recording:
            align(copy.params())
        return copy

    def mean_loss(self) -> float | None:
        """The mean loss of the updates since the last call, or None if there were none."""
        total, count = float(self._loss_sum), self._loss_count
        self._loss_sum, self._loss_count = 0.0, 0
        if not np.isfinite(total):
            raise Diverged
        return total / count if count else None

    def statistics(self) -> dict[str, float | None]:
        """The mean loss since the last call, and of the last update its mean TD error and its gradient's norm.

        Measuring that one alone costs the other updates nothing.
        """
        loss = self.mean_loss()
        return {"loss": loss, **({} if loss is None else self._last_sizes())}

    def _last_sizes(self) -> dict[str, float]:
        if self._errors is not None:
            gradients = [to_host(each).ravel() for each in self._gradients() if each is not None]
            norm = math.sqrt(sum(np.einsum("i,i", each, each, dtype=np.float64) for each in gradients))
            error = float(np.mean(to_host(self._errors), dtype=np.float64)) * self.model.value_units.scale
            self._errors, self._sizes = None, {"td_error": error, "gradient_norm": norm}
        return self._sizes

    def _gradients(self) -> list[Array | None]:
        return [parameter.grad for parameter in self.model.params(include_uninit=False)]

    def get_state(self) -> State:
        arrays = {name: arrays_of(getattr(self, name)) for name in ("model", "target", "optimizer")}
        loss_sum = float(self._loss_sum)
        are_finite = all(np.isfinite(array).all() for part in arrays.values() for array in part.values())
        if not (are_finite and math.isfinite(loss_sum)):
            raise Diverged
        changes = changed_settings(self.optimizer, self._given)
        state = {**arrays, **super().get_state(), "loss": [loss_sum, self._loss_count]}
        if self.model.value_units != ValueUnits():
            state["units"] = [network.value_units.to_mapping() for network in (self.model, self.target)]
        state |= {"sizes": sizes} if (sizes := self._last_sizes()) else {}
        return state | ({"optimizer_changes": changes} if changes else {})

    def set_state(self, state: State) -> None:
        if surplus := state["model"].keys() - arrays_of(self.model).keys():
            raise InputError(f"its network has {min(surplus)}, which this one lacks")
        restore(self.model, state["model"])
        restore(self.target, state["target"])
        for network, units in zip((self.model, self.target), state.get("units", ({}, {})), strict=True):
            if network.value_units != (units := ValueUnits.from_mapping(units)):
                network.value_units = units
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
        self._errors, self._sizes = None, {name: float(size) for name, size in state.get("sizes", {}).items()}


def checked_priorities(errors: Array) -> np.ndarray:
    priorities = to_host(errors)
    if not np.isfinite(priorities).all():
        raise Diverged
    return priorities
