"""PQN's returns, against the recursion written out for each environment."""

import chainer
import chainer.links as L
import numpy as np
import pytest

from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import QLearning
from chainerdqn.loops.rollouts import RolloutUpdates
from chainerdqn.replay import ReplayBuffer

GAMMA, DECAY, STREAMS, ROLLOUT = 0.9, 0.6, 3, 7


class Watched(Learner):
    def update(self, batch):
        self.seen += zip(batch.observations[:, -1].tolist(), batch.returns.tolist(), strict=True)
        assert not batch.discounts.any()


@pytest.mark.parametrize("seed", range(10))
def test_returns_stop_at_the_ends_of_episodes_and_of_the_rollout(seed):
    rng = np.random.default_rng(seed)
    buffer = ReplayBuffer(STREAMS * ROLLOUT, (), np.float32, stack=2, gamma=GAMMA, streams=STREAMS, seed=0)
    expected = {}
    for stream in range(STREAMS):
        steps = []
        buffer.begin(frame := rng.random(dtype=np.float32), stream)
        for _ in range(2 * ROLLOUT + stream):
            reward, following = rng.random(2, np.float32).tolist()
            terminated, truncated, life_lost = (rng.random(3) < 0.15).tolist()
            buffer.append(0, reward, following, terminated, truncated, stream, life_lost=life_lost)
            steps.append((frame, reward, following, terminated or life_lost, truncated))
            frame = following
            if terminated or truncated:
                buffer.begin(frame := rng.random(dtype=np.float32), stream)
        later = None
        for frame, reward, following, stops, truncated in reversed(steps[-ROLLOUT:]):
            best = 2 * following
            mixed = best if later is None or truncated else DECAY * later + (1 - DECAY) * best
            later = expected[frame] = reward + (0 if stops else GAMMA * mixed)

    model = chainer.Sequential(L.Linear(2, 2, initialW=np.float32([[0, 1], [0, 2]])))
    learner = Watched(model, chainer.optimizers.SGD(), QLearning())
    learner.seen = []
    RolloutUpdates(batch_size=4, epochs=2, trace_decay=DECAY, learning_rate=None).make(learner, buffer, 0)
    np.testing.assert_allclose(sorted(learner.seen), sorted([*expected.items()] * 2), rtol=1e-5)
