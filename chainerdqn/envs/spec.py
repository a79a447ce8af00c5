"""A description of an environment that fits in a model file, and making the environment from it."""

import copy
import dataclasses
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium
from gymnasium import spaces

from chainerdqn._support.errors import InputError, first_line
from chainerdqn._support.schema import Checked, option
from chainerdqn.envs.atari import Atari, AtariProtocol
from chainerdqn.envs.frames import split_goal
from chainerdqn.envs.names import atari_game, canonical_id
from chainerdqn.envs.tasks.grid import corner_goals
from chainerdqn.envs.tasks.montezuma import first_room_goals

OwnEnv = gymnasium.Env | Callable[[], gymnasium.Env]
GoalSet = Literal["montezuma", "corners"]

# The environment that each set of goals belongs to, and its wrapper.
GOAL_SETS = {"montezuma": ("MontezumaRevenge", first_room_goals), "corners": ("chainerdqn/Room-v0", corner_goals)}


@dataclass(frozen=True, kw_only=True)
class EnvSpec(Checked):
    # None: the file does not say, or the environment was the caller's own object.
    id: str | None = None
    stack: int = option(1, low=1, high=64)
    # Applies if `id` is an Atari game.
    atari: AtariProtocol = AtariProtocol()
    # Applies to other environments, in place of their registered limit.
    max_steps: int | None = option(None, low=1)
    goals: GoalSet | None = None
    goal_count: int | None = option(None, low=1)
    # The share of random actions in evaluation.
    epsilon: float = option(0.0, high=1)

    @property
    def game(self) -> str | None:
        return atari_game(self.id) if self.id else None

    @property
    def subtracts_background(self) -> bool:
        return self.game is not None and self.atari.subtract_background

    def for_env(self, env: str | OwnEnv) -> "EnvSpec":
        # A model that learnt outside our Atari games saw its background, whatever the recipe's setting was.
        atari = dataclasses.replace(self.atari, subtract_background=self.subtracts_background)
        return dataclasses.replace(self, id=canonical_id(env) if isinstance(env, str) else None, atari=atari)

    def describe(self) -> str:
        parts = [self.id or "an environment that the file does not name", f"epsilon {self.epsilon:g}"]
        if self.game:
            parts.append(self.atari.describe())
        if self.goals:
            parts.append(f"intrinsic reward for the goals {self.goals!r}")
        return ", ".join(parts)


def make_env(spec: EnvSpec, render: bool = False) -> gymnasium.Env:
    assert spec.id is not None
    name = canonical_id(spec.id)
    env = Atari(spec.game, spec.atari) if spec.game else _make_registered(name, spec.max_steps, render)
    if spec.goals is None:
        return env
    home, wrap = GOAL_SETS[spec.goals]
    if name != home:
        raise InputError(f"the goals {spec.goals!r} belong to {home}, not {name}", f"use --env {home}")
    return wrap(env, spec.goal_count)


def _make_registered(name: str, max_steps: int | None, render: bool) -> gymnasium.Env:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            extra = {"render_mode": "rgb_array"} if render else {}
            return gymnasium.make(name, max_steps, disable_env_checker=True, **extra)
    except Exception as error:
        remedy = "install it or put its folder on PYTHONPATH" if isinstance(error, ModuleNotFoundError) else "mend that"
        raise InputError(f"cannot make {name}: {first_line(error)}", f"{remedy}, or choose another --env") from error


class EnvMaker:
    """Makes as many separate environments as are asked for, from a spec or from the caller's own."""

    def __init__(self, spec: EnvSpec, own: OwnEnv | None = None) -> None:
        self.spec, self._own = spec, own
        self._lent = False
        # What to call the caller's own, once one has been made.
        self.own_name: str | None = None
        self._made: list[gymnasium.Env] = []

    def __call__(self, render: bool = False) -> gymnasium.Env:
        env = make_env(self.spec, render) if self._own is None else self._make_own()
        check_spaces(env, self.spec.id or "the environment")
        if self._own is not None:
            self.own_name = _name_of(env)
            if self.spec.max_steps:
                return gymnasium.wrappers.TimeLimit(env, self.spec.max_steps)
        return env

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts afresh."""
        return EnvMaker, (self.spec, self._own)

    def _make_own(self) -> gymnasium.Env:
        if not isinstance(self._own, gymnasium.Env):
            env = self._own() if callable(self._own) else self._own
            if not isinstance(env, gymnasium.Env):
                raise InputError(f"env must be an id, a gymnasium.Env or a function that makes one, not {env!r:.80}")
            if any(env.unwrapped is earlier for earlier in self._made):
                raise InputError("your function gave the same environment twice", "let it make a new one at each call")
            self._made.append(env.unwrapped)
            return env
        if not self._lent:
            self._lent = True
            return _Borrowed(self._own)
        try:
            return copy.deepcopy(self._own)
        except Exception as error:
            raise InputError(
                f"a second environment is needed and yours cannot be copied ({first_line(error)})",
                "pass a function that makes one",
            ) from error


def _name_of(env: gymnasium.Env) -> str:
    registration = env.unwrapped.spec
    return registration.id if registration else type(env.unwrapped).__name__


class _Borrowed(gymnasium.Wrapper):
    def close(self) -> None:
        """The caller's environment stays open."""


def check_spaces(env: gymnasium.Env, name: str) -> None:
    if not isinstance(env.action_space, spaces.Discrete):
        kind = "continuous" if isinstance(env.action_space, spaces.Box) else type(env.action_space).__name__
        raise InputError(f"{name} has {kind} actions", "Q-learning needs Discrete ones, as CartPole-v1 has")
    space, _ = split_goal(env.observation_space)
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or not space.shape:
        raise InputError(
            f"{name} has {type(space).__name__} observations, not vectors or pixels",
            "wrap it in gymnasium.wrappers.FlattenObservation and pass it to chainerdqn.train",
        )
