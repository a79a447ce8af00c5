"""A user's own network, loss and explorer: checked, and tried once so that a misfit is named before any training."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import chainer
import numpy as np
from numpy.typing import ArrayLike

from chainerdqn import ops
from chainerdqn._support.errors import InputError, first_line
from chainerdqn._support.seeds import global_seed
from chainerdqn.agent.exploration import Explorer, Values
from chainerdqn.agent.losses import Loss
from chainerdqn.agent.objectives import Computed, Objective, moved
from chainerdqn.envs.signature import Signature
from chainerdqn.networks import Network
from chainerdqn.networks.base import Noise
from chainerdqn.networks.inference import predict, recall, snapshot
from chainerdqn.ops.devices import to_host, working_on
from chainerdqn.ops.dispatch import Tensor
from chainerdqn.replay import Batch

LossFunction = Callable[[chainer.Link, chainer.Link, Batch], tuple[chainer.Variable, Tensor]]
ExplorerFunction = Callable[[np.ndarray, int, np.random.Generator], ArrayLike]


def as_objective(loss: LossFunction) -> Objective:
    """An Objective skips the graph of the loss, unless it has its own way of being called."""
    is_ours = isinstance(loss, Objective) and type(loss).__call__ is Objective.__call__
    return loss if is_ours else OwnLoss(loss)  # type: ignore[return-value]


def as_explorer(explorer: ExplorerFunction) -> Explorer:
    is_ours = isinstance(explorer, Explorer) and type(explorer).__call__ is Explorer.__call__
    return explorer if is_ours else OwnExplorer(explorer)  # type: ignore[return-value]


def require_signature(function: object, name: str, *parameters: str) -> None:
    usage = f"{name}({', '.join(parameters)})"
    if isinstance(function, type):
        raise InputError(f"{name} is the class {function.__name__}", "pass an instance of it")
    if not callable(function):
        raise InputError(f"{name} is {function!r:.60}", f"pass a function {usage}")
    try:
        inspect.signature(function).bind(*parameters)
    except TypeError as error:
        raise InputError(f"{name} has the wrong signature ({error})", f"it is called as {usage}") from None
    except ValueError:
        pass  # some compiled functions do not tell theirs


class OwnLoss(Objective):
    """A function `loss(online, target, batch)` as an Objective."""

    def __init__(self, function: LossFunction) -> None:
        require_signature(function, "loss", "online", "target", "batch")
        self._function = function

    def compute(self, online: Network, target: Network, batch: Batch, rng: Noise) -> Computed:
        batch = batch._replace(
            observations=online.chain_inputs(batch.observations, batch.goals),
            next_observations=online.chain_inputs(batch.next_observations, batch.goals),
        )
        with ops.routed():
            result: object = self._function(online.chain, target.chain, batch)
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise InputError(f"loss returned {_described(result)}", "return a pair: the loss and the errors")
        value, errors = result
        if not isinstance(value, chainer.Variable) or value.size != 1:
            raise InputError(f"loss returned {_described(value)} as the loss", "return a scalar chainer.Variable")
        if value.creator_node is None:
            raise InputError("loss returned a Variable with no graph", "compute it from online(...), not its .array")
        errors = online.xp.asarray(errors.array if isinstance(errors, chainer.Variable) else errors)
        if errors.shape != (len(batch.actions),) or errors.dtype.kind not in "fiu":
            raise InputError(
                f"loss returned errors of shape {errors.shape} and type {errors.dtype}",
                f"return one number for each transition, in shape {(len(batch.actions),)}",
            )
        return value, Loss(value.array.sum(), online.xp.ones_like(value.array), abs(errors))


class OwnExplorer(Explorer):
    """A function `explorer(q_values, step, rng)` as an Explorer."""

    def __init__(self, function: ExplorerFunction) -> None:
        require_signature(function, "explorer", "q_values", "step", "rng")
        self._function = function

    def choose(self, values: Values, shape: tuple[int, ...], step: int, rng: np.random.Generator) -> np.ndarray:
        # A copy, since an explorer may well add its noise in place, and some loops read the values again.
        actions = np.asarray(self._function(values().copy(), step, rng))
        if actions.shape != shape[:1] or actions.dtype.kind not in "iu":
            raise InputError(
                f"explorer returned actions of shape {actions.shape} and type {actions.dtype}",
                f"return one integer for each row of q_values, in shape {shape[:1]}",
            )
        if not 0 <= actions.min() <= actions.max() < shape[1]:
            raise InputError(f"explorer returned the actions {actions}", f"keep them from 0 to {shape[1] - 1}")
        return actions


def _described(value: object) -> str:
    return f"a {type(value).__name__}" + (f" of shape {value.shape}" if hasattr(value, "shape") else "")


def try_network(network: Network, signature: Signature, env_name: str) -> None:
    """This also gives lazy layers their weights."""
    remedy = "choose the environment that it was made for with --env"
    expected, given = network.observation_shape, signature.observation_shape
    if expected not in (None, given):
        raise InputError(f"the model takes observations of shape {expected}, but {env_name} gives {given}", remedy)
    batch = _batch_of(signature, 1)
    with _blaming("the model", f"a float32 batch of shape {(1, *given)}"), working_on(network.device):
        if network.state_size:
            _require_previous(network, signature.previous_size, env_name)
            blanks = (np.zeros((1, size), np.float32) for size in (signature.previous_size, network.state_size))
            attempt: Callable[[], Any] = functools.partial(recall, network, batch.observations, batch.goals, *blanks)
        else:
            attempt = functools.partial(predict, network, batch.observations, batch.goals)
        shape = (attempt()[0] if network.state_size else attempt()).shape
        if network.layout is None:
            _require_no_hidden_state(network, attempt)
    if len(shape) != 2 or shape[0] != 1:
        raise InputError(f"the model gives shape {shape} for a batch of one", "make it give [batch, actions]")
    if shape[1] != signature.actions:
        remedy = remedy if network.layout else f"give it {signature.actions} outputs, or choose another environment"
        cause = f"the model is for a game with {shape[1]} actions, but {env_name} has {signature.actions}"
        if signature.action_encoding:
            cause = f"the model gives {shape[1]} Q-values, but the actions of {env_name} need {signature.actions}"
        raise InputError(cause, remedy)


def _require_previous(network: Network, size: int, env_name: str) -> None:
    if getattr(network.layout, "previous", size) != size:
        raise InputError(f"the model has other actions than {env_name}", "choose the environment that it was made for")


def _require_no_hidden_state(network: Network, attempt: Callable[[], object]) -> None:
    """A link that keeps a state of its own would mix up environments, batches and episodes."""

    def held() -> dict[str, bytes]:
        with global_seed(0):
            attempt()
        found = {
            f"{path}/{name}": each for path, link in network.chain.namedlinks() for name, each in vars(link).items()
        }
        arrays = {name: getattr(each, "array", each) for name, each in found.items()}
        are_rows = {name: each for name, each in arrays.items() if getattr(each, "ndim", 0) > 1 and len(each) == 1}
        return {name: to_host(each).tobytes() for name, each in are_rows.items()}

    if changed := dict(held().items() - held().items()):
        cause = f"the model keeps a state between calls, in {min(changed).lstrip('/')}"
        remedy = "give it a state_size, and let forward(x, previous, state) return the Q-values and the next state"
        raise InputError(cause, f"{remedy}; L.StatelessGRU and L.StatelessLSTM suit that")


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
    heads, ones = signature.heads, np.ones(size, np.float32)
    actions = (np.arange(size)[:, None] % heads.sizes).reshape(size, *heads.shape)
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
        if isinstance(error, AttributeError) and error.name == "forward":
            name = type(error.obj).__name__
            raise InputError(f"{name} has no forward", f"name its method for Q-values: {name}.forward = ...") from None
        raise InputError(cause, "make it take that") from error
