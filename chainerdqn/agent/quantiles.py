"""Quantile regression (Dabney et al. 2018), as pure functions of arrays on NumPy or CuPy.

Quantiles have the shape [batch, actions, N], and their mean over the last axis is the Q-value.
"""

from typing import Any

from chainer.backend import get_array_module

from chainerdqn.agent.losses import Array, Loss, munchausen_bonus, soft_maximum
from chainerdqn.ops.dispatch import falls_back_to, kernel


def greedy_quantiles(quantiles: Array, values: Array) -> Array:
    """[batch, N]: those of the action with the highest of `values`."""
    return quantiles[get_array_module(values).arange(len(values)), values.argmax(axis=1)]


def soft_quantiles(quantiles: Array, values: Array, temperature: float) -> Array:
    """[batch, N]: their average under the soft policy, plus its entropy (Vieillard et al. 2020, appendix B.1)."""
    soft_value = soft_maximum(values, temperature)[:, None]
    policy = get_array_module(values).exp((values - soft_value) / temperature)
    average = (policy[:, :, None] * quantiles).sum(axis=1)
    return average + (soft_value - average.mean(axis=1, keepdims=True))


def quantile_loss(
    quantiles: Array, fractions: Array, actions: Array, targets: Array, weights: Array, huber: float | None
) -> Loss:
    """The mean over all pairs of a quantile and one of `targets` [batch, M], of their asymmetric TD loss.

    `fractions` [batch or 1, N] say which quantiles they are. An error is that of the Q-value.
    """
    xp = get_array_module(quantiles)
    rows = xp.arange(len(actions))
    differences = quantiles[rows, actions][:, :, None] - targets[:, None]
    # Doubled, so that a single quantile has exactly the loss of plain Q-learning.
    shares = abs(fractions[:, :, None] - (differences > 0)) * (2 / differences.size * weights)[:, None, None]
    if huber is None:
        losses, slopes = differences * differences, 2 * differences
    else:
        slopes = xp.minimum(xp.maximum(differences, -huber), huber)
        losses = slopes * (differences - 0.5 * slopes)
    gradient = xp.zeros_like(quantiles)
    gradient[rows, actions] = (shares * slopes).sum(axis=2)
    return Loss((shares * losses).sum(), gradient, abs(differences.mean(axis=(1, 2))))


def quantile_q_learning_loss(
    quantiles: Array,
    fractions: Array,
    following: Array,
    values: Array | None,
    chooser: Array,
    actions: Array,
    returns: Array,
    discounts: Array,
    weights: Array,
    huber: float | None,
    munchausen: float | None,
) -> Loss:
    """The functions above, put together. `following` are the next observations' quantiles.

    The Q-values `chooser` pick or weigh the next action. Munchausen's bonus needs the present ones, `values`.
    """
    if munchausen:
        following = soft_quantiles(following, chooser, munchausen)
        returns = returns + munchausen_bonus(values, actions, munchausen)
    else:
        following = greedy_quantiles(following, chooser)
    targets = returns[:, None] + discounts[:, None] * following
    return quantile_loss(quantiles, fractions, actions, targets, weights, huber)


@falls_back_to(quantile_q_learning_loss)
def fused_quantile_loss(quantiles: Array, *others: Any) -> Loss:
    return Loss(*kernel("quantile_loss", quantiles)(quantiles, *others))
