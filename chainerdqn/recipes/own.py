"""The user's own objects, which no file stores: a resume must be given them again."""

import dataclasses
import inspect
from typing import Any

import chainer

from chainerdqn._support.errors import InputError
from chainerdqn.agent.own import ExplorerFunction, LossFunction
from chainerdqn.envs.maker import OwnEnv

# Those that no checkpoint can tell from others of their kind.
LEARNING_PARTS = ("loss", "explorer", "optimizer")


@dataclasses.dataclass(frozen=True)
class UserObjects:
    env: OwnEnv | None = None
    model: chainer.Link | None = None
    loss: LossFunction | None = None
    explorer: ExplorerFunction | None = None
    optimizer: chainer.Optimizer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, chainer.GradientMethod | None):
            raise InputError(f"optimizer is {self.optimizer!r:.80}", "pass one such as chainer.optimizers.SGD()")

    def names(self) -> dict[str, str]:
        """What each of the given objects is called, by its argument."""
        given = {argument: value for argument, value in vars(self).items() if value is not None}
        return {argument: _name(value, argument in LEARNING_PARTS) for argument, value in given.items()}


def _name(value: Any, with_arguments: bool) -> str:
    """As in `SGD(lr=0.1)`: the numbers and switches that an instance keeps under the names that its class takes."""
    if hasattr(value, "__name__"):
        return value.__name__
    if not with_arguments or hasattr(value, "get_state"):  # its numbers may move as it learns
        return type(value).__name__
    parameters = inspect.signature(type(value).__init__).parameters
    arguments = [
        f"{name}={setting}"
        for name, parameter in parameters.items()
        if isinstance(setting := getattr(value, name, None), int | float) and setting != parameter.default
    ]
    return type(value).__name__ + (f"({', '.join(arguments)})" if arguments else "")
