"""The scores that a run reports, on tasks whose exact values are known."""

import itertools
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.envs import trial
from chainerdqn.training import evaluator

from ..support import SHORT_RUNS, assert_same_run, records
from .known import BEST_ON_THE_LAKE, FROZEN, Coins, Table, always, blackjack_value, hits_below, lake_value


def train(model, env, steps, every, out="run", **changes):
    return chainerdqn.train(
        "mlp", model=model, env=env, steps=steps, out=out, **FROZEN | {"eval_every": every} | changes
    )


@pytest.mark.parametrize(
    ("env", "model", "value", "budget"),
    [
        ("FrozenLake-v1", Table(np.eye(4)[BEST_ON_THE_LAKE]), lambda: lake_value(np.eye(4)[BEST_ON_THE_LAKE]), 300),
        ("FrozenLake-v1", Table(np.eye(4)[[1] * 16]), lambda: lake_value(np.eye(4)[[1] * 16]), 100),
        ("Blackjack-v1", hits_below(17), lambda: blackjack_value(17), 40),
    ],
    ids=["best on the lake", "rare wins on the lake", "blackjack"],
)
@pytest.mark.slow
def test_fresh_games_cover_the_exact_value_and_average_to_it(monkeypatch, env, model, value, budget):
    monkeypatch.setattr(evaluator, "PERIODIC", budget / 40)
    monkeypatch.setattr(evaluator, "PLAYOFFS", 0)
    train(model, env, 2400, 40)
    evaluations, exact = records("run", "evaluation")[10:], value()
    assert np.mean([each["low"] <= exact <= each["high"] for each in evaluations]) >= 0.92
    scores = [each["score"] for each in evaluations]
    assert abs(np.mean(scores) - exact) < 3 * np.std(scores) / len(scores) ** 0.5


def test_the_final_score_and_random_plays_are_in_the_result_the_records_and_the_words(capsys):
    run = train(Table(np.eye(4)[BEST_ON_THE_LAKE]), "FrozenLake-v1", 8000, 10**6, quiet=False)
    final, random, said = run.final, run.final.random, capsys.readouterr().err
    assert final.low < lake_value(np.eye(4)[BEST_ON_THE_LAKE]) < final.high and not final.findings
    assert random.low <= lake_value(np.full((16, 4), 0.25)) < random.high
    keys = ("score", "low", "high", "games")
    for record, result in zip(run.metrics[-2:], (random, final), strict=True):
        assert [record[key] for key in keys] == [getattr(result, key) for key in keys]
    assert f"The final model scores {final.score:.4g} (95% interval {final.low:.4g} to" in said
    assert f"Random play scores {random.score:.4g}" in said and f"a score of {final.score:.4g} (95%" in str(run)


class Uneven(Coins):
    """Most games are short, and only the long ones are won."""

    def reset(self, **options):
        result = super().reset(**options)
        self.length, self.chances = (30, (1, 1)) if self.np_random.random() < 0.2 else (1, (0, 0))
        return result


def test_all_evaluations_take_about_a_tenth_of_the_steps():
    Coins.steps_in_all = 0
    train(always(1), Uneven, 8000, 2000)
    assert 0.08 < (Coins.steps_in_all - 5 * trial.STEPS) / 8000 - 1 < 0.13


def test_a_batch_does_not_favour_short_games(monkeypatch):
    monkeypatch.setattr(evaluator, "PERIODIC", 25)
    train(always(1), Uneven, 320, 16)
    assert np.mean([each["score"] for each in records("run", "evaluation")]) == pytest.approx(0.2, abs=0.04)


def test_a_tight_interval_needs_fewer_games(monkeypatch):
    monkeypatch.setattr(evaluator, "FINAL", 1)
    sure = train(always(1), lambda: Coins((1, 1)), 400, 10**6, out="sure").final
    noisy = train(always(1), Coins, 400, 10**6, out="noisy").final
    assert (sure.games, sure.low, sure.high, noisy.games) == (32, 1, 1, 400)


@pytest.mark.parametrize("count", [1, 5, 70])
@pytest.mark.parametrize("env", [Coins, lambda: gymnasium.vector.SyncVectorEnv([Coins] * 3)], ids=["single", "vector"])
def test_a_given_number_of_games_is_kept(count, env):
    train(always(1), env, 90, 40, eval_episodes=count)
    assert [each["games"] for each in records("run") if each["kind"] in ("evaluation", "final")] == [count] * 3


