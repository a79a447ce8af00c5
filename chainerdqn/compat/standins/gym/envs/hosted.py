"""Gymnasium's environments behind old Gym's methods."""

import pkgutil
import sys
from typing import Any

import gymnasium
import numpy as np

from chainerdqn.compat.advice import notice

from .. import error, spaces, utils
from ..core import Env, Step
from .viewer import Viewable


class Hosted(Viewable):
    """Mixed in before a Gymnasium class, so that `env.unwrapped.state` and its like can be read and set."""

    _pictures_per_second = 60  # the old window waited for the screen's refresh

    def __init__(self, *args: Any, **options: Any) -> None:
        self._today.__init__(*args, **options)
        self.action_space, self.observation_space = old_space(self.action_space), old_space(self.observation_space)
        modes, rate = self._today.metadata.get("render_modes", []), self._today.metadata.get("render_fps") or 30
        self.metadata = self._today.metadata | {"render.modes": modes, "video.frames_per_second": rate}
        self.seed()

    @property
    def _today(self) -> Any:
        """The methods that follow old Gym's in the order of classes."""
        return super(Env, self)

    def _seed(self, seed: int | None = None) -> list[int]:
        self.np_random, used = utils.np_random(seed)
        return [used]

    def _reset(self, **options: Any) -> Any:
        return self._observe(self._today.reset()[0])

    def _step(self, action: Any) -> Step:
        if isinstance(action, np.ndarray) and not action.ndim:
            action = action[()]
        observation, reward, terminated, truncated, info = self._today.step(action)
        return self._observe(observation), reward, bool(terminated or truncated), info

    def _observe(self, observation: Any) -> Any:
        return observation

    def _draw(self, mode: str) -> Any:
        self.render_mode: str | None = mode
        try:
            return self._today.render()
        finally:
            self.render_mode = None

    def _get_image(self) -> np.ndarray:
        return self._draw("rgb_array")

    def _render(self, mode: str = "human", close: bool = False) -> Any:
        if close or mode == "rgb_array" or "ansi" not in self.metadata["render.modes"]:
            return super()._render(mode, close)
        if mode == "ansi":
            return self._draw("ansi")
        sys.stdout.write(self._draw("ansi"))
        return None


def old_space(space: Any) -> spaces.Space:
    match space:
        case gymnasium.spaces.Discrete() if space.start == 0:
            return spaces.Discrete(int(space.n))
        case gymnasium.spaces.Box():
            return spaces.Box(space.low, space.high, dtype=space.dtype)
        case gymnasium.spaces.MultiDiscrete():
            return spaces.MultiDiscrete(space.nvec)
        case gymnasium.spaces.Tuple():
            return spaces.Tuple(tuple(map(old_space, space.spaces)))
        case gymnasium.spaces.Dict():
            return spaces.Dict([(name, old_space(part)) for name, part in space.items()])
    raise error.Error(f"old Gym had no space like {space}; use this environment through gymnasium.make")


def build(entry_point: str, **options: Any) -> Hosted:
    try:
        today = pkgutil.resolve_name(entry_point)
    except gymnasium.error.DependencyNotInstalled as missing:
        raise error.DependencyNotInstalled(str(missing)) from None
    if ".box2d" in entry_point:
        notice(f"{today.__name__} is Gymnasium's, whose physics has had small corrections, so scores may differ")
    return type(today.__name__, (Hosted, today), {})(**options)


def todays() -> dict[str, Any]:
    """Gymnasium's specifications by id, but for the retired ones, whose entry points only raise an error."""
    return {id: spec for id, spec in gymnasium.registry.items() if isinstance(spec.entry_point, str)}
