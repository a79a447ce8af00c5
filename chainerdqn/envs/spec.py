"""A description of an environment, and of how a model sees it, that fits in a model file."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium

from chainerdqn._support.schema import LARGEST, Checked, as_given, option
from chainerdqn.envs.atari.game import Atari, AtariArguments, AtariProtocol
from chainerdqn.envs.atari.montezuma import first_room_goals
from chainerdqn.envs.encoding import ChannelAxis, in_words
from chainerdqn.envs.grid import corner_goals
from chainerdqn.envs.names import atari_game, canonical_id, names_ram
from chainerdqn.envs.signature import Reader

GoalSet = Literal["montezuma", "corners"]

# The environment that each set of goals belongs to, and its wrapper.
GOAL_SETS = {"montezuma": ("MontezumaRevenge", first_room_goals), "corners": ("chainerdqn/Room-v0", corner_goals)}
# Fields that version 1 of the model file lacks. Their defaults are what it meant, and are left out of files.
_LATER_FIELDS = ("env_args", "masks", "channel_axis", "encoding", "first_action")
# Old Gym's Breakout had two more actions than ALE's has today.
_OLD_BREAKOUT = ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]
_AS_GIVEN = "the environment's own array: uint8 for uint8 images, else float32"


@dataclass(frozen=True, kw_only=True)
class EnvSpec(Checked):
    # None: the file does not say, or the environment was the caller's own object.
    id: str | None = None
    stack: int = option(1, low=1, high=64)
    # Applies if `id` is an Atari game.
    atari: AtariProtocol = AtariProtocol()
    # In place of the registered limit, or of the protocol's.
    max_steps: int | None = option(None, low=1)
    goals: GoalSet | None = None
    goal_count: int | None = option(None, low=1)
    # The share of random actions in evaluation.
    epsilon: float = option(0.0, high=1)
    # Keywords for `gymnasium.make`, or for an Atari game.
    env_args: dict[str, Any] | None = None
    masks: bool = True
    channel_axis: ChannelAxis = "narrow"
    # `Encoding.as_json` from training, unless the observations were taken as they came. Only for others to read.
    encoding: dict[str, Any] | None = None
    # The environment's action that the network's first output stands for. Only for others to read.
    first_action: int = option(0, low=-LARGEST)

    @property
    def game(self) -> str | None:
        return atari_game(self.id) if self.id else None

    @property
    def arguments(self) -> dict[str, Any]:
        """`env_args` as the user gave them."""
        return {key: as_given(value) for key, value in (self.env_args or {}).items()}

    @property
    def atari_arguments(self) -> AtariArguments:
        return AtariArguments.of(({"obs_type": "ram"} if names_ram(self.id or "") else {}) | self.arguments)

    @property
    def shows_ram(self) -> bool:
        return self.game is not None and self.atari_arguments.obs_type == "ram"

    @property
    def subtracts_background(self) -> bool:
        return self.game is not None and self.atari.subtract_background and not self.shows_ram

    @property
    def game_protocol(self) -> AtariProtocol:
        """`atari` as it takes effect."""
        limit = self.max_steps or self.atari.max_steps
        return dataclasses.replace(self.atari, max_steps=limit, subtract_background=self.subtracts_background)

    @property
    def fits_version_1(self) -> bool:
        return not self.to_mapping().keys() & _LATER_FIELDS

    def to_mapping(self) -> dict[str, Any]:
        unused = [name for name in _LATER_FIELDS if getattr(self, name) == getattr(EnvSpec, name)]
        return {name: value for name, value in super().to_mapping().items() if name not in unused}

    def make_game(self) -> Atari:
        assert self.game
        return Atari(self.game, self.game_protocol, self.atari_arguments)

    def reader(self, env: gymnasium.Env) -> Reader:
        return Reader(env, self.channel_axis, self.masks)

    def as_read_by(self, reader: Reader) -> "EnvSpec":
        """What a model that learns through `reader` has to remember."""
        if reader.encoding.is_plain:
            seen = dataclasses.replace(self, channel_axis=EnvSpec.channel_axis, encoding=None)
        else:
            seen = dataclasses.replace(self, encoding=reader.encoding.as_json())
        masks = self.masks or not reader.is_offered_masks
        return dataclasses.replace(seen, masks=masks, first_action=reader.first_action)

    def for_env(self, env: object) -> "EnvSpec":
        """The same preprocessing on the environment of this name, or on the user's own."""
        name = canonical_id(env) if isinstance(env, str) else None
        # A model that learnt outside our Atari games saw its background, whatever the recipe's setting was.
        atari = dataclasses.replace(self.atari, subtract_background=self.subtracts_background)
        is_same = name == self.id or (self.game is not None and self.game == atari_game(name or ""))
        return dataclasses.replace(self, id=name, atari=atari, env_args=self.env_args if is_same else None)

    def with_args(self, env_args: dict[str, Any] | None) -> "EnvSpec":
        return dataclasses.replace(self, env_args=(self.env_args or {}) | env_args) if env_args else self

    def for_actions(self, count: int | None) -> "EnvSpec":
        """With the actions that a model from elsewhere must have had, if their number tells."""
        if self.game == "breakout" and count == len(_OLD_BREAKOUT) and not self.env_args:
            return self.with_args({"actions": _OLD_BREAKOUT})
        return self

    def describe(self) -> str:
        parts = [self.id or "an environment that the file does not name"]
        for key, stored in (self.env_args or {}).items():
            parts.append(f"{key}={json.dumps(stored) if as_given(stored) == stored else as_given(stored)}")
        parts.append(f"epsilon {self.epsilon:g}")
        if self.game:
            parts.append(self.game_protocol.describe())
        if self.goals:
            parts.append(f"intrinsic reward for the goals {self.goals!r}")
        return ", ".join(parts if self.masks else [*parts, "action masks ignored"])

    def describe_observations(self) -> str:
        """How a network's input is made from what the environment gives."""
        if self.shows_ram:
            frame = "the console's 128 bytes of RAM as float32, divided by 255"
        elif self.game:
            frame = self.atari.describe_screen()
        else:
            frame = in_words(self.encoding) if self.encoding else _AS_GIVEN
        return frame if self.stack == 1 else f"the last {self.stack} frames, oldest first, each {frame}"

    def observations_as_json(self) -> dict[str, Any]:
        """The same for a program. docs/environments.md explains the fields."""
        atari = self.game_protocol.to_mapping() | self.atari_arguments.to_mapping() if self.game else None
        return {"stack": self.stack, "encoding": self.encoding, "atari": atari}
