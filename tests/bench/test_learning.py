import dataclasses
import json
import sys

import gymnasium
import numpy as np
import pytest

from chainerdqn.bench import learning, scorecard


def test_the_watch_keeps_the_first_test_whose_mean_reaches_the_target():
    watch, games_played = learning.Stopwatch(10), []
    for steps, scores in [(1, [99]), (5000, [9]), (10_000, [11, 0]), (15_000, [10]), (20_000, [99])]:
        watch.step(steps, lambda games, seed, scores=scores: games_played.append(games) or scores)
    assert games_played == [3, 3, 20, 3, 20]
    assert watch.result(20_000, lambda *_: [1, 2], 0).items() >= {"steps_to_target": 15_000, "score": 1.5}.items()


@pytest.mark.parametrize(
    ("peer", "module"), [([], "chainer"), (["--peer"], "stable_baselines3"), (["--peer", "sbx"], "sbx")]
)
def test_a_short_run_does_not_reach_the_target(cli, peer, module):
    pytest.importorskip(module)
    outcome = cli("bench", "learning", "--tasks", "CartPole-v1", "--seeds", 3, "--steps", 256, "--json", *peer)
    result = json.loads(outcome.out)
    assert (result["seed"], result["steps"], result["steps_to_target"]) == (3, 256, None)
    assert 8 <= result["score"] < 475 and "never" in learning.table([result])


def test_a_task_needs_a_target(cli):
    cli("bench", "learning", "--tasks", "Pong").refused("no target")


def test_a_peer_needs_its_settings_and_its_package(cli, monkeypatch):
    cli("bench", "learning", "--peer", "sbx", "--tasks", "CartPole-v1", "Taxi-v4").refused("no settings in the zoo")
    monkeypatch.setitem(sys.modules, "torch", None)
    cli("bench", "learning", "--peer", "sbx", "--tasks", "CartPole-v1").refused("pip install sbx-rl")


@pytest.mark.parametrize("family", scorecard.FAMILIES)
def test_a_tasks_computed_value_is_what_its_environment_pays(family):
    make, levels = scorecard.FAMILIES[family]
    task = make(levels[0], 0)
    env, scores, (states, actions, _) = (
        scorecard.TaskEnv(task),
        np.zeros(400 if task.chances[..., -1].any() else 25),
        task.chances.shape,
    )
    space = task.action_space
    space.seed(0)
    for game in range(len(scores)):
        _, is_over = env.reset(seed=game), False
        while not is_over:
            _, reward, terminated, truncated, _ = env.step(space.sample())
            scores[game], is_over = scores[game] + reward, terminated or truncated
    random = task.value(np.full((states, actions), 1 / actions))
    assert scores.mean() == pytest.approx(random, abs=4 * scores.std() / len(scores) ** 0.5 + 1e-6)
    if not task.needs_memory:
        is_plain = isinstance(space, gymnasium.spaces.Discrete)
        chosen = (
            np.arange(64 * states) % actions if is_plain else np.array([space.sample() for _ in range(64 * states)])
        )
        assert abs(task.score(lambda rows: chosen)) < 0.05


def test_only_a_policy_that_remembers_the_cue_scores():
    task, seen = scorecard.FAMILIES["memory"][0](5, 0), []
    assert task.score(lambda rows: (rows[:, 0] > 0).astype(int)) == 0
    assert abs(task.score(lambda rows: seen.append(rows) or (seen[0][:, 0] > 0).astype(int))) == 1


def test_the_best_choice_in_each_dimension_scores_one():
    task = scorecard.FAMILIES["precision"][0](0.25, 0)
    best = np.linspace(-1, 1, 401)[task.rewards[..., 0].argmax(axis=1)]
    assert task.score(lambda rows: best.repeat(len(rows) // 10)[:, None]) == pytest.approx(1)
    task = scorecard.FAMILIES["dimensions"][0](3, 0)
    task = dataclasses.replace(task, rewards=0 * task.rewards, chances=task.chances[:, :1].repeat(4, axis=1))
    best = np.c_[np.zeros(20, int), task.earnings.argmax(axis=2)]
    assert task.score(lambda rows: best.repeat(len(rows) // 20, axis=0)) == pytest.approx(1)


def test_the_scorecard_reports_each_level(cli):
    lines = cli("bench", "learning", "--scorecard", "--tasks", "delay", "--steps", 64, "--json").out.splitlines()
    results = [json.loads(line) for line in lines]
    assert [each["level"] for each in results] == list(scorecard.FAMILIES["delay"][1])
    assert all(-1 <= each["score"] <= 1 for each in results) and "| delay " in scorecard.table(results)
    cli("bench", "learning", "--scorecard", "--tasks", "luck").refused("no family 'luck'")
