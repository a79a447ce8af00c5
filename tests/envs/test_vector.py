import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers.vector import DictInfoToList, TransformReward

import chainerdqn
from chainerdqn.agent import QLearning

from ..support import SHORT_RUNS, Tiny, assert_same_run, records
from .support import SHORT, Clock, mask_at, stored_items

SETTINGS = SHORT | {"n_step": 1, "gamma": 0.5, "eval_every": 40, "eval_episodes": 2}


def assert_only_true_transitions(folder, steps):
    batch = stored_items(folder)
    (time, mark), (next_time, next_mark) = batch.observations.T, batch.next_observations.T
    assert steps <= len(time) < steps + 3 and np.array_equal(mark, next_mark)
    assert np.array_equal(next_time, time + 1) and np.array_equal(batch.returns, next_time)
    assert np.array_equal(batch.discounts == 0, next_time == 2 + (8 * mark).astype(int))
    assert np.array_equal(batch.extras["mask"], [mask_at(each) for each in time])
    episodes = records(folder, "episode")
    assert episodes and all(each["score"] == sum(range(each["length"] + 1)) for each in episodes)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("masks", "is_wrapped"), [("info", True), ("info", "list"), ("method", False)])
def test_no_transition_crosses_a_reset_and_a_resume_is_exact(mode, masks, is_wrapped):
    def vector():
        env = SyncVectorEnv([lambda: Clock(masks)] * 3, copy=False, autoreset_mode=mode)
        if is_wrapped == "list":
            return DictInfoToList(env)
        return TransformReward(env, lambda rewards: rewards) if is_wrapped else env

    chainerdqn.train("mlp", env=vector, steps=100, out="whole", **SETTINGS)
    chainerdqn.train("mlp", env=vector, steps=50, out="run", **SETTINGS)
    for steps in (51, 52, 53, 100):
        instance = vector()
        chainerdqn.resume("run", env=instance if masks == "info" else vector, steps=steps, quiet=True)
    assert not instance.unwrapped.closed
    assert_same_run("whole", "run")
    assert_only_true_transitions("run", 100)
    assert len(records("run", "evaluation")) == 2
    result = chainerdqn.evaluate("run", 4, env=vector)
    assert result.scores == [sum(range(length + 1)) for length in result.lengths] and len(result.scores) == 4
    assert result.scores[::3] == chainerdqn.evaluate("run", 4, env=Clock).scores[::3]


def test_a_vector_that_has_run_too_long_starts_new_episodes(monkeypatch, capsys):
    monkeypatch.setattr("chainerdqn.envs.batch.LONGEST_RESTORABLE", 40)
    chainerdqn.train("mlp", env=SyncVectorEnv([Clock] * 3), steps=50, out="run", **SETTINGS)
    for steps in (70, 100):
        chainerdqn.resume("run", env=SyncVectorEnv([Clock] * 3), steps=steps, quiet=True)
    assert capsys.readouterr().err.count("is not played again") == 1
    assert_only_true_transitions("run", 100)


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.posix
def test_an_asynchronous_vector_trains_and_is_evaluated():
    vector = AsyncVectorEnv([Clock] * 2, context="fork")  # any other child could not import the tests
    chainerdqn.train("mlp", env=vector, steps=50, out="run", **SETTINGS)
    vector.close()
    assert_only_true_transitions("run", 50)


def test_a_vector_with_no_single_environments_in_it():
    vector = gymnasium.make_vec("CartPole-v1", 4, vectorization_mode="vector_entry_point")
    chainerdqn.train("mlp", env=vector, steps=200, out="run", **SETTINGS)
    batch = stored_items("run")
    position, speed = batch.observations.T[:2]
    assert np.allclose(batch.next_observations[:, 0], position + 0.02 * speed, atol=1e-6) and (batch.returns == 1).all()
    assert records("run", "episode")


@pytest.mark.parametrize("recipe", ["async", "mspacman", "pqn"])
@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
def test_the_other_loops_take_a_vector_and_learn_only_from_true_steps(recipe, mode):
    def vector():
        return SyncVectorEnv([Clock] * 3, autoreset_mode=mode)

    def loss(online, target, batch):
        if batch.discounts[0] != 0.5:  # it is no trial
            assert np.array_equal(batch.next_observations, batch.observations + np.float32([1, 0]))
            batches.append(batch)
        return QLearning()(online, target, batch)

    batches, own = [], {"env": vector, "loss": loss}
    settings = SHORT_RUNS[recipe] | own
    chainerdqn.train(recipe, model=Tiny(4), steps=70, out="whole", **settings)
    chainerdqn.train(recipe, model=Tiny(4), steps=37, out="parts", **settings)
    chainerdqn.resume("parts", model=Tiny(4), steps=70, quiet=True, **own)
    assert_same_run("whole", "parts")
    assert batches


def test_a_callback_hears_of_every_step_of_a_round_and_changes_nothing():
    heard = []
    watch = type("Watch", (chainerdqn.Callback,), {"on_step": lambda self, run: heard.append(run.steps)})()
    chainerdqn.train("mlp", env=SyncVectorEnv([Clock] * 5), steps=83, callbacks=watch, out="watched", **SETTINGS)
    chainerdqn.train("mlp", env=SyncVectorEnv([Clock] * 5), steps=83, out="alone", **SETTINGS)
    assert heard == list(range(1, 84))
    assert_same_run("watched", "alone")


@pytest.mark.parametrize("recipe", ["mlp", "pqn"])
def test_a_resume_on_another_kind_of_environment_names_the_right_one(recipe, capsys):
    def vector(size):
        return lambda: SyncVectorEnv([Clock] * size)

    chainerdqn.train(recipe, env=vector(3), steps=6, eval_every=0, out="run", quiet=True, envs=2)
    assert "envs has no effect" in capsys.readouterr().err
    for other in (Clock, vector(2)):
        with pytest.raises(chainerdqn.InputError, match="pass a function that makes a VectorEnv of 3"):
            chainerdqn.resume("run", env=other, steps=12)
