"""Periodic evaluation of agents whose games do not end."""

import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.envs import trial
from chainerdqn.training import games

from ..support import SHORT_RUNS, Tiny, assert_same_run, records

SETTINGS = SHORT_RUNS["mlp"] | {"warmup": 10**6, "eval_every": 200, "eval_episodes": 3}


class Corridor(gymnasium.Env):
    """Whatever the agent does, a game has `length` steps. Each gives `reward`, and the last gives 5 more."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, length, reward):
        self.length, self.reward, self.total = length, reward, 0

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps, self.total = self.steps + 1, self.total + 1
        is_over = self.steps == self.length
        return np.zeros(1, np.float32), self.reward + 5 * is_over, is_over, False, {}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(games, "PATIENCE", 10)
    monkeypatch.setattr(games, "ENDLESS", 40)


def evaluations(folder="run"):
    return [(each["step"], each["score"], each.get("unfinished")) for each in records(folder, "evaluation")]


@pytest.mark.parametrize(
    ("reward", "expected", "at_the_end"),
    [
        (0, [(step, 0, 2) for step in (200, 400, 600, 800)], 20),
        (-1, [(step, -10, 2) for step in (200, 400, 600, 800)], 20),
        (1, [(200, 40, 1), (600, 40, 1)], 80),
    ],
)
def test_endless_games_take_a_tenth_of_the_steps_and_resume_exactly(small_limits, reward, expected, at_the_end):
    made = []

    def make():
        made.append(Corridor(None, reward))
        return made[-1]

    chainerdqn.train("mlp", env=make, steps=800, out="run", **SETTINGS)
    assert evaluations() == expected
    assert sum(env.total for env in made) - 800 - 5 * trial.STEPS == 80 + at_the_end
    chainerdqn.train("mlp", env=make, steps=300, out="resumed", **SETTINGS)
    chainerdqn.resume("resumed", env=make, steps=800)
    assert_same_run("run", "resumed")


@pytest.mark.parametrize("reward", [0, -1, 1])
def test_games_as_long_as_those_of_training_are_played_out(small_limits, reward):
    chainerdqn.train("mlp", env=lambda: Corridor(90, reward), steps=200, out="run", **SETTINGS)
    assert evaluations() == [(200, 90 * reward + 5, None)]


def test_a_game_that_gains_is_played_to_its_time_limit(small_limits):
    chainerdqn.train("mlp", env=lambda: Corridor(None, 1), max_steps=300, steps=200, out="run", **SETTINGS)
    assert evaluations() == [(200, 300, None)]


def test_a_breakout_agent_that_never_fires_is_not_waited_for():
    class Idle(Tiny):
        def forward(self, x):
            return 0 * super().forward(x)

    settings = SHORT_RUNS["nature"] | {"env": "Breakout", "eval_every": 10, "eval_epsilon": 0}
    chainerdqn.train("nature", model=Idle(4), steps=20, out="run", **settings | {"warmup": 50})
    assert evaluations() == [(10, 0, 1)]
