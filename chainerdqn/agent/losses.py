"""Losses as pure functions of arrays, on NumPy or CuPy.

Each returns the loss, its gradient with respect to the network's output, and an error for each transition.
With the gradient in closed form, an update needs no graph for the loss: a dozen Chainer calls less.
A discount is 0 after termination and gamma ** steps otherwise.
"""

from typing import Any, NamedTuple

import numpy as np
from chainer.backend import get_array_module

from chainerdqn.ops.dispatch import falls_back_to, kernel

Array = Any


class Loss(NamedTuple):
    value: Array
    gradient: Array
    errors: Array


def _one_hot(actions: Array, count: int) -> Array:
    return actions[:, None] == get_array_module(actions).arange(count)


def q_targets(returns: Array, discounts: Array, next_values: Array, chooser: Array | None = None) -> Array:
    """Q-learning (Mnih et al. 2015). With `chooser`, which picks the action, double Q (van Hasselt et al. 2016)."""
    if chooser is None:
        return returns + discounts * next_values.max(axis=1)
    rows = get_array_module(chooser).arange(len(chooser))
    return returns + discounts * next_values[rows, chooser.argmax(axis=1)]


def soft_maximum(values: Array, temperature: float) -> Array:
    xp = get_array_module(values)
    best = values.max(axis=1)
    return best + temperature * xp.log(xp.exp((values - best[:, None]) / temperature).sum(axis=1))


def munchausen_bonus(values: Array, actions: Array, temperature: float) -> Array:
    """The clipped log-policy of the action taken. Added to soft Q-learning's target, it widens the gaps between
    actions (Vieillard et al. 2020, with its constants).
    """
    xp = get_array_module(values)
    log_policy = values[xp.arange(len(values)), actions] - soft_maximum(values, temperature)
    return 0.9 * xp.maximum(log_policy, -1)


def td_loss(values: Array, actions: Array, targets: Array, weights: Array, huber: float | None = None) -> Loss:
    """The weighted mean of the squared error, or of Huber's loss with threshold `huber`."""
    xp = get_array_module(values)
    differences = values[xp.arange(len(values)), actions] - targets
    if huber is None:
        losses, slopes = differences * differences, 2 * differences
    else:
        slopes = xp.minimum(xp.maximum(differences, -huber), huber)
        losses = slopes * (differences - 0.5 * slopes)
    shares = weights / len(values)
    gradient = _one_hot(actions, values.shape[1]) * (shares * slopes)[:, None]
    return Loss((shares * losses).sum(), gradient, abs(differences))


def q_learning_loss(
    values: Array,
    next_values: Array | None,
    chooser: Array | None,
    actions: Array,
    returns: Array,
    discounts: Array,
    weights: Array,
    huber: float | None,
    munchausen: float | None,
    weight_divisor: int,
) -> Loss:
    """The functions above, put together. Without `next_values`, the returns are whole targets."""
    if next_values is None:
        targets = returns
    elif munchausen:
        targets = returns + discounts * soft_maximum(next_values, munchausen)
    else:
        targets = q_targets(returns, discounts, next_values, chooser)
    if munchausen:
        # The paper asks the target network, which would take one more forward pass.
        targets = targets + munchausen_bonus(values, actions, munchausen)
    return td_loss(values, actions, targets, weights if weight_divisor == 1 else weights / weight_divisor, huber)


@falls_back_to(q_learning_loss)
def fused_q_learning_loss(values: Array, *others: Any) -> Loss:
    """The same in one kernel. On arrays this small, each operation costs more to call than to do."""
    return Loss(*kernel("q_learning_loss", values)(values, *others))


def softmax(logits: Array) -> Array:
    odds = get_array_module(logits).exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


def categorical_targets(returns: Array, discounts: Array, probabilities: Array, support: tuple[float, float]) -> Array:
    """Project the distribution of return + discount * Z back onto the atoms (Bellemare et al. 2017, eq. 7)."""
    xp = get_array_module(probabilities)
    atoms = xp.arange(probabilities.shape[1], dtype=np.float32)
    low, spacing = support[0], (support[1] - support[0]) / (len(atoms) - 1)
    moved = (returns[:, None] + discounts[:, None] * (low + spacing * atoms) - low) / spacing
    moved = xp.minimum(xp.maximum(moved, 0), len(atoms) - 1)
    # In place: fresh arrays of this size cost more than the arithmetic.
    shares = moved[:, :, None] - atoms
    xp.maximum(xp.subtract(1, xp.abs(shares, out=shares), out=shares), 0, out=shares)
    return xp.matmul(probabilities[:, None, :], shares)[:, 0]


def categorical_loss(logits: Array, actions: Array, targets: Array, weights: Array) -> Loss:
    """The weighted mean cross-entropy between the target and the distribution of the action taken."""
    xp = get_array_module(logits)
    taken = logits[xp.arange(len(logits)), actions]
    taken = taken - taken.max(axis=1, keepdims=True)
    log_probabilities = taken - xp.log(xp.exp(taken).sum(axis=1, keepdims=True))
    losses = -(targets * log_probabilities).sum(axis=1)
    shares = weights / len(logits)
    slopes = shares[:, None] * (xp.exp(log_probabilities) - targets)
    return Loss((shares * losses).sum(), _one_hot(actions, logits.shape[1])[:, :, None] * slopes[:, None], losses)
