"""Prioritized 3-step DQN on CartPole in PyTorch. Only the replay buffer comes from chainerdqn.

Usage: python scripts/replay_with_pytorch.py [STEPS]

The loop speaks NumPy alone, so a JAX learner with the same two methods fits it as well.
"""

import copy
import sys
from typing import Any, Protocol

import gymnasium
import numpy as np
from numpy.typing import NDArray

from chainerdqn.replay import Batch, ReplayBuffer

ENVS = 8


class Learner(Protocol):
    def act(self, observations: NDArray[np.float32]) -> NDArray[np.int64]:
        """The greedy actions."""

    def learn(self, batch: Batch) -> NDArray[np.float32]:
        """Take one gradient step and return each item's |TD error|."""


class TorchLearner:
    def __init__(self) -> None:
        import torch
        from torch.nn import Linear, ReLU, Sequential

        torch.manual_seed(0)
        torch.set_num_threads(1)
        self.torch = torch
        self.online = Sequential(Linear(4, 64), ReLU(), Linear(64, 64), ReLU(), Linear(64, 2))
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.optimizer = torch.optim.Adam(self.online.parameters(), 2e-3)
        self.updates = 0

    def act(self, observations: NDArray[np.float32]) -> NDArray[np.int64]:
        return self.online(self.torch.from_numpy(observations)).argmax(1).numpy()

    def learn(self, batch: Batch) -> NDArray[np.float32]:
        tensors: Any = Batch._make(None if array is None else self.torch.from_numpy(array) for array in batch)
        targets = tensors.returns + tensors.discounts * self.target(tensors.next_observations).amax(1)
        errors = targets - self.online(tensors.observations).gather(1, tensors.actions[:, None])[:, 0]
        self.optimizer.zero_grad()
        (tensors.weights * errors**2).mean().backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % 50 == 0:
            self.target.load_state_dict(self.online.state_dict())
        return errors.detach().abs().numpy()


def train(learner: Learner, steps: int) -> float:
    """Return the mean length of the last 20 episodes."""
    rng = np.random.default_rng(0)
    envs = gymnasium.wrappers.vector.RecordEpisodeStatistics(gymnasium.make_vec("CartPole-v1", ENVS), 20)
    buffer = ReplayBuffer(50_000, (4,), np.float32, n_step=3, alpha=0.6, streams=ENVS, seed=0)
    frames, _ = envs.reset(seed=0)
    for stream, frame in enumerate(frames):
        buffer.begin(frame, stream)

    ended = np.zeros(ENVS, bool)
    for step in range(0, steps, ENVS):
        explore = rng.random(ENVS) < max(0.02, 1 - 3 * step / steps)
        actions = np.where(explore, rng.integers(2, size=ENVS), learner.act(frames))
        frames, rewards, terminated, truncated, _ = envs.step(actions)
        buffer.extend(actions, rewards, frames, terminated, truncated, begins=ended)
        ended = terminated | truncated
        if len(buffer) >= 500:
            batch = buffer.sample(128, beta=0.4 + 0.6 * step / steps)
            buffer.update_priorities(batch.keys, learner.learn(batch))
    return float(np.mean(envs.length_queue))


if __name__ == "__main__":
    length = train(TorchLearner(), steps=int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
    print(f"mean length of the last episodes: {length:.0f}")