def test_a_score_that_stopped_the_run_is_no_part_of_the_final_one():
    class StopAtAPerfectScore(chainerdqn.Callback):
        def on_evaluation(self, run, evaluation):
            if evaluation.score == 1:
                run.stop()

    finals = [
        train(always(0), Coins, 10**6, 8, out=f"{seed}", seed=seed, eval_episodes=2, callbacks=StopAtAPerfectScore())
        for seed in range(8)
    ]
    assert np.mean([run.final.score for run in finals]) < 0.6


class Rotation(chainerdqn.Callback):
    """Gives the model another action before each evaluation."""

    def __init__(self, actions, every):
        self.actions, self.every = actions, every

    def on_step(self, run):
        if run.steps % self.every == 0:
            run.model.values.array[:] = always(self.actions[run.steps // self.every - 1]).values.array


def test_a_lucky_evaluation_does_not_take_best(monkeypatch):
    """One good model is followed by many bad ones, of which some get the better score."""
    monkeypatch.setattr(evaluator, "PLAYOFFS", 1)
    actions, luckiest_was_bad = [0, 1, *[0] * 8], 0
    for seed in range(5):
        run = train(always(0), Coins, 600, 60, out=f"{seed}", seed=seed, callbacks=Rotation(actions, 60))
        assert chainerdqn.load_model(run.folder / "best.npz", into=always(0)).values.array.argmax() == 1
        scores = [each["score"] for each in records(run.folder, "evaluation")]
        luckiest_was_bad += max(scores[2:]) >= scores[1]
    assert luckiest_was_bad >= 3


def test_best_is_the_model_of_the_last_evaluation_that_took_it_and_evaluating_changes_no_weight():
    settings = SHORT_RUNS["mlp"] | {"learning_rate": 0.02, "envs": 3}
    chainerdqn.train("mlp", steps=800, out="run", **settings | {"eval_every": 100})
    *_, best = (each for each in records("run", "evaluation") if each["best"])
    chainerdqn.train("mlp", steps=best["step"], out="short", **settings)
    assert Path("run/best.npz").read_bytes() == Path("short/model.npz").read_bytes()


def test_playoffs_and_the_final_evaluation_resume_exactly():
    settings = SHORT_RUNS["mlp"] | {"env": "Blackjack-v1", "envs": 3, "eval_every": 200, "update_every": 16}
    chainerdqn.train("mlp", steps=1200, out="whole", **settings)
    chainerdqn.train("mlp", steps=400, out="parts", **settings)
    for steps in (999, 1200, 1200):
        chainerdqn.resume("parts", steps=steps, quiet=True)
    assert_same_run("whole", "parts")
    assert len(records("parts", "final")) == 1


def test_a_simulator_that_allows_few_instances_is_evaluated_on_those():
    licences = itertools.count()

    def make():
        if next(licences) >= 10:
            raise OSError("no licence is left")
        return Coins()

    assert train(always(1), make, 400, 200).final.games > 10


def test_an_environment_that_fails_in_the_final_evaluation_loses_no_training():
    def make():
        def reward(value):
            if Path("run/model.npz").exists():
                raise OSError("the simulator is gone")
            return value

        return gymnasium.wrappers.TransformReward(Coins(), reward)

    with pytest.raises(OSError, match="Saved at step 80"):
        train(always(1), make, 80, 10**6)
    assert chainerdqn.resume("run", env=Coins, model=always(0), quiet=True).final.games == 8


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 3 * (1 + 0.5 + 0.25 + 0.125)),
        ({"rewards": "clip"}, 1 + 0.5 + 0.25 + 0.125),
        ({"max_steps": 3}, 3 * (1 + 0.5) + 0.25 * 7),
    ],
)
def test_the_value_stands_beside_the_discounted_return_that_is_learnt_from(settings, expected):
    def make():
        return gymnasium.wrappers.TransformReward(Coins(length=4), lambda reward: 3)

    train(Table([[2, 7]]), make, 16, 16, gamma=0.5, **settings)
    assert {(each["value"], each["return"]) for each in records("run") if "value" in each} == {(7, expected)}
