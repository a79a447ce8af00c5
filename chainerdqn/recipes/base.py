"""A recipe is groups of settings, and the wiring of the parts that they build."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, Rule, require_known
from chainerdqn.agent.learner import Learner
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Loop
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.base import Settings
from chainerdqn.recipes.groups.environment import EnvSettings
from chainerdqn.recipes.groups.loss import LossSettings
from chainerdqn.recipes.groups.network import NetworkSettings
from chainerdqn.recipes.groups.optimizer import OptimizerSettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings

# The group that each of the user's own objects takes the place of.
_REPLACED_BY = {"network": "model", "loss": "loss", "optimizer": "optimizer", "exploration": "explorer"}


class OriginalFlags(Checked, abc.ABC):
    """Flags of the program that a recipe ports which are no settings. Only the command line takes them."""

    @abc.abstractmethod
    def carry_out(self, train: Callable[..., str], arguments: dict[str, Any]) -> str:
        """Do what the flags ask, given the command's other `arguments`, and return the text to show."""


class Recipe(abc.ABC):
    """A subclass sets each group, with its defaults, as a class attribute. An instance has the user's changes.

    Outside, the groups do not show: `Quick(capacity=1000)`, `--capacity 1000` and config.json are all flat.
    """

    run: RunSettings
    evaluation: EvaluationSettings
    environment: EnvSettings
    network: NetworkSettings
    loss: LossSettings
    optimizer: OptimizerSettings
    # If set, the command line also takes each setting under its `alias`.
    original_flags: ClassVar[type[OriginalFlags] | None] = None
    # Settings of earlier releases that could only be none, and why. Their flags and files still work.
    retired: ClassVar[Mapping[str, str]] = {}

    def __init__(self, /, **settings: Any) -> None:
        for name, reason in self.retired.items():
            if str(settings.pop(name, None)).lower() != "none":
                raise InputError(reason, f"leave {name} out")
        require_known(settings, self.rules())
        for name, group in self.groups().items():
            setattr(self, name, group.updated({key: settings[key] for key in group.schema() if key in settings}))
        self.check()

    @abc.abstractmethod
    def build(self, builder: Builder) -> Loop: ...

    def check(self) -> None:  # noqa: B027
        """Refuse settings of different groups that contradict each other."""

    def spec(self) -> EnvSpec:
        return dataclasses.replace(self.environment.spec(), epsilon=self.evaluation.eval_epsilon)

    def learner(self, builder: Builder, stream: Stream, batch_size: int, index: int = 0) -> Learner:
        """`index` tells apart the generators of several learners in one run."""
        network = builder.network(self.network, stream, index)
        return builder.learner(network, self.optimizer.build(batch_size), self.loss.build(), stream, batch_size, index)

    @classmethod
    def groups(cls) -> dict[str, Settings]:
        """With the recipe's defaults, in the order in which the recipe gives them."""
        names = [name for base in cls.__mro__ for name, value in vars(base).items() if isinstance(value, Settings)]
        return {name: getattr(cls, name) for name in names}

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        return {name: rule for group in cls.groups().values() for name, (_, rule) in group.schema().items()}

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for group in self.groups() for name, value in vars(getattr(self, group)).items()}

    def without_effect(self, names: Iterable[str], own: Iterable[str]) -> dict[str, str]:
        """Those of the settings `names` that will do nothing beside the user's `own` objects, each with the reason."""
        reasons = {name: "it is for Atari games that are given by name" for name in self._atari_settings_unused()}
        for group, argument in _REPLACED_BY.items():
            if argument in own and group in self.groups():
                reasons |= dict.fromkeys(getattr(self, group).schema(), f"your own {argument} is used")
        return {name: reasons[name] for name in names if name in reasons}

    def _atari_settings_unused(self) -> list[str]:
        return [] if self.spec().game else [name for name, rule in self.rules().items() if rule.atari_only]
