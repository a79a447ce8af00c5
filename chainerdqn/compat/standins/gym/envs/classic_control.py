"""The control tasks. Their observations were float64, and Gymnasium rounds them to float32."""

from typing import Any

import numpy as np
from gymnasium.envs import classic_control as today

from ..core import Step
from .hosted import Hosted


class _Control(Hosted):
    state: Any

    def _observe(self, observation: Any) -> np.ndarray:
        return np.array(self.state, np.float64)


class CartPoleEnv(_Control, today.CartPoleEnv):  # type: ignore[misc]
    pass


class MountainCarEnv(_Control, today.MountainCarEnv):  # type: ignore[misc]
    pass


class Continuous_MountainCarEnv(_Control, today.Continuous_MountainCarEnv):  # type: ignore[misc]
    pass


class AcrobotEnv(_Control, today.AcrobotEnv):  # type: ignore[misc]
    def _observe(self, observation: Any) -> np.ndarray:
        upper, lower, *speeds = np.array(self.state, np.float64)
        return np.array([np.cos(upper), np.sin(upper), np.cos(lower), np.sin(lower), *speeds])


class PendulumEnv(_Control, today.PendulumEnv):  # type: ignore[misc]
    def _observe(self, observation: Any) -> np.ndarray:
        angle, speed = self.state
        return np.array([np.cos(angle), np.sin(angle), speed])

    def _step(self, action: Any) -> Step:
        # Pendulum-v0 turned by the new speed before it limited that speed, and v1 limits it first.
        limit, self.max_speed = self.max_speed, np.inf  # type: ignore[assignment]
        try:
            _, reward, done, info = super()._step(action)
        finally:
            self.max_speed = limit
        self.state[1] = np.clip(self.state[1], -limit, limit)
        return self._observe(None), reward, done, info
