"""Which environment is played, how it is seen, and how many of it."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Settings, option
from chainerdqn._support.system import usable_cores
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.atari.screen import Background
from chainerdqn.envs.encoding import ChannelAxis
from chainerdqn.envs.names import canonical_id
from chainerdqn.envs.spec import EnvSpec


@dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    # None stands for the user's own environment.
    env: str | None = option("MsPacman", "an Atari game or a Gymnasium id", alias="game", fixed=True)
    env_args: dict[str, Any] | None = option(
        None, "a keyword for gymnasium.make, or for Atari: mode, difficulty, obs_type=ram", fixed=True, formerly=None
    )
    masks: bool = option(True, "keep to the actions that the environment's mask allows", fixed=True, formerly=False)
    levels: int = option(
        3, "the values of each dimension of a continuous action", low=2, high=1025, fixed=True, formerly=3
    )
    channel_axis: ChannelAxis = option(
        "auto", "where images have their channels; narrow: last only if at most 4", fixed=True, formerly="narrow"
    )
    goal_input: bool = option(
        False,
        "of a Dict of observation and goal, make the goal the network's second input; on for a GoalWrapper",
        fixed=True,
        formerly=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.env is not None:
            object.__setattr__(self, "env", canonical_id(self.env))
        elif self.env_args:
            raise InputError("env_args are for an environment that is given by name", "pass them to your own yourself")

    def protocol(self) -> AtariProtocol:
        """How Atari games are played, apart from the settings that `spec` takes over."""
        return AtariProtocol()

    def spec(self) -> EnvSpec:
        """A setting that has the name of a field of the spec, or if it is for Atari, of the protocol, is that field."""
        for_atari = {name for name, (_, rule) in self.schema().items() if rule.atari_only}
        changes = {name: getattr(self, name) for name in for_atari & AtariProtocol.schema().keys()}
        fields = {name: getattr(self, name) for name in (vars(self).keys() - for_atari) & EnvSpec.schema().keys()}
        return EnvSpec(id=self.env, atari=dataclasses.replace(self.protocol(), **changes), **fields)


@dataclass(frozen=True, kw_only=True)
class TimeLimitSettings(EnvSettings):
    max_steps: int | None = option(None, "the time limit of an episode; none: the environment's own", low=1)


@dataclass(frozen=True, kw_only=True)
class StackSettings(EnvSettings):
    stack: int = option(4, "frames in each observation", low=1, high=64, alias="agent_history_length", fixed=True)


@dataclass(frozen=True, kw_only=True)
class AtariSettings(StackSettings):
    subtract_background: bool = option(
        False,
        "Atari: show only how each screen differs from the game's background",
        fixed=True,
        atari_only=True,
        formerly=False,
    )
    background: Background = option(
        "opening",
        "Atari: the background is the median of the game's first second, or of random play",
        fixed=True,
        atari_only=True,
        formerly="opening",
    )
    sticky: float = option(0.0, "Atari: the chance that a frame repeats the last action", high=1, atari_only=True)
    noops: int = option(30, "Atari: the most no-op frames at the start of a game", high=1000, atari_only=True)
    max_steps: int = option(27_000, "Atari: the time limit of a game", low=1, high=10**6, atari_only=True)


@dataclass(frozen=True, kw_only=True)
class ParallelSettings(Settings):
    envs: int = option(
        1, "environments, whose actions are chosen in one batch", low=1, high=256, fixed=True, at_most="capacity"
    )
    env_processes: int | None = option(
        0,
        "child processes that step them, which changes no result; none: the spare cores for Atari, else 0",
        high=256,
        incidental=True,
        formerly=0,
        at_most="envs",
        synonym="emulator_processes",
    )

    def processes(self, spec: EnvSpec, busy_cores: int) -> int:
        """`busy_cores` are the learner's."""
        if self.env_processes is not None:
            return self.env_processes
        cores = usable_cores()
        # On two cores, a second emulator takes the time that the learner leaves.
        return min(max(cores - busy_cores, 2), self.envs) if spec.game and cores > 1 else 0

    def for_one_instance(self, is_copied: bool) -> dict[str, Any]:
        """The settings with which no process has more than one environment."""
        is_spread = self.env_processes == self.envs and not is_copied
        return {} if is_spread else {"envs": 1, "env_processes": 0}
