"""A user's own loss and explorer: plain functions, whose signatures and results are checked here."""

import inspect
from collections.abc import Callable

import chainer
import numpy as np
from numpy.typing import ArrayLike

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn.agent.exploration import Explorer, Values
from chainerdqn.agent.losses import Loss
from chainerdqn.agent.objectives import Objective
from chainerdqn.networks import Network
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

    def compute(
        self, online: Network, target: Network, batch: Batch, rng: np.random.Generator | None
    ) -> tuple[chainer.Variable, Loss]:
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
