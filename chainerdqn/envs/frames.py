"""The latest frames of an environment, stacked into an observation."""

import numpy as np

from chainerdqn.envs.signature import Outcome, Reader


class Frames:
    """Beside the frames stand the current goal and the mask of allowed actions, or None where there is none."""

    def __init__(self, reader: Reader, stack: int) -> None:
        self.reader, self.stack, self.encoding = reader, stack, reader.encoding
        self.actions, self.goal_size = reader.actions, reader.goal_size
        self.frame_shape, self.dtype = reader.encoding.shape, reader.encoding.dtype
        self.observation_shape = self.frame_shape if stack == 1 else (stack, *self.frame_shape)

    @property
    def observation(self) -> np.ndarray:
        """The stacked frames. Later steps do not change the array."""
        return self.frame if self.stack == 1 else np.array(self.frames)

    def start(self, outcome: Outcome) -> None:
        self.frames = [outcome.frame] * self.stack
        self.frame, self.goal, self.mask = outcome.frame, outcome.goal, outcome.mask

    def follow(self, outcome: Outcome) -> None:
        """Each goal is a task of its own, which starts with a fresh stack."""
        self.frames = [outcome.frame] * self.stack if outcome.goal_reached else [*self.frames[1:], outcome.frame]
        self.frame, self.goal, self.mask = outcome.frame, outcome.goal, outcome.mask
