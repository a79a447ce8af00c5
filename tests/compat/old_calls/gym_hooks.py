"""gym 0.9.4"""

# ruff: noqa

import glob
import json

import gym
import gym.spaces
from gym.envs.registration import register
from recording import record, report

calls = []


class Corridor(gym.Env):
    metadata = {"render.modes": ["human", "ansi"]}
    place = None

    def __init__(self, length):
        self.length, self.action_space, self.observation_space = length, gym.spaces.Discrete(2), gym.spaces.Discrete(9)

    def _reset(self):
        self.place = 0
        return self.place

    def _step(self, action):
        self.place += action
        return self.place, 1.5, self.place == self.length, {}

    def _render(self, mode="human", close=False):
        calls.append(["render", mode, close])
        return "at " + str(self.place)

    def _seed(self, seed=None):
        return [seed]

    def _close(self):
        calls.append("close")


class Doubled(gym.ObservationWrapper):
    def _observation(self, observation):
        return 2 * observation


class Negated(gym.RewardWrapper):
    def _reward(self, reward):
        return -reward


class Flipped(gym.ActionWrapper):
    def _action(self, action):
        return 1 - action


class Twice(gym.Wrapper):
    def _step(self, action):
        self.env.step(action)
        return super()._step(action)

    def _reset(self):
        return self.env.reset() + 100


register(id="Corridor-v0", entry_point="__main__:Corridor", kwargs={"length": 4}, timestep_limit=6)


@record
def hooks():
    env = Twice(Flipped(Negated(Doubled(gym.make("Corridor-v0")))))
    steps = [env.seed(5), env.reset(), env.step(0), env.render(), env.render("ansi"), env.step(0)]
    env.render(close=True)
    env.close()
    return [steps, calls[:], str(env), env.spec.id, env.unwrapped.length]


@record
def monitor():
    env = gym.wrappers.Monitor(gym.make("Corridor-v0"), "records", video_callable=False)
    for action in (1, 0):
        env.reset()
        while not env.step(action)[2]:
            pass
    env.close()
    with open(glob.glob("records/openaigym.episode_batch.*.stats.json")[0]) as file:
        stats = json.load(file)
    try:
        gym.wrappers.Monitor(gym.make("Corridor-v0"), "records")
    except gym.error.Error:
        return [sorted(stats), stats["episode_lengths"], stats["episode_rewards"], env.get_total_steps()]


report()
