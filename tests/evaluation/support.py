"""Agents with random weights for any space of observations."""

import copy
import dataclasses
import json

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Text, Tuple

import chainerdqn
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import Layout, QNetwork

SPACES = {
    "vector": Box(-1, 1, (3,), np.float64),
    "number": Box(-1, 1, ()),
    "discrete": Discrete(9, start=-4),
    "multidiscrete": MultiDiscrete([[2, 3], [4, 2]], start=[[1, 0], [0, -1]]),
    "tuple": Tuple([Discrete(32), Discrete(11), Discrete(2), Text(3)]),
    "nested": Dict(z=Box(-1, 1, (2,)), a=Tuple([MultiBinary(2), Dict(k=Discrete(3, start=5))])),
    "channels last": Box(0, 255, (6, 7, 3), np.uint8),
    "image and flags": Dict(screen=Box(0, 255, (32, 33, 2), np.uint8), door=Discrete(2)),
    "image and numbers": Dict(screen=Box(0, 255, (32, 32), np.uint8), speed=Box(-9, 9, (2,))),
}


class Noise(gymnasium.Env):
    """Shows random observations for twelve steps."""

    def __init__(self, observations, actions=Discrete(5, start=-2)):  # noqa: B008
        self.observation_space, self.action_space = copy.deepcopy(observations), actions

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self._steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        self._steps += 1
        return self.observation_space.sample(), 0.0, self._steps == 12, False, {}


def agent_for(space, stack=1):
    """As its file gives it. Each action's weights sum to little, so that the actions vary."""
    spec = EnvSpec(stack=stack, channel_axis="auto", goal_input=False)
    signature = dataclasses.replace(spec.signature_of(space, Noise(space).action_space), has_masks=False)
    model = QNetwork(Layout(observation=signature.observation_shape, actions=5), np.random.default_rng(0))
    weights = model.head.advantage[0].W.array
    weights -= 0.99 * weights.mean(axis=int(weights.shape[1] > 1), keepdims=True)
    model.environment = dataclasses.replace(spec, signature=signature)
    chainerdqn.save_model(model, "agent.npz")
    return chainerdqn.load_agent("agent.npz")


def as_json(value):
    """As a service gets it: lists, floats of 64 bits, and keys in another order."""
    text = json.dumps(value, default=lambda array: array.tolist())
    return json.loads(text, object_pairs_hook=lambda pairs: dict(reversed(pairs)))
