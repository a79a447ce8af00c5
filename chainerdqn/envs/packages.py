"""Packages of environments that Gymnasium does not find by itself."""

import importlib
import importlib.util
from importlib import metadata
from typing import Any

import gymnasium

from chainerdqn._support.errors import InputError

# By how their ids begin. A model file may name any id, so no other module is ever imported for one.
_PACKAGES = {"minigrid-": "minigrid", "babyai-": "minigrid", "minatar/": "minatar"}


def register_package_of(name: str) -> None:
    for prefix, package in _PACKAGES.items():
        if name.lower().startswith(prefix):
            if importlib.util.find_spec(package) is None:
                raise InputError(f"{name} comes with the package {package}", f"run pip install {package}")
            importlib.import_module(package)
    # Gymnasium stopped loading these plug-ins in 1.0.
    namespace = name.rpartition("/")[0].lower()
    if namespace and not any(known.lower().startswith(f"{namespace}/") for known in gymnasium.registry):
        for plugin in metadata.entry_points(group="gymnasium.envs"):
            if plugin.name.lower() == namespace:
                plugin.load()()


def with_known_fixes(env: gymnasium.Env) -> gymnasium.Env:
    return _ForgetfulMinAtar(env) if type(env.unwrapped).__module__ == "minatar.gym" else env


class _ForgetfulMinAtar(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, so an episode would depend on more than its seed."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)
