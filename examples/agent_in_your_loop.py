"""The shipped agent in a loop of your own, on an environment that you make."""

import ale_py
import gymnasium

import chainerdqn

gymnasium.register_envs(ale_py)
agent = chainerdqn.load_agent()  # or: load_agent("runs/first")
env = agent.wrap(gymnasium.make("ALE/MsPacman-v5", frameskip=1))  # or: agent.make_env()

observation, _ = env.reset(seed=0)
score, done = 0.0, False
while not done:
    observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
    score, done = score + reward, terminated or truncated
print(score)
