"""Trying a network, a loss or an explorer once, so that a misfit is named before any training."""

import contextlib
from collections.abc import Iterator

import numpy as np

from chainerdqn._support.errors import InputError, first_line
from chainerdqn.agent.exploration import Explorer
from chainerdqn.agent.learner import moved
from chainerdqn.agent.objectives import Objective
from chainerdqn.envs.signature import Signature
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict, snapshot
from chainerdqn.ops.devices import working_on
from chainerdqn.replay import Batch


def try_network(network: Network, signature: Signature, env_name: str) -> None:
    """This also gives lazy layers their weights."""
    remedy = "choose the environment that it was made for with --env"
    expected, given = network.observation_shape, signature.observation_shape
    if expected not in (None, given):
        raise InputError(f"the model takes observations of shape {expected}, but {env_name} gives {given}", remedy)
    batch = _batch_of(signature, 1)
    with _blaming("the model", f"a float32 batch of shape {(1, *given)}"), working_on(network.device):
        shape = predict(network, batch.observations, batch.goals).shape
    if len(shape) != 2 or shape[0] != 1:
        raise InputError(f"the model gives shape {shape} for a batch of one", "make it give [batch, actions]")
    if shape[1] != signature.actions:
        remedy = remedy if network.layout else f"give it {signature.actions} outputs, or choose another environment"
        raise InputError(
            f"the model is for a game with {shape[1]} actions, but {env_name} has {signature.actions}", remedy
        )


def try_objective(objective: Objective, network: Network, signature: Signature, batch_size: int) -> None:
    """On copies of the network, whose statistics and gradients stay as they are."""
    online, target = snapshot(network), snapshot(network)
    batch = moved(_batch_of(signature, batch_size), network.xp)
    with _blaming("loss", f"a trial batch of {batch_size} transitions"), np.errstate(all="ignore"):
        output, loss = objective.compute(online, target, batch, np.random.default_rng(0))
        output.grad = loss.gradient
        output.backward()
    if all(parameter.grad is None for parameter in online.params()):
        raise InputError("loss gives the online network no gradient", "compute it from online(batch.observations)")


def try_explorer(explorer: Explorer, rows: int, actions: int) -> None:
    values = np.zeros((rows, actions), np.float32)
    with _blaming("explorer", f"Q-values of shape {values.shape}"):
        explorer.choose(lambda: values, values.shape, 0, np.random.default_rng(0))


def _batch_of(signature: Signature, size: int) -> Batch:
    """Noise in the signature's shapes, since a chain may well divide by the spread of its input."""
    highest, rng = 256 if signature.dtype == np.uint8 else 1, np.random.default_rng(0)
    observations = (highest * rng.random((size, *signature.observation_shape), np.float32)).astype(signature.dtype)
    goals = np.eye(1, signature.goal_size, dtype=np.float32).repeat(size, axis=0) if signature.goal_size else None
    actions, ones = np.arange(size) % signature.actions, np.ones(size, np.float32)
    extras = {name: np.ones((size, *shape), kind) for name, (shape, kind) in signature.extras.items()}
    return Batch(np.arange(size), observations, actions, ones, ones / 2, observations, ones, goals, extras=extras)


@contextlib.contextmanager
def _blaming(culprit: str, given: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        cause = f"{culprit} fails on {given} ({type(error).__name__}: {first_line(error)})"
        if isinstance(getattr(error, "obj", None), Batch):
            raise InputError(cause, f"a batch has {', '.join(Batch._fields)} and extras") from error
        raise InputError(cause, "make it take that") from error
