"""Environments by their ids."""

import functools
import importlib
import pkgutil
from collections.abc import Iterable
from typing import Any

from chainerdqn._support.errors import did_you_mean

from .. import error
from ..wrappers import TimeLimit
from . import hosted

_LIMIT_TAG = "wrapper_config.TimeLimit.max_episode_steps"


class EnvSpec:
    def __init__(
        self,
        id: str,
        entry_point: Any = None,
        *,
        kwargs: dict[str, Any] | None = None,
        max_episode_steps: int | None = None,
        timestep_limit: int | None = None,
        max_episode_seconds: float | None = None,
        reward_threshold: float | None = None,
        tags: dict[str, Any] | None = None,
        nondeterministic: bool = False,
        trials: int = 100,
        local_only: bool = False,
    ) -> None:
        self.id, self.entry_point, self._kwargs, self.tags = id, entry_point, kwargs or {}, dict(tags or {})
        self.max_episode_steps = self.tags[_LIMIT_TAG] = timestep_limit or self.tags.get(_LIMIT_TAG, max_episode_steps)
        self.max_episode_seconds, self.reward_threshold = max_episode_seconds, reward_threshold
        self.nondeterministic, self.trials = nondeterministic, trials

    @property
    def timestep_limit(self) -> int | None:
        return self.max_episode_steps

    @timestep_limit.setter
    def timestep_limit(self, steps: int | None) -> None:
        self.max_episode_steps = steps

    def make(self, **kwargs: Any) -> Any:
        build = self.entry_point if callable(self.entry_point) else pkgutil.resolve_name(self.entry_point)
        env = build(**self._kwargs | kwargs)
        env.unwrapped.spec = self
        return env

    def __repr__(self) -> str:
        return f"EnvSpec({self.id})"


class EnvRegistry:
    def __init__(self) -> None:
        self.env_specs: dict[str, EnvSpec] = {}

    def register(self, id: str, *args: Any, **details: Any) -> None:
        if id in self.env_specs:
            raise error.Error(f"Cannot re-register id: {id}")
        self.env_specs[id] = EnvSpec(id, *args, **details)

    def all(self) -> Iterable[EnvSpec]:
        return self.env_specs.values()

    def spec(self, id: str) -> EnvSpec:
        module, _, id = id.rpartition(":")
        if module:
            importlib.import_module(module)
        if id in self.env_specs:
            return self.env_specs[id]
        today = hosted.todays()
        if id in today:
            build = functools.partial(hosted.build, today[id].entry_point)
            return EnvSpec(id, build, kwargs=today[id].kwargs, max_episode_steps=today[id].max_episode_steps)
        known = [*self.env_specs, *today]
        if versions := [name for name in known if name.rpartition("-v")[0] == id.rpartition("-v")[0]]:
            raise error.DeprecatedEnv(f"{id} cannot be had as it was; write {max(versions)!r}, whose rules may differ")
        raise error.UnregisteredEnv(f"no environment has the id {id!r}; {did_you_mean(id, known) or 'register it'}")

    def make(self, id: str, **kwargs: Any) -> Any:
        spec = self.spec(id)
        env = spec.make(**kwargs)
        if spec.max_episode_steps is None and spec.max_episode_seconds is None:
            return env
        return TimeLimit(env, spec.max_episode_steps, spec.max_episode_seconds)


registry = EnvRegistry()
make, register, spec = registry.make, registry.register, registry.spec
