"""What `general` makes of chance, odd units and dead ends."""

import dataclasses

import chainer
import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.agent.objectives import QLearning
from chainerdqn.bench.scorecard import FAMILIES, TaskEnv, random_mdp
from chainerdqn.loops.adaptive import reward_size
from chainerdqn.loops.novelty import Novelty
from chainerdqn.networks import Layout, QNetwork, as_network
from chainerdqn.networks.inference import predict
from chainerdqn.networks.units import ValueUnits

from ..support import SMALL, Tiny, assert_same_run

QUICK = SMALL | {"hidden": (32, 32), "batch_size": 32, "update_every": 4, "target_every": 64, "learning_rate": 3e-3}


def learnt(task, steps, **settings):
    return chainerdqn.train(env=lambda: TaskEnv(task), steps=steps, **QUICK | settings).model


def test_the_unit_of_the_rewards_changes_nothing_but_the_unit_of_the_values():
    task = random_mdp(5, 0)
    tasks = {factor: dataclasses.replace(task, rewards=task.rewards * factor) for factor in (1, 2.0**20, 2.0**-20)}
    usual, *others = (predict(learnt(each, 800), task.features) / factor for factor, each in tasks.items())
    for values in others:
        np.testing.assert_allclose(values, usual, rtol=1e-3)


@pytest.mark.parametrize(("family", "level"), [("outliers", 1e8), ("scale", 1e-6), ("risk", 10), ("distraction", 12)])
@pytest.mark.slow
def test_it_learns(family, level):
    task = FAMILIES[family][0](level, 0)
    model = learnt(task, 16_000)
    assert task.score(lambda rows: predict(model, rows).argmax(axis=1)) > 0.7


