"""Making environments, from a spec or from what the user passed."""

import copy
import re
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from chainerdqn._support.errors import InputError, first_line
from chainerdqn.envs.names import canonical_id
from chainerdqn.envs.old_style import is_old_style, modernised
from chainerdqn.envs.packages import with_known_fixes
from chainerdqn.envs.signature import check_spaces
from chainerdqn.envs.spec import GOAL_SETS, EnvSpec
from chainerdqn.envs.vector import FirstLane, Lanes

OwnEnv = gymnasium.Env | VectorEnv | Callable[[], gymnasium.Env | VectorEnv]


def make_env(spec: EnvSpec, render: bool = False) -> gymnasium.Env:
    assert spec.id is not None
    name = canonical_id(spec.id)
    env = spec.make_game() if spec.game else _make_registered(name, spec, render)
    if spec.goals is None:
        return env
    home, wrap = GOAL_SETS[spec.goals]
    if name != home:
        raise InputError(f"the goals {spec.goals!r} belong to {home}, not {name}", f"use --env {home}")
    return wrap(env, spec.goal_count)


def _make_registered(name: str, spec: EnvSpec, render: bool) -> gymnasium.Env:
    if spec.max_steps and spec.arguments.get("max_episode_steps", spec.max_steps) != spec.max_steps:
        raise InputError("max_steps and the argument max_episode_steps give two time limits", "leave one out")
    arguments: dict[str, Any] = {"max_episode_steps": spec.max_steps, "disable_env_checker": True}
    arguments |= spec.arguments | ({"render_mode": "rgb_array"} if render else {})
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")
            warnings.filterwarnings("ignore", ".*not in the possible render_modes")
            env = gymnasium.make(name, **arguments)
    except Exception as error:
        if (
            render
            and isinstance(error, TypeError)
            and re.search("argument 'render_mode'|takes no arguments", str(error))
        ):
            remedy = 'let it take render_mode="rgb_array" and give a picture from render(), or use eval'
            raise InputError(f"{name} cannot be drawn", remedy) from error
        remedy = "check its --env-arg values" if spec.env_args else "mend that, or use another environment"
        if isinstance(error, ModuleNotFoundError):
            remedy = "install it, or put its folder on PYTHONPATH: for this folder, type PYTHONPATH=. first"
        raise InputError(f"cannot make {name}: {first_line(error)}", remedy) from error
    if not is_old_style(env.unwrapped):
        return with_known_fixes(env)
    # The wrappers that `make` has added would call it in the new way.
    limit, env = env.spec and env.spec.max_episode_steps, modernised(env.unwrapped)
    return gymnasium.wrappers.TimeLimit(env, limit) if limit else env


class EnvMaker:
    """Makes as many separate environments as are asked for, from a spec or from the caller's own."""

    def __init__(self, spec: EnvSpec, own: OwnEnv | None = None) -> None:
        self.spec, self._own = spec, own
        self._is_function = callable(own) and not isinstance(own, gymnasium.Env | VectorEnv)
        self._lent = False
        # What to call the caller's own, once one has been made.
        self.own_name: str | None = None
        self._made: list[Any] = []
        # Made by `vector`, which had no use for it.
        self._spare: Any = None

    def __call__(self, render: bool = False) -> gymnasium.Env:
        env = make_env(self.spec, render) if self._own is None else self._single()
        check_spaces(env, self.spec.id or "the environment")
        if self._own is not None and self.spec.max_steps:
            return gymnasium.wrappers.TimeLimit(env, self.spec.max_steps)
        return env

    def vector(self) -> Lanes | None:
        """The user's VectorEnv, if that is what they passed or what their function makes."""
        if self._is_function:
            self._spare = self._spare or self._call_function()
        vector = self._spare or self._own
        if not isinstance(vector, VectorEnv):
            return None
        if self.spec.max_steps:
            raise InputError("max_steps cannot limit a VectorEnv", "give each of its environments a time limit")
        check_spaces(FirstLane(vector), "the environment")
        self._spare, self.own_name = None, self.own_name or _name_of(vector)
        return Lanes(vector, is_borrowed=vector is self._own)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process starts afresh."""
        return EnvMaker, (self.spec, self._own)

    def _single(self) -> gymnasium.Env:
        if self._is_function:
            env, self._spare = self._spare or self._call_function(), None
        elif _can_make_a_lane(self._own):
            env = self._own
        elif isinstance(self._own, gymnasium.vector.SyncVectorEnv):
            env = _copy_of(self._own.envs[0])
        elif self._lent or isinstance(self._own, VectorEnv):
            env = _copy_of(self._own)
        else:
            env, self._lent = self._own, True
        is_borrowed = env is self._own
        if _can_make_a_lane(env):
            if not is_borrowed:
                env.close()
            env, is_borrowed = env.env_fns[0](), False
        self.own_name = self.own_name or _name_of(env)
        env = FirstLane(env) if isinstance(env, VectorEnv) else with_known_fixes(modernised(env))
        return _Borrowed(env) if is_borrowed else env

    def _call_function(self) -> Any:
        env = self._own()  # type: ignore[misc, operator]
        inner = getattr(env, "unwrapped", env)
        if any(inner is earlier for earlier in self._made):
            raise InputError("your function gave the same environment twice", "let it make a new one at each call")
        self._made.append(inner)
        return env


def _can_make_a_lane(env: Any) -> bool:
    """Gymnasium's own vectors keep the functions that they were given, but a generator of them is spent."""
    return isinstance(getattr(env, "env_fns", None), Sequence)


def _copy_of(env: Any) -> Any:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        cause = f"a second environment is needed and yours cannot be copied ({first_line(error)})"
        raise InputError(cause, "pass a function that makes one") from error


def _name_of(env: Any) -> str:
    inner = getattr(env, "unwrapped", env)
    return getattr(getattr(inner, "spec", None), "id", None) or type(inner).__name__


class _Borrowed(gymnasium.Wrapper):
    def close(self) -> None:
        """The caller's environment stays open."""
