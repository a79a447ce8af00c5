"""From an environment's observations to a network's: checked, channels first, uint8 or float32, and stacked."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from chainerdqn._support.errors import RunError


def split_goal(space: gymnasium.Space) -> tuple[gymnasium.Space, int]:
    """The space of the observation proper, and the length of the goal vector beside it (0 if none)."""
    if isinstance(space, spaces.Dict) and set(space.keys()) == {"observation", "goal"} and space["goal"].shape:
        return space["observation"], int(np.prod(space["goal"].shape))
    return space, 0


class Frames:
    """The latest `stack` frames of one environment, and its goal if it has one."""

    def __init__(self, space: gymnasium.Space, stack: int) -> None:
        space, self.goal_size = split_goal(space)
        shape = self._env_shape = tuple(map(int, space.shape or ()))
        self.stack, self._has_goal = stack, self.goal_size > 0
        self.dtype = np.dtype(np.uint8 if space.dtype == np.uint8 and len(shape) > 1 else np.float32)
        self._channels_last = len(shape) == 3 and shape[2] <= 4 < shape[0]
        self.frame_shape = (shape[2], shape[0], shape[1]) if self._channels_last else shape
        self.observation_shape = self.frame_shape if stack == 1 else (stack, *self.frame_shape)
        self.goal: np.ndarray | None = None

    @property
    def observation(self) -> np.ndarray:
        """The stacked frames. Later steps do not change the array."""
        return self.frame if self.stack == 1 else np.array(self._frames)

    @property
    def frame(self) -> np.ndarray:
        return self._frames[-1]

    def start(self, observation: Any) -> None:
        self._frames = [self._read(observation)] * self.stack

    def follow(self, observation: Any, info: dict[str, Any]) -> bool:
        """True if a goal was reached. Each goal is a task of its own, which starts with a fresh stack."""
        frame, reached = self._read(observation), self._has_goal and bool(info.get("goal_reached"))
        self._frames = [frame] * self.stack if reached else [*self._frames[1:], frame]
        return reached

    def _read(self, observation: Any) -> np.ndarray:
        if self._has_goal:
            self.goal = np.array(observation["goal"], np.float32).ravel()
            observation = observation["observation"]
        given = np.asarray(observation)
        if given.shape != self._env_shape:
            cause = f"the environment gave an observation of shape {given.shape}"
            raise RunError(f"{cause}, but its observation_space says {self._env_shape}", "make the two agree")
        if self.dtype.kind == "u" and given.dtype != self.dtype and not np.isin(given, range(256)).all():
            cause = f"the environment gave {given.dtype} values that are not whole numbers from 0 to 255"
            raise RunError(f"{cause}, but its observation_space says uint8", "make the two agree")
        # A copy, since some environments write each observation into the same array.
        frame = np.array(given.transpose(2, 0, 1) if self._channels_last else given, self.dtype, order="C")
        if self.dtype.kind == "f" and not np.isfinite(frame).all():
            raise RunError("the environment gave an observation with NaN or infinity", "mend it to give finite ones")
        return frame