class Prize(gymnasium.Env):
    """Action 1 earns 5,000 and action 0 nothing, and that is all."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), 5000.0 * action, True, False, {}


def own_loss(online, target, batch):
    assert batch.returns.max() < 10 and online(batch.observations).array.max() < 10
    return QLearning()(online, target, batch)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"double": True},
        {"quantiles": 4},
        {"alpha": 0.6},
        {"trace_decay": None},
        {"loss": own_loss},
        {"model": Tiny},
    ],
)
def test_q_values_are_in_the_unit_of_the_rewards(settings):
    settings = settings | {"model": Tiny(), "learning_rate": 0.03} if "model" in settings else settings
    run = chainerdqn.train(env=Prize, steps=1500, **QUICK | settings, novelty=0)
    assert chainerdqn.load_agent(run.model).q_values(np.ones(1, np.float32))[1] == pytest.approx(5000, rel=0.1)


def test_initial_weights_keep_their_units():
    first = chainerdqn.train(env="CartPole-v1", steps=300, out="first", **QUICK).model
    second = chainerdqn.train(env="Acrobot-v1", steps=40, **QUICK).model
    again = chainerdqn.train(env="CartPole-v1", steps=40, seed=1, init="first", **QUICK).model
    assert first.value_units.scale == again.value_units.scale == pytest.approx(second.value_units.scale)
    np.testing.assert_allclose(first.standardizer.input_factor, again.standardizer.input_factor)


def test_initial_weights_keep_their_scale_though_the_first_reward_comes_late():
    class LatePrize(Prize):
        is_due = False

        def step(self, action):
            return super().step(action * self.is_due)

    class Switch(chainerdqn.Callback):
        def on_step(self, run):
            LatePrize.is_due = run.steps > 100

    model = Tiny()
    as_network(model).value_units = ValueUnits(scale=1e9)
    chainerdqn.train("general", env=LatePrize, model=model, callbacks=Switch(), steps=400, **SMALL, target_every=64)
    assert 1e6 < model.value_units.scale < 1e9


@pytest.mark.parametrize(
    ("recipe", "settings"),
    [("mlp", {"warmup": 20}), ("pqn", {"envs": 8, "stack": 1}), ("general", {"double": True, "munchausen": None})],
)
def test_updates_that_know_no_knee_drop_that_of_the_initial_weights(recipe, settings):
    model = Tiny()
    as_network(model).value_units = ValueUnits(scale=7.0, knee=0.01, idle_value=-3.0)
    chainerdqn.train(recipe, env=Prize, model=model, steps=40, **SMALL, **settings)
    assert model.value_units.scale >= 7 and model.value_units == ValueUnits(scale=model.value_units.scale)


def test_the_bonus_is_added_to_the_scaled_returns_until_its_end():
    returns = []

    def loss(online, target, batch):
        returns.append(batch.returns)
        return QLearning()(online, target, batch)

    chainerdqn.train(env="MountainCar-v0", loss=loss, steps=400, n_step=1, novelty_steps=100, **SMALL)
    early, last = returns[1], returns[-1]  # the first batch is a trial
    assert last == pytest.approx([-0.2] * len(last))
    assert -0.2 < early.min() < early.max() < 0.1


def test_the_bonus_falls_only_where_the_visits_were():
    rng = np.random.default_rng(0)
    novelty, (here, there) = Novelty(2, rng), np.array([[[0, 0]], [[3, 3]]], np.float32)
    novelty.fit(rng.standard_normal((100, 2), np.float32))
    assert novelty.visit(here.repeat(6, axis=0), 0.5) == pytest.approx([0.5] * 6)
    assert novelty.visit(there, 0) == 1


def test_idling_is_only_given_up_where_waiting_never_works():
    maze = FAMILIES["dead-ends"][0](3, 0)
    assert learnt(maze, 600).value_units.idle_value < -1e9
    with_cliff = dataclasses.replace(maze, rewards=np.where(maze.rewards > 0, -1.0, maze.rewards))
    assert learnt(with_cliff, 600).value_units.idle_value == pytest.approx(0.75 * -0.005 / (1 - 0.995))
    assert learnt(FAMILIES["chance"][0](0.5, 0), 2000).value_units.idle_value is None


class Thermostat(gymnasium.Env):
    """Each step has a cost, and the lowest is that of staying in the middle."""

    observation_space, action_space = gymnasium.spaces.Discrete(5), gymnasium.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.level = self.steps = 0
        return 0, {}

    def step(self, action):
        self.level, self.steps = min(max(self.level + action - 1, 0), 4), self.steps + 1
        return self.level, -1.0 - abs(self.level - 2), False, self.steps == 50, {}


def test_an_agent_stays_where_that_costs_least_before_its_values_have_summed_the_costs():
    policy = chainerdqn.load_agent(chainerdqn.train(env=Thermostat, steps=600, **QUICK)).policy()
    assert len({policy(2) for _ in range(30)}) == 1


def test_a_resume_goes_on_in_the_middle_of_a_draw_and_of_idling():
    class Stop(chainerdqn.Callback):
        def on_step(self, run):
            if run.steps == 301:
                run.stop()

    maze = FAMILIES["dead-ends"][0](3, 0)
    learnt(maze, 900, out="whole", alpha=0.5), learnt(maze, 900, out="parts", alpha=0.5, callbacks=Stop())
    chainerdqn.resume("parts", env=lambda: TaskEnv(maze), quiet=True)
    assert_same_run("whole", "parts")


@pytest.mark.parametrize(("idle_value", "actions"), [(None, {0}), (0.0, {0, 1}), (9.0, {0})])
def test_a_policy_leaves_a_move_that_changes_nothing_unless_staying_is_best(idle_value, actions):
    model = QNetwork(Layout(observation=(1,), actions=3))
    with chainer.no_backprop_mode():
        model.head.advantage[0].b.array[:] = 10, 8, -5
    model.value_units, here = ValueUnits(idle_value=idle_value), np.zeros(1, np.float32)
    agent = chainerdqn.load_agent(model)
    policy = agent.policy()
    assert {policy(here) for _ in range(8)} == {agent.act(here) for _ in range(8)} == {0}
    assert {policy(here) for _ in range(50)} | {0} == {0} | {agent.act(here) for _ in range(50)} == actions
    assert {policy.reset() or policy(here) for _ in range(50)} == {0}


def test_a_squared_cost_keeps_its_scale_once_most_steps_cost_next_to_nothing():
    errors = np.r_[np.random.default_rng(0).normal(0, 0.01, 900), np.geomspace(0.01, 3, 100)]
    costs = -(errors**2)
    assert reward_size(costs) == pytest.approx(-5 * costs.mean())
    assert reward_size(np.r_[costs, -1e4]) == pytest.approx(-5 * costs.mean())
