"""What a little random play shows of an environment."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from chainerdqn.envs.stream import Stream

STEPS = 2000


class Survey(NamedTuple):
    # Of the rewards' sizes.
    mean_reward: float
    largest_reward: float
    # The share of steps with the commonest reward.
    sameness: float
    episodes: int
    was_truncated: bool


def survey(stream: Stream, rng: np.random.Generator) -> Survey:
    rewards, episodes, was_truncated = [], 0, False
    for _ in range(STEPS):
        allowed = range(stream.actions) if stream.mask is None else np.flatnonzero(stream.mask)
        step = stream.step(int(allowed[rng.integers(len(allowed))]))
        rewards.append(step.reward)
        episodes += step.episode is not None
        was_truncated |= step.truncated
    sizes, (_, commonest) = [abs(reward) for reward in rewards], Counter(rewards).most_common(1)[0]
    return Survey(sum(sizes) / STEPS, max(sizes), commonest / STEPS, episodes, was_truncated)
