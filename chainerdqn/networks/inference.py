"""Using a network without training it: Q-values for acting, and copies."""

import contextlib
import copy
from collections.abc import Iterator
from typing import TypeVar

import chainer
import numpy as np

from chainerdqn.networks.adapter import as_network
from chainerdqn.ops.devices import to_host

Model = TypeVar("Model", bound=chainer.Link)


@contextlib.contextmanager
def inference() -> Iterator[None]:
    """No graph, and BatchNorm on its stored statistics. `chainer.config` is per thread, so each call sets it."""
    config = chainer.config
    before = config.train, config.enable_backprop
    config.train = config.enable_backprop = False
    try:
        yield
    finally:
        config.train, config.enable_backprop = before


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
    left_out = [part for each in model.params() for part in (each.update_rule, each.grad, each.grad_var)]
    return copy.deepcopy(model, {id(part): None for part in left_out if part is not None})
