"""The dueling head, and the losses of Q-learning."""

from typing import Protocol

import numpy as np

from chainerdqn.ops.cuda.launch import Array, blocks_for, checked, launch, new
from chainerdqn.ops.dispatch import require


class Dueling:
    def __init__(self, value: Array, advantage: Array) -> None:
        advantage = checked(advantage)
        require(advantage.ndim in (2, 3), "shapes that do not fit")
        self._value_shape = (len(advantage), 1, *advantage.shape[2:])
        self.y = _centred(advantage, checked(value, self._value_shape), None)

    def backward(self, gy: Array, want_gx: bool) -> tuple[Array | None, Array]:
        gvalue = new(*self._value_shape) if want_gx else None
        return gvalue, _centred(checked(gy, self.y.shape), None, gvalue)


def _centred(x: Array, shift: Array | None, sums: Array | None) -> Array:
    out = new(*x.shape)
    launch("centre_actions", blocks_for(x), *(*x.shape, 1)[:3], x, shift, out, sums)
    return out


class Transitions(Protocol):
    """The columns of a batch that the losses read, each [batch]."""

    actions: Array
    returns: Array
    discounts: Array
    weights: Array


def _columns(batch: Transitions, rows: int) -> list[Array]:
    floats = batch.returns, batch.discounts, batch.weights
    return [checked(batch.actions, (rows,), (np.int64,)), *(checked(column, (rows,)) for column in floats)]


def q_learning_loss(
    values: Array,
    next_values: Array,
    batch: Transitions,
    *,
    chooser: Array | None = None,
    huber: float | None = None,
    munchausen: float | None = None,
    divisor: int = 1,
) -> tuple[Array, Array, Array]:
    """As in agent/losses.py: the loss, its gradient with respect to `values`, and each transition's error."""
    values = checked(values)
    require(values.ndim == 2, "shapes that do not fit")
    rows, count = values.shape
    following = [checked(each, values.shape) for each in (next_values, next_values if chooser is None else chooser)]
    columns = _columns(batch, rows)
    settings, results = (float(huber or 0), float(munchausen or 0)), (new(), new(rows, count), new(rows))
    launch("q_learning_loss", 1, rows, count, *settings, values, *following, *columns, 1 / divisor, *results)
    return results


def quantile_loss(
    quantiles: Array,
    next_quantiles: Array,
    batch: Transitions,
    *,
    fractions: Array,
    chooser: Array,
    values: Array | None = None,
    huber: float | None = None,
    munchausen: float | None = None,
) -> tuple[Array, Array, Array]:
    """The loss, its gradient with respect to `quantiles`, and each transition's error."""
    quantiles, fractions = checked(quantiles), checked(fractions)
    require(quantiles.ndim == 3, "shapes that do not fit")
    rows, count, size = shape = quantiles.shape
    require(fractions.shape in ((1, size), (rows, size)), "shapes that do not fit")
    following, chooser = checked(next_quantiles, shape), checked(chooser, (rows, count))
    values = checked(values, (rows, count)) if munchausen else None
    actions, returns, discounts, weights = _columns(batch, rows)
    targets, results = new(rows, size), (new(), new(*shape), new(rows))
    sources = following, values, chooser, actions, returns, discounts
    launch("quantile_targets", blocks_for(targets), *shape, float(munchausen or 0), *sources, targets)
    predictions = quantiles, fractions, size if len(fractions) > 1 else 0
    launch("quantile_loss", 1, *shape, float(huber or 0), *predictions, actions, targets, weights, *results)
    return results
