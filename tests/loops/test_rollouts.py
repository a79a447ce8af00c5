"""PQN's returns and stacked frames, against the recursion written out for each environment."""

import math

import chainer
import chainer.links as L
import gymnasium
import numpy as np
import pytest

from chainerdqn.agent.learner import Learner
from chainerdqn.loops.base import Limit

from ..support import building

GAMMA, DECAY, ENVS, ROLLOUT = 0.9, 0.6, 3, 7


class Dice(gymnasium.Env):
    """Everything is drawn at random. It keeps each step, with the last two frames from before it."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self):
        self.steps = []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._frames, self._lives = (self.np_random.random(dtype=np.float32),) * 2, 100
        return np.float32(self._frames[1:]), {"lives": self._lives}

    def step(self, action):
        reward, frame = self.np_random.random(2, np.float32).tolist()
        terminated, truncated, life_lost = (self.np_random.random(3) < 0.15).tolist()
        self.steps.append((self._frames, reward, frame, terminated or life_lost, truncated))
        self._frames, self._lives = (self._frames[1], frame), self._lives - life_lost
        return np.float32([frame]), reward, terminated, truncated, {"lives": self._lives}


@pytest.mark.parametrize("seed", range(5))
def test_returns_stop_at_the_ends_of_episodes_and_of_the_rollout(seed, monkeypatch):
    def update(_, batch):
        seen.extend(zip(*batch.observations[:, :, 0].T.tolist(), batch.returns.tolist(), strict=True))
        assert not batch.discounts.any() and batch.next_observations is None

    seen, expected = [], []
    monkeypatch.setattr(Learner, "update", update)
    monkeypatch.setattr(Learner, "copy_target", None)
    own = {"env": Dice, "model": chainer.Sequential(L.Linear(2, 2, initialW=np.float32([[0, 1], [0, 2]])))}
    settings = {"gamma": GAMMA, "trace_decay": DECAY, "envs": ENVS, "rollout": ROLLOUT, "life_loss": True}
    with building("pqn", own, seed=seed, stack=2, batch_size=4, rewards="raw", **settings) as (recipe, builder):
        loop = recipe.build(builder)
        for rollouts in (1, 2):
            while loop.steps < rollouts * ENVS * ROLLOUT:
                loop.advance(Limit(math.inf, math.inf))
            for number in range(ENVS):
                later = None
                for frames, reward, following, stops, truncated in builder.maker.instance(number).unwrapped.steps[
                    : -ROLLOUT - 1 : -1
                ]:
                    best = 2 * following
                    mixed = best if later is None or truncated else DECAY * later + (1 - DECAY) * best
                    expected.append((*frames, later := reward + (0 if stops else GAMMA * mixed)))
    np.testing.assert_allclose(sorted(seen), sorted(expected * 2), rtol=1e-5)
