"""What a little random play shows of an environment."""

from typing import NamedTuple

import numpy as np

from chainerdqn.envs.stream import Stream

STEPS = 2000


class Survey(NamedTuple):
    # Of the rewards' sizes.
    mean_reward: float
    largest_reward: float
    episodes: int
    was_truncated: bool


def survey(stream: Stream, rng: np.random.Generator) -> Survey:
    sizes, episodes, was_truncated = [], 0, False
    for _ in range(STEPS):
        allowed = range(stream.actions) if stream.mask is None else np.flatnonzero(stream.mask)
        step = stream.step(int(allowed[rng.integers(len(allowed))]))
        sizes.append(abs(step.reward))
        episodes += step.episode is not None
        was_truncated |= step.truncated
    return Survey(sum(sizes) / STEPS, max(sizes), episodes, was_truncated)
