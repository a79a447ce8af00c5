"""What is learnt from in place of the raw reward. Scores always count the raw one."""

import math
from collections.abc import Callable
from typing import Literal


def _root(reward: float) -> float:
    """As clipping up to 8. Beyond that it keeps the order of rewards, in a range that one learning rate suits."""
    size = abs(reward)
    return math.copysign(max(min(size, 1), (math.sqrt(size + 1) - 1) / 2), reward)


def _power(reward: float) -> float:
    """As `_root`, but closer to the score: a rare large reward is worth going out of one's way for."""
    size = abs(reward)
    return math.copysign(max(min(size, 1), (size / 8) ** 0.75), reward)


Rewards = Literal["raw", "clip", "root", "power"]
REWARDS: dict[str, Callable[[float], float]] = {
    "raw": float,
    "clip": lambda reward: min(max(reward, -1.0), 1.0),
    "root": _root,
    "power": _power,
}
