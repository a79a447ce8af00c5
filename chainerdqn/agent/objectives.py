"""Which forward passes a loss needs. An objective returns the online network's output and its loss."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import chainer
import numpy as np

from chainerdqn.agent import losses
from chainerdqn.agent.losses import Loss
from chainerdqn.networks.inference import inference, q_values
from chainerdqn.ops.branches import beside, rejoin
from chainerdqn.replay import Batch

Objective = Callable[[Any, Any, Batch, np.random.Generator], tuple[chainer.Variable, Loss]]


@dataclass(frozen=True)
class QLearning:
    double: bool = False
    huber: float | None = None
    # The first program averages its squared error over all actions, though only one has any.
    mean_over_actions: bool = False
    # The temperature of Munchausen targets, which take the place of double Q-learning.
    munchausen: float | None = None

    def __call__(self, online: Any, target: Any, batch: Batch, rng: np.random.Generator) -> tuple[Any, Loss]:
        next_values = chooser = None
        if batch.next_observations is not None:
            with inference(), beside():
                next_values = q_values(target, batch.next_observations, batch.goals, rng).array
            if self.double:
                with inference(), beside():
                    chooser = q_values(online, batch.next_observations, batch.goals, rng).array
        values = q_values(online, batch.observations, batch.goals, rng)
        rejoin()
        loss = losses.q_learning_loss if type(values.array) is np.ndarray else losses.fused_q_learning_loss
        columns = batch.actions, batch.returns, batch.discounts, batch.weights
        divisor = values.shape[1] if self.mean_over_actions else 1
        return values, loss(values.array, next_values, chooser, *columns, self.huber, self.munchausen, divisor)


@dataclass(frozen=True)
class CategoricalQLearning:
    double: bool = True

    def __call__(self, online: Any, target: Any, batch: Batch, rng: np.random.Generator) -> tuple[Any, Loss]:
        xp, layout = online.xp, online.layout
        with inference():
            following = chooser = target.outputs(batch.next_observations, batch.goals, noise=rng).array
            if self.double:
                chooser = online.outputs(batch.next_observations, batch.goals, noise=rng).array
        # The atoms are evenly spaced, so their numbers rank actions as their values would.
        best = (losses.softmax(chooser) * xp.arange(layout.atoms, dtype=np.float32)).sum(axis=2).argmax(axis=1)
        chosen = losses.softmax(following[xp.arange(len(best)), best])
        targets = losses.categorical_targets(batch.returns, batch.discounts, chosen, layout.support)
        logits = online.outputs(batch.observations, batch.goals, noise=rng)
        return logits, losses.categorical_loss(logits.array, batch.actions, targets, batch.weights)
