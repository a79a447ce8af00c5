"""Environments that check how they are played, and a check of all that a user does with one."""

import gymnasium
import numpy as np
from gymnasium import spaces

import chainerdqn
from chainerdqn.training import checkpoints

from ..support import SMALL, assert_same_run, newest_checkpoint

SHORT = SMALL | {"capacity": 200, "warmup": 20, "batch_size": 4, "target_every": 30, "hidden": 8}


class Clock(gymnasium.Env):
    """Shows the step's number and a mark of the episode, and pays the number. Allows two actions, by the number."""

    observation_space = spaces.Box(0, 9, (2,), np.float32)
    action_space = spaces.Discrete(4, start=3)

    def __init__(self, masks="info"):
        self._masks = masks
        if masks == "method":
            self.action_masks = lambda: mask_at(self.time)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self._mark = 0, self.np_random.random()
        return self._observation(), self._info()

    def step(self, action):
        assert not self._masks or mask_at(self.time)[action - 3], "a forbidden action"
        self.time += 1
        terminated, truncated = self.time == 2 + int(8 * self._mark), self.time == 6
        return self._observation(), float(self.time), terminated, truncated, self._info()

    def _observation(self):
        return np.array([self.time, self._mark], np.float32)

    def _info(self):
        return {"action_mask": mask_at(self.time).astype(np.int8)} if self._masks == "info" else {}


def mask_at(time):
    return np.roll([True, True, False, False], int(time))


def stored_items(folder):
    (batch,) = checkpoints.read(newest_checkpoint(folder))["loop"]["buffer"]().sweep(10**4)
    return batch


def assert_trains_resumes_and_plays(recipe, env, **settings):
    """Returns the agent."""
    own = {} if isinstance(env, str) else {"env": env}
    chainerdqn.train(recipe, env=env, steps=60, out="whole", **settings)
    chainerdqn.train(recipe, env=env, steps=37, out="parts", **settings)
    chainerdqn.resume("parts", steps=60, quiet=True, **own)
    assert_same_run("whole", "parts")
    assert chainerdqn.evaluate("parts", 1, epsilon=0.5, **own).lengths[0] > 0
    agent = chainerdqn.load_agent("parts")
    game = agent.wrap(env()) if own else agent.make_env()
    observation, info = game.reset(seed=0)
    assert game.observation_space.contains(game.step(agent.act(observation, info.get("action_mask")))[0])
    return agent
