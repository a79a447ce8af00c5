"""What is learnt from in place of the raw reward. Scores always count the raw one."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from chainerdqn.envs.signature import Columns

Rewards = Literal["raw", "clip", "root", "power"]
REWARDS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "raw": lambda rewards: rewards,
    "clip": lambda rewards: np.minimum(np.maximum(rewards, -1.0), 1.0),
    # As clipping up to 8. Beyond that it keeps the order of rewards, in a range that one learning rate suits.
    "root": lambda rewards: _clipped_or(rewards, (np.sqrt(abs(rewards) + 1) - 1) / 2),
    # Closer to the score: a rare large reward is worth going out of one's way for.
    "power": lambda rewards: _clipped_or(rewards, (abs(rewards) / 8) ** 0.75),
}


def _clipped_or(rewards: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.copysign(np.maximum(np.minimum(abs(rewards), 1), sizes), rewards)


class Shaping(NamedTuple):
    rewards: Rewards = "raw"
    # If dying were free, an agent that saw nothing more to gain would die before it found anything.
    life_cost: float = 0.0

    def __call__(self, record: Columns) -> np.ndarray:
        shaped = REWARDS[self.rewards](record["reward"])
        if self.life_cost and "lives" in record:
            return np.where(record["next_lives"] < record["lives"], shaped - self.life_cost, shaped)
        return shaped


UNSHAPED = Shaping()
