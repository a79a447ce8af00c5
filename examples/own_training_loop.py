"""A whole DQN from our parts: the replay, a loss, an explorer and the learner."""

import chainer
import chainer.functions as F
import chainer.links as L
import gymnasium
import numpy as np

import chainerdqn
from chainerdqn.agent import EpsilonGreedy, Learner, Linear, QLearning
from chainerdqn.replay import ReplayBuffer

rng, env = np.random.default_rng(0), gymnasium.make("CartPole-v1")
weights = chainer.initializers.LeCunNormal(rng=rng)
model = chainer.Sequential(L.Linear(4, 128, initialW=weights), F.relu, L.Linear(128, 2, initialW=weights))
learner = Learner(model, chainer.optimizers.Adam(3e-3), QLearning(double=True))
explorer = EpsilonGreedy(Linear(1.0, 0.05, steps=3000))
buffer = ReplayBuffer(50_000, (4,), np.float32, n_step=10, seed=rng)

done = True
for step in range(6000):
    if done:
        observation, _ = env.reset(seed=step)
        buffer.begin(observation)
    (action,) = explorer(learner.predict(observation[None]), step, rng)
    observation, reward, terminated, truncated, _ = env.step(action)
    buffer.append(action, reward, observation, terminated, truncated)
    done = terminated or truncated
    if step >= 500 and step % 4 == 0:
        learner.update(buffer.sample(64))
    if step % 200 == 0:
        learner.copy_target()

print(chainerdqn.evaluate(model, episodes=5, env="CartPole-v1"))
