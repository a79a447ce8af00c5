"""Environments that break what training assumes of them. Each must be learnt as it was given."""

import json
import socket
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.utils import EzPickle
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

import chainerdqn
from chainerdqn.envs import trial
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.spec import EnvSpec

from ..support import SHORT_RUNS, Tiny, assert_same_run, building, records
from .support import SHORT, stored_items

SETTINGS = SHORT | {"envs": 4, "n_step": 1, "eval_every": 50, "eval_episodes": 2}


class Road(gymnasium.Env):
    """Shows how far it has come, and pays `prize` at its end, which a trial is too short to see."""

    observation_space, action_space = gymnasium.spaces.Box(0, 99, (1,)), gymnasium.spaces.Discrete(2)
    steps, length = 0, 20

    def __init__(self):
        self.prize, self.world = 1.0, {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.world["at"] = 0
        return np.float32([0]), {}

    def step(self, action):
        Road.steps += 1
        self.world["at"] += 1
        is_over = self.world["at"] == self.length
        return np.float32([self.world["at"]]), self.prize * is_over, is_over, False, {}


def rich():
    env = Road()
    env.prize = 7.0
    return env


def rebuilt_by_its_constructor():
    class Rebuilt(Road, EzPickle):
        def __init__(self):
            EzPickle.__init__(self)
            Road.__init__(self)

    env = Rebuilt()
    env.prize = 7.0
    return wrappers.RecordEpisodeStatistics(env)


def read_through_a_closure():
    inner = Road()
    return wrappers.TransformReward(inner, lambda reward: 7.0 * (inner.world["at"] == 20))


def holding_a_lock():
    env = rich()
    env.lock = threading.Lock()
    return env


def sharing_a_world(noise=0.0):
    world = {}

    def make():
        env = rich()
        env.world = world
        return wrappers.TransformObservation(env, lambda x: x + noise * np.random.default_rng().random(), None)

    return make


def existing_once(fails_in):
    open_ones = set()

    class Rig(Road):
        def __init__(self):
            super().__init__()
            self.prize = 7.0
            if fails_in == "making":
                self._connect()

        def _connect(self):
            if open_ones - {self}:
                raise OSError("the port is taken")
            open_ones.add(self)

        def reset(self, **options):
            self._connect()
            return super().reset(**options)

        def close(self):
            open_ones.discard(self)

    return Rig


def always_the_same_one():
    env = rich()
    return lambda: wrappers.TimeLimit(env, 99)


def closing_over_a_part():
    env = rich()
    world = env.world
    return wrappers.TransformReward(env, lambda reward: 7.0 * (world["at"] == 20))


def sharing_a_list_that_shows_late():
    class Basket(Road):
        items = []  # noqa: RUF012

        def reset(self, **options):
            self.items.clear()
            return super().reset(**options)

        def step(self, action):
            self.items.append(action)
            self.prize = len(self.items) - 13
            return super().step(action)

    return Basket


def taken_over_by_a_second():
    newest = []

    class Rig(Road):
        def __init__(self):
            super().__init__()
            self.prize, newest[:] = 7.0, [self]

        def step(self, action):
            if newest != [self]:
                sys.exit("the connection was taken over")
            return super().step(action)

    return Rig


CASES = {
    "part": (closing_over_a_part, "a copy of it is not the same"),
    "class": (sharing_a_list_that_shows_late, "stepping one moves the other"),
    "taken over": (taken_over_by_a_second, "taken over"),
    "EzPickle": (rebuilt_by_its_constructor, "a copy of it is not the same"),
    "closure": (read_through_a_closure, "a copy of it is not the same"),
    "lock": (holding_a_lock, "it cannot be copied"),
    "shared": (sharing_a_world, "stepping one moves the other"),
    "made once": (lambda: existing_once("making"), "the port is taken"),
    "connected once": (lambda: existing_once("reset"), "the port is taken"),
    "same": (always_the_same_one, "the same one again"),
}


def assert_the_task_was_learnt(folder):
    batch = stored_items(folder)
    assert np.allclose(batch.next_observations, batch.observations + 1, atol=0.1)
    assert {each["score"] for each in records(folder) if "score" in each} == {7}
    assert len(records(folder, "evaluation")) == 2 and Path(folder, "best.npz").exists()


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_one_instance_trains_is_evaluated_between_episodes_and_resumes_exactly(case, capsys):
    make, cause = CASES[case]
    chainerdqn.train("mlp", env=make(), steps=130, out="whole", **SETTINGS)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("One instance") and cause in line
    assert_the_task_was_learnt("whole")
    assert [each["step"] for each in records("whole", "evaluation")] == [60, 100]
    chainerdqn.train("mlp", env=make(), steps=55, out="parts", **SETTINGS)
    for steps in (60, 130):
        chainerdqn.resume("parts", env=make(), steps=steps, quiet=True)
    assert_same_run("whole", "parts")
    assert chainerdqn.evaluate("whole", 2, env=make()).scores == [7, 7]


def test_a_shared_world_is_noticed_through_noise(capsys):
    chainerdqn.train("mlp", env=sharing_a_world(noise=0.01), steps=130, out="run", **SETTINGS)
    said = capsys.readouterr().err
    assert "moves the other" in said and "does not repeat itself" in said
    assert_the_task_was_learnt("run")


def test_a_second_instance_that_waits_for_the_first_is_given_up(capsys, monkeypatch):
    monkeypatch.setattr(trial, "PATIENCE_SECONDS", 0.1)
    made, (silent, other_end) = [], socket.socketpair()

    def make():
        if made:
            silent.recv(1)
        made.append(rich())
        return made[0]

    with silent, other_end:
        chainerdqn.train("mlp", env=make, steps=130, out="run", **SETTINGS)
    assert "no answer within" in capsys.readouterr().err
    assert_the_task_was_learnt("run")


@pytest.mark.parametrize("envs", [1, 4])
def test_a_function_that_makes_another_task_each_time(envs, capsys):
    def make():
        offset = np.random.random()  # noqa: NPY002
        return wrappers.TransformReward(Road(), lambda reward: offset)

    chainerdqn.train("mlp", env=make, steps=130, out="run", **SETTINGS | {"envs": envs})
    assert ("learns them all" if envs > 1 else "is another task") in capsys.readouterr().err
    assert len({round(each["score"], 6) for each in records("run") if "score" in each}) == (5 if envs > 1 else 1)


def test_a_child_that_would_get_another_task_is_not_used(capsys, monkeypatch):
    monkeypatch.setattr(Road, "length", 10)
    chainerdqn.train("mlp", env=rich, steps=50, out="run", env_processes=2, **SETTINGS)
    assert "Road.length is 20 there, not 10" in capsys.readouterr().err
    assert {each["length"] for each in records("run", "episode")} == {10}


@pytest.mark.parametrize("name", ["envs", "env", "routes", "mean_log"])
def test_odd_attributes_do_no_harm(name, capsys):
    env = wrappers.TimeLimit(rich(), 99)
    odd = {"envs": 3, "env": env.unwrapped, "routes": np.array([np.zeros(2), np.zeros(3)], object), "mean_log": []}
    setattr(env.unwrapped, name, odd[name])
    chainerdqn.train("mlp", env=env, steps=4, **SETTINGS)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("recipe", ["general", "quick", "pqn", "async", "mspacman", None])
def test_every_recipe_does_with_one_instance(recipe, monkeypatch):
    monkeypatch.setattr("chainerdqn.recipes.survey.SURVEY_STEPS", 40)
    settings = SHORT_RUNS[recipe or "general"] | {"env": existing_once("making"), "eval_every": 50, "eval_episodes": 1}
    chainerdqn.train(recipe, model=Tiny(), steps=130, out="run", **settings)
    assert [each["score"] for each in records("run") if "score" in each] == [7] * 10


def test_a_vector_that_cannot_be_copied_is_lent_to_the_evaluation():
    chainerdqn.train("mlp", env=SyncVectorEnv([holding_a_lock] * 2), steps=140, out="run", **SETTINGS)
    assert_the_task_was_learnt("run")


@pytest.mark.parametrize("make", [rich, lambda: rich, lambda: gymnasium.make("FrozenLake-v1")])
def test_a_sound_environment_keeps_its_copies_at_the_cost_of_a_few_steps(make, capsys):
    Road.steps = 0
    chainerdqn.train("mlp", env=make(), steps=4, out="run", **SETTINGS)
    assert json.loads(Path("run/config.json").read_text())["envs"] == 4
    evaluated = 2 * SETTINGS["eval_episodes"] * Road.length
    assert Road.steps <= 5 * trial.STEPS + 4 + evaluated and not capsys.readouterr().err


def test_simulators_that_each_have_a_process_stay_several():
    with building("mlp", {"env": sharing_a_world()}, envs=2, env_processes=2) as (recipe, _):
        assert (recipe.parallel.envs, recipe.parallel.env_processes) == (2, 2)


def test_apex_refuses_an_instance_whose_copies_differ():
    with pytest.raises(chainerdqn.InputError, match="pass a function"):
        chainerdqn.train("apex", env=rebuilt_by_its_constructor())


class Centred(gymnasium.ObservationWrapper):
    running_mean = 0.0

    def observation(self, observation):
        self.running_mean += 0.1 * (observation - self.running_mean)
        return observation - self.running_mean


@pytest.mark.parametrize(
    ("wrap", "name"),
    [
        (wrappers.NormalizeObservation, "NormalizeObservation"),
        (lambda env: wrappers.TimeLimit(wrappers.NormalizeReward(env), 50), "NormalizeReward"),
        (lambda env: wrappers.vector.NormalizeObservation(SyncVectorEnv([lambda: env])), "NormalizeObservation"),
        (lambda env: SyncVectorEnv([lambda: wrappers.NormalizeObservation(env)]), "NormalizeObservation"),
        (lambda env: wrappers.NormalizeReward(Road()), "NormalizeReward"),
        (lambda env: AsyncVectorEnv([lambda: wrappers.NormalizeReward(env)]), "a wrapper in the vector"),
        (Centred, "Centred"),
    ],
)
def test_running_statistics_are_refused(wrap, name):
    with pytest.raises(chainerdqn.InputError, match=f"{name} keeps running statistics.*leave that wrapper out"):
        chainerdqn.train("mlp", env=lambda: wrap(gymnasium.make("CartPole-v1")))
    assert not Path("runs").exists()


def test_frozen_statistics_are_fine():
    env = wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
    env.update_running_mean = False
    assert chainerdqn.train("mlp", env=env, steps=10, **SETTINGS).steps == 10


def test_a_game_is_played_to_its_own_end_and_a_result_says_how_many_were_cut(monkeypatch):
    monkeypatch.setattr("chainerdqn.recipes.survey.SURVEY_STEPS", 10)
    run = chainerdqn.train(env=rich, steps=20, quiet=True)
    assert run.model.environment.max_steps is None
    whole, cut = (chainerdqn.evaluate(run, 3, env=env) for env in (rich, wrappers.TimeLimit(rich(), 5)))
    assert (whole.mean, whole.cut, cut.mean, cut.cut) == (7, 0, 0, 3)
    assert "3 games, none cut" in str(whole) and "3 games, 3 cut by a time limit" in str(cut)


def test_one_odd_game_is_no_sign_of_shared_state():
    class Odd(Road):
        games = 0

        def reset(self, *, seed=None, options=None):
            self.games += seed == self.__dict__.setdefault("first_seed", seed)
            return super().reset(seed=seed)

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward + 0.02 * (self.games == 3), *rest

    findings = trial.Trial(EnvMaker(EnvSpec(), Odd), several=True).findings
    assert (findings.alone, findings.varies, findings.repeats) == (None, False, True)
