"""What a little random play shows of an environment."""

import statistics
import time
from collections import Counter
from typing import NamedTuple

import numpy as np

from chainerdqn._support.messages import tell
from chainerdqn.envs.batch import Stream

STEPS = 2000
_PATIENCE = 10  # seconds


class Survey(NamedTuple):
    # Of the rewards' sizes.
    mean_reward: float
    largest_reward: float
    # The share of steps with the commonest reward.
    sameness: float
    episodes: int
    was_truncated: bool
    # The median, which a busy machine hardly changes.
    seconds_per_step: float


def survey(stream: Stream, rng: np.random.Generator) -> Survey:
    rewards, seconds, episodes, was_truncated = [], [], 0, False
    for _ in range(STEPS):
        allowed = range(stream.actions) if stream.mask is None else np.flatnonzero(stream.mask)
        start = time.perf_counter()
        step = stream.step(int(allowed[rng.integers(len(allowed))]))
        seconds.append(time.perf_counter() - start)
        if len(seconds) == 5 and (wait := STEPS * statistics.median(seconds)) > _PATIENCE:
            tell(f"Choosing settings from {STEPS:,} random steps, which takes about {wait:,.0f} seconds.")
        rewards.append(step.reward)
        episodes += step.episode is not None
        was_truncated |= step.truncated
    sizes, (_, commonest) = [abs(reward) for reward in rewards], Counter(rewards).most_common(1)[0]
    return Survey(
        sum(sizes) / STEPS, max(sizes), commonest / STEPS, episodes, was_truncated, statistics.median(seconds)
    )
