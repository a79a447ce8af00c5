"""Calling and copying any Q-network, ours or a user's."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn.networks import AgentPerGoal, ConvNet, QNetwork
from chainerdqn.ops.devices import to_host


def q_values(model: Any, observations: Any, goals: Any, noise: np.random.Generator | None = None) -> chainer.Variable:
    if isinstance(model, QNetwork):
        return model.forward(observations, goals, noise=noise)
    if isinstance(model, ConvNet):
        return model.forward(observations)
    if not (isinstance(model, AgentPerGoal) and isinstance(model[0], QNetwork)):
        # Stock links do not take uint8.
        observations = observations.astype(np.float32, copy=False)
    with ops.routed():
        return model(observations) if goals is None else model(observations, goals)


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
    model: Any, observations: np.ndarray, goals: np.ndarray | None, noise: np.random.Generator | None = None
) -> np.ndarray:
    """Q-values from host arrays to a host array."""
    xp = model.xp
    with inference():
        q = q_values(model, xp.asarray(observations), None if goals is None else xp.asarray(goals), noise)
    return to_host(q.array)


def snapshot(model: Any) -> Any:
    """`copy.deepcopy`, less the gradients and optimizer state that hang on the parameters."""
    left_out = [part for each in model.params() for part in (each.update_rule, each.grad, each.grad_var)]
    return copy.deepcopy(model, {id(part): None for part in left_out if part is not None})
