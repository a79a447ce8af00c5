"""The user's own objects, which no file stores: a resume must be given them again."""

import dataclasses

import chainer

from chainerdqn._support.errors import InputError
from chainerdqn.agent.own import ExplorerFunction, LossFunction
from chainerdqn.envs.maker import OwnEnv


@dataclasses.dataclass(frozen=True)
class Own:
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
        return {argument: getattr(value, "__name__", type(value).__name__) for argument, value in given.items()}
