"""An objective makes the forward passes that a loss needs, and applies the loss to them."""

import abc
from dataclasses import dataclass
from typing import Any

import chainer
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn.agent import losses
from chainerdqn.agent.losses import Loss
from chainerdqn.agent.masks import MASK, NEXT_MASK, masked
from chainerdqn.agent.quantiles import fused_quantile_loss
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import inference
from chainerdqn.ops.branches import beside, rejoin
from chainerdqn.replay import Batch


class Objective(abc.ABC):
    @abc.abstractmethod
    def compute(
        self, online: Network, target: Network, batch: Batch, rng: np.random.Generator | None
    ) -> tuple[chainer.Variable, Loss]:
        """An output of the online network, and the loss with its gradient there. Noisy layers draw from `rng`."""

    def __call__(self, online: chainer.Link, target: chainer.Link, batch: Batch) -> tuple[chainer.Variable, Any]:
        """The loss as a scalar Variable, to which other terms can be added, and each transition's error."""
        output, loss = self.compute(as_network(online), as_network(target), batch, None)
        return _KnownLoss(loss).apply([output])[0], loss.errors

    def require_fit(self, network: Network) -> None:  # noqa: B027
        """Refuse a network whose outputs this objective cannot learn from."""


class _KnownLoss(chainer.FunctionNode):
    def __init__(self, loss: Loss) -> None:
        self._loss = loss

    def forward(self, inputs: tuple[Any]) -> tuple[Any]:
        return (chainer.backend.get_array_module(*inputs).asarray(self._loss.value, inputs[0].dtype),)

    def backward(self, indexes: tuple[int, ...], gradients: tuple[chainer.Variable]) -> tuple[chainer.Variable]:
        return (chainer.Variable(gradients[0].array * self._loss.gradient),)


@dataclass(frozen=True)
class QLearning(Objective):
    """The squared TD error, or Huber's loss with the threshold `huber`, weighted by `batch.weights`.

    A network with a quantile head learns by quantile regression on the same loss and targets.
    """

    double: bool = False
    huber: float | None = None
    # The first program averages its squared error over all actions, though only one has any.
    mean_over_actions: bool = False
    # The temperature of Munchausen targets, which take the place of double Q-learning.
    munchausen: float | None = None

    def __post_init__(self) -> None:
        # With a threshold of 0, or False, every gradient would be 0.
        if self.huber is not None and not self.huber > 0:
            raise InputError(
                f"huber is a threshold, not {self.huber}", "give one above 0, or None for the squared error"
            )

    def compute(
        self, online: Network, target: Network, batch: Batch, rng: np.random.Generator | None
    ) -> tuple[chainer.Variable, Loss]:
        if online.quantiles and batch.next_observations is not None:
            return self._regress_quantiles(online, target, batch, rng)
        next_values = chooser = None
        if batch.next_observations is not None:
            with inference():
                with beside():
                    next_values = target.q_values(batch.next_observations, batch.goals, rng).array
                if self.double:
                    with beside():
                        chooser = online.q_values(batch.next_observations, batch.goals, rng).array
        values = online.q_values(batch.observations, batch.goals, rng)
        rejoin()
        columns = batch.actions, batch.returns, batch.discounts, batch.weights
        divisor = values.shape[1] if self.mean_over_actions else 1
        if (allowed := batch.extras.get(NEXT_MASK)) is not None:
            next_values, chooser = masked(next_values, allowed), masked(chooser, allowed)
        # Munchausen's policy is over the allowed actions too. The one that was taken is among them.
        own = masked(values.array, batch.extras.get(MASK)) if self.munchausen else values.array
        options = self.huber, self.munchausen, divisor
        return values, losses.fused_q_learning_loss(own, next_values, chooser, *columns, *options)

    def _regress_quantiles(
        self, online: Network, target: Network, batch: Batch, rng: np.random.Generator | None
    ) -> tuple[chainer.Variable, Loss]:
        with inference(), beside():
            following = target.quantiles_of(batch.next_observations, batch.goals, rng)[0].array
            if self.double and not self.munchausen:
                chooser = online.q_values(batch.next_observations, batch.goals, rng).array
            else:
                chooser = following.mean(axis=2)
        quantiles, fractions = online.quantiles_of(batch.observations, batch.goals, rng)
        values = masked(quantiles.array.mean(axis=2), batch.extras.get(MASK)) if self.munchausen else None
        rejoin()
        outputs = quantiles.array, fractions, following, values, masked(chooser, batch.extras.get(NEXT_MASK))
        columns = batch.actions, batch.returns, batch.discounts, batch.weights
        return quantiles, fused_quantile_loss(*outputs, *columns, self.huber, self.munchausen)


@dataclass(frozen=True)
class CategoricalQLearning(Objective):
    """The cross-entropy between distributions of returns (Bellemare et al. 2017), for `rainbow`'s network."""

    double: bool = True

    def require_fit(self, network: Network) -> None:
        if network.support is None:
            raise InputError(
                "the categorical loss needs rainbow's own network", "use the recipe nature, or pass another loss="
            )

    def compute(
        self, online: Network, target: Network, batch: Batch, rng: np.random.Generator | None
    ) -> tuple[chainer.Variable, Loss]:
        xp = online.xp
        assert online.support
        with inference():
            following = chooser = target.outputs(batch.next_observations, batch.goals, noise=rng).array
            if self.double:
                chooser = online.outputs(batch.next_observations, batch.goals, noise=rng).array
        # The atoms are evenly spaced, so their numbers rank actions as their values would.
        ranks = (losses.softmax(chooser) * xp.arange(chooser.shape[2], dtype=np.float32)).sum(axis=2)
        best = masked(ranks, batch.extras.get(NEXT_MASK)).argmax(axis=1)
        chosen = losses.softmax(following[xp.arange(len(best)), best])
        targets = losses.categorical_targets(batch.returns, batch.discounts, chosen, online.support)
        logits = online.outputs(batch.observations, batch.goals, noise=rng)
        return logits, losses.categorical_loss(logits.array, batch.actions, targets, batch.weights)
