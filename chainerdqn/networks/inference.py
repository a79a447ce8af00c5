"""Using a network without training it: Q-values for acting, and copies."""

import copy
from typing import TypeVar

import chainer
import numpy as np

from chainerdqn.networks.adapter import as_network
from chainerdqn.ops.devices import to_host

Model = TypeVar("Model", bound=chainer.Link)


class inference:
    """In this block there is no graph, and BatchNorm uses its stored statistics. It holds for one thread."""

    def __enter__(self) -> None:
        config = chainer.config
        self._before = config.train, config.enable_backprop
        config.train = config.enable_backprop = False

    def __exit__(self, *exception: object) -> None:
        chainer.config.train, chainer.config.enable_backprop = self._before


def predict(
    model: chainer.Link,
    observations: np.ndarray,
    goals: np.ndarray | None = None,
    noise: np.random.Generator | None = None,
) -> np.ndarray:
    """Q-values from host arrays to a host array."""
    xp = model.xp
    with inference():
        q = as_network(model).q_values(xp.asarray(observations), None if goals is None else xp.asarray(goals), noise)
    return to_host(q.array)


def snapshot(model: Model) -> Model:
    """`copy.deepcopy`, less the gradients and optimizer state that hang on the parameters."""
    left_out = [part for each in model.params(False) for part in (each.update_rule, each.grad, each.grad_var)]
    return copy.deepcopy(model, {id(part): None for part in left_out if part is not None})
