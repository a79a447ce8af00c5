"""A recipe is groups of settings, and the wiring of the parts that they build."""

import abc
import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked, Rule, Settings, convert, require_known
from chainerdqn.agent.cuda.start import LearnerParts
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective
from chainerdqn.agent.policy import Actor
from chainerdqn.envs.batch import EnvBatch
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.base import Loop
from chainerdqn.loops.replay import ReplayLoop, ReplayUpdates, TimingSettings
from chainerdqn.networks.base import state_size_of
from chainerdqn.networks.units import ValueUnits
from chainerdqn.recipes.builder import Builder, UserObjects
from chainerdqn.recipes.groups.environment import EnvSettings, ParallelSettings
from chainerdqn.recipes.groups.learning import ExplorationSettings, LossSettings, OptimizerSettings
from chainerdqn.recipes.groups.network import NetworkSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, ReturnSettings
from chainerdqn.recipes.groups.run import LENGTHS, EvaluationSettings, RunSettings
from chainerdqn.replay import ReplayBuffer

# The group that each of the user's own objects takes the place of.
_REPLACED_BY = dict(network="model", loss="loss", optimizer="optimizer", exploration="explorer", parallel="VectorEnv")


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
    # Whether the defaults follow the run's length, and give way to the settings that bound them.
    adapts: ClassVar[bool] = False
    # Whether the updates keep the network's value units up to date. If not, initial weights keep only their scale.
    follows_units: ClassVar[bool] = False
    # Whether it learns actions that have a head for each dimension.
    takes_heads: ClassVar[bool] = False

    def __init__(self, chosen: Mapping[str, Any] | None = None, /, **settings: Any) -> None:
        """`chosen` are defaults for one task, which take the place of the recipe's."""
        rules = self.rules()
        for name, rule in rules.items():
            if rule.synonym in settings:
                settings[name] = settings.pop(rule.synonym)
        require_known(settings, rules)
        self._apply({name: value for name, value in (chosen or {}).items() if name in rules})
        self._apply(self._adapted(settings) | settings if self.adapts else settings)
        values = self.settings
        for name, rule in rules.items():
            if rule.at_most in values and (values[name] or 0) > values[rule.at_most]:
                cause = f"{name} ({values[name]:,}) is more than {rule.at_most} ({values[rule.at_most]:,})"
                raise InputError(cause, "lower the first or raise the second")
        self.check()

    def _apply(self, changes: Mapping[str, Any]) -> None:
        for name, group in self.groups().items():
            theirs = {key: changes[key] for key in group.schema() if key in changes}
            setattr(self, name, getattr(self, name).updated(theirs))

    def _adapted(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The defaults that the `given` settings change, as each option's rule declares."""
        usual, rules, changes = type(self).run.steps, self.rules(), {}
        steps = self.run.updated({name: given[name] for name in LENGTHS if name in given}).steps or self.run.steps
        assert usual and steps
        values = self.settings
        for name in rules.keys() & given.keys() & {rule.at_most for rule in rules.values()}:
            values[name] = convert(name, given[name], type(values[name]), rules[name])
        for name, rule in rules.items():
            if name in given or not values[name]:
                continue
            if rule.scales_down_to:
                changes[name] = int(values[name] * max(steps, rule.scales_down_to * usual) // usual)
            elif rule.most_of_run:
                changes[name] = min(values[name], int(rule.most_of_run * steps))
            elif rule.at_most in values:
                changes[name] = values[name] = min(values[name], values[rule.at_most])
        return changes

    @classmethod
    def stretched(cls, stored: Mapping[str, Any], steps: Any) -> dict[str, Any]:
        """Those of a run's `stored` settings that follow its length, for a new length. The user's own numbers stay."""
        # A run of so many episodes has its schedules laid out for some number of steps all the same.
        planned = stored.get("steps")
        if not planned and stored.get("episodes"):
            planned = stored.get("beta_steps") or stored.get("decay_steps") or None
        before, after = (convert("steps", each, int | None, Rule(low=1)) for each in (planned, steps))
        if not (cls.adapts and before and after) or before == after:
            return {}
        usual, old, new = (cls(steps=each).settings for each in (None, before, after))
        changes = {}
        for name, rule in cls.rules().items():
            if not (rule.scales_down_to or rule.most_of_run) or type(value := stored.get(name)) is not int:
                continue
            if value == old[name]:
                changes[name] = new[name]
            elif usual[name] == usual["steps"] and value >= before:  # it was to last the whole run
                changes[name] = after if value == before else max(value, after)
        return changes

    @abc.abstractmethod
    def build(self, builder: Builder) -> Loop: ...

    def check(self) -> None:  # noqa: B027
        """Refuse settings of different groups that contradict each other."""

    def signature(self, plain: Signature, own: UserObjects) -> Signature:
        """The environment's signature, with any memory that the recipe adds. It refuses what it cannot learn."""
        if state_size_of(own.model):
            raise InputError("this recipe cannot train a model that remembers", "leave the recipe out, or use general")
        if plain.has_players:
            raise InputError("this recipe cannot learn a game of two players", "leave the recipe out, or use general")
        if plain.heads.shape and not self.takes_heads:
            cause = f"this recipe needs one choice among few actions, not {plain.describe_actions()}"
            raise InputError(cause, "leave the recipe out, or use general")
        return plain

    def spec(self) -> EnvSpec:
        return dataclasses.replace(self.environment.spec(), epsilon=self.evaluation.eval_epsilon)

    @property
    def renders(self) -> bool:
        """Whether training asks the environments for pictures."""
        return False

    def for_one_instance(self, is_copied: bool) -> dict[str, Any]:
        """The settings with which no process has several environments, nor a copy of one that `is_copied`."""
        return {}

    def learner(self, builder: Builder, signature: Signature, batch_size: int, index: int = 0) -> Learner:
        """A new learner. `index` tells apart the generators of several learners in one run."""
        network, optimizer = builder.network(self.network, signature, index), self.optimizer.build(batch_size)
        if not self.follows_units and network.value_units != (linear := ValueUnits(scale=network.value_units.scale)):
            network.value_units = linear
        return builder.learner(LearnerParts(network, optimizer, self.objective(), signature, batch_size), index)

    def objective(self) -> Objective:
        return self.loss.build()

    @classmethod
    def groups(cls) -> dict[str, Settings]:
        """The groups by name, with the recipe's defaults, in the order in which the recipe gives them."""
        names = [name for base in cls.__mro__ for name, value in vars(base).items() if isinstance(value, Settings)]
        return {name: getattr(cls, name) for name in names}

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        return {name: rule for group in cls.groups().values() for name, (_, rule) in group.schema().items()}

    @property
    def settings(self) -> dict[str, Any]:
        return {name: value for group in self.groups() for name, value in vars(getattr(self, group)).items()}

    def without_effect(self, given: Mapping[str, Any], own: Iterable[str]) -> dict[str, str]:
        """Those of the `given` settings that will do nothing beside the user's `own` objects, each with the reason."""
        unused = [] if self.spec().game else [name for name, rule in self.rules().items() if rule.atari_only]
        reasons = dict.fromkeys(unused, "it is for Atari games that are given by name")
        for group, argument in _REPLACED_BY.items():
            if argument in own and group in self.groups():
                reasons |= dict.fromkeys(getattr(self, group).schema(), f"your own {argument} is used")
        return {name: reasons[name] for name in given if name in reasons}


class DqnRecipe(Recipe):
    """The wiring of the recipes that act and learn from a replay by turns."""

    takes_heads = True
    exploration: ExplorationSettings
    returns: ReturnSettings
    replay: ReplaySettings
    parallel: ParallelSettings
    timing: TimingSettings

    def for_one_instance(self, is_copied: bool) -> dict[str, Any]:
        return self.parallel.for_one_instance(is_copied)

    def build(self, builder: Builder) -> Loop:
        # The learner comes first, since its device decides how many cores are spare.
        learner = self.learner(builder, builder.signature, self.replay.batch_size)
        return self.replay_loop(builder, learner, builder.parallel_envs(self.parallel), builder.signature)

    def replay_loop(
        self, builder: Builder, learner: Learner, envs: EnvBatch, signature: Signature, index: int = 0
    ) -> ReplayLoop:
        policy = builder.policy(learner, self.exploration.build(self.timing.warmup), signature, envs.count, index)
        buffer = self.buffer(signature, envs.count, builder.generator("replay", index))
        actor = Actor(envs, policy, self.returns.shaping())
        return ReplayLoop(actor, learner, buffer, self.updates(builder, signature), self.timing)

    def buffer(self, signature: Signature, envs: int, rng: np.random.Generator) -> ReplayBuffer:
        return self.replay.build(signature, self.returns.gamma, envs, rng)

    def updates(self, builder: Builder, signature: Signature) -> ReplayUpdates:
        return ReplayUpdates(self.replay.batch_size, self.replay.betas(), builder.learning_rate(self.optimizer))
