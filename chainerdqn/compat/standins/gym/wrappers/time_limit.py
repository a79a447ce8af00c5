import time
from typing import Any

from .. import error
from ..core import Step, Wrapper


class TimeLimit(Wrapper):
    """Programs set `_max_episode_steps`, or take `env.env`, to change the limit."""

    def __init__(self, env: Any, max_episode_steps: int | None = None, max_episode_seconds: float | None = None):
        super().__init__(env)
        self._max_episode_steps = max_episode_steps or (env.spec and env.spec.max_episode_steps)
        self._max_episode_seconds = max_episode_seconds
        self._elapsed_steps: int | None = None

    def _reset(self, **options: Any) -> Any:
        self._elapsed_steps, self._episode_started_at = 0, time.time()
        return self.env.reset(**options)

    def _step(self, action: Any) -> Step:
        if self._elapsed_steps is None:
            raise error.ResetNeeded("the episode has not begun; call reset() before step()")
        observation, reward, done, info = self.env.step(action)
        self._elapsed_steps += 1
        steps, seconds = self._max_episode_steps, self._max_episode_seconds
        if (steps and self._elapsed_steps >= steps) or (seconds and time.time() - self._episode_started_at >= seconds):
            return observation, reward, True, {**(info or {}), "TimeLimit.truncated": not done}
        return observation, reward, done, info
