"""Which environment is played, and how it is seen."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import option
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.encoding import ChannelAxis
from chainerdqn.envs.names import canonical_id
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.recipes.groups.base import Settings


@dataclass(frozen=True, kw_only=True)
class EnvSettings(Settings):
    # None stands for the user's own environment.
    env: str | None = option("MsPacman", "an Atari game or a Gymnasium id", alias="game", fixed=True)
    env_args: dict[str, Any] | None = option(
        None, "a keyword for gymnasium.make, or for Atari: mode, difficulty, obs_type=ram", fixed=True, formerly=None
    )
    masks: bool = option(True, "keep to the actions that the environment's mask allows", fixed=True, formerly=False)
    channel_axis: ChannelAxis = option(
        "auto", "where images have their channels; narrow: last only if at most 4", fixed=True, formerly="narrow"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.env is not None:
            object.__setattr__(self, "env", canonical_id(self.env))
        elif self.env_args:
            raise InputError("env_args are for an environment that is given by name", "pass them to your own yourself")

    @property
    def processes(self) -> int:
        """How many child processes emulate Atari games."""
        return 0

    def build(self) -> EnvSpec:
        return EnvSpec(id=self.env)

    def spec(self) -> EnvSpec:
        """What `build` gives, with the settings that all recipes share."""
        return dataclasses.replace(
            self.build(), env_args=self.env_args, masks=self.masks, channel_axis=self.channel_axis
        )


@dataclass(frozen=True, kw_only=True)
class AtariSettings(EnvSettings):
    stack: int = option(4, "frames in each observation", low=1, high=64, fixed=True)
    subtract_background: bool = option(
        False,
        "Atari: show only how each screen differs from the game's opening",
        fixed=True,
        atari_only=True,
        formerly=False,
    )
    sticky: float = option(0.0, "Atari: the chance that a frame repeats the last action", high=1, atari_only=True)
    noops: int = option(30, "Atari: the most no-op frames at the start of a game", high=1000, atari_only=True)
    max_steps: int = option(27_000, "Atari: the time limit of a game", low=1, high=10**6, atari_only=True)

    def build(self) -> EnvSpec:
        atari = AtariProtocol(
            subtract_background=self.subtract_background, sticky=self.sticky, noops=self.noops, max_steps=self.max_steps
        )
        return EnvSpec(id=self.env, stack=self.stack, atari=atari)


@dataclass(frozen=True, kw_only=True)
class ParallelAtariSettings(AtariSettings):
    emulator_processes: int = option(
        0, "Atari: child processes that emulate while this one learns", high=256, incidental=True, atari_only=True
    )

    @property
    def processes(self) -> int:
        return self.emulator_processes
