import functools
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import chainerdqn
from chainerdqn.recipes import RECIPES
from chainerdqn.studies import comparison
from chainerdqn.studies.comparison import find_runs, group_runs
from chainerdqn.studies.plots import plot_comparison
from chainerdqn.studies.spread import Score, Spread, bootstrap, interquartile_mean
from chainerdqn.training import curves
from chainerdqn.training.folder import Config

from ..training.known import FROZEN, Coins, always


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 10, 33])
def test_the_interquartile_mean_is_scipys(count):
    scores = np.random.default_rng(count).normal(size=count)
    assert interquartile_mean(scores) == pytest.approx(stats.trim_mean(scores, 0.25))


def test_the_interval_is_scipys_stratified_bootstrap():
    rng = np.random.default_rng(0)
    strata = [rng.normal(0, 1, 10), rng.normal(5, 1, 6)]

    def statistic(*samples, axis):
        return stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    expected = stats.bootstrap(strata, statistic, method="percentile", random_state=rng).confidence_interval
    assert bootstrap(strata)[1:] == pytest.approx(tuple(expected), abs=0.04)


def write_runs(name, scores, evaluated=True, **settings):
    for seed, score in enumerate(scores):
        (folder := Path("study", f"{name}-{seed}")).mkdir(parents=True)
        Config("mlp", {"env": "CartPole-v1", "steps": 100, "seed": seed, "gamma": 0.9} | settings).write(folder)
        records = [{"kind": "episode", "step": 10, "score": -1e6}, {"kind": "episode", "step": 100, "score": score / 2}]
        records += [{"kind": "evaluation", "step": 100 if evaluated else 50, "score": score}]
        (folder / "metrics.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records) + '{"kind')


@pytest.mark.parametrize("recipe", ["general", "quick", "pqn"])
@pytest.mark.parametrize("own", [{}, {"epsilon_steps": 7}])
def test_runs_are_named_by_their_length_and_not_by_the_schedules_that_follow_it(recipe, own):
    runs = [RECIPES[recipe](steps=100_000).settings, RECIPES[recipe](steps=333_333, **own).settings]
    for score, settings in enumerate(runs):
        write_runs(str(score), [score])
        Config(recipe, settings).write(Path(f"study/{score}-0"))
    expected = [{name: settings[name] for name in ("steps", *own)} for settings in runs]
    assert [each.settings for each in chainerdqn.compare("study").groups] == [
        {"recipe": recipe} | each for each in expected[::-1]
    ]
    assert [label.split()[3:] for label in group_runs(find_runs("study"))] == [
        [f"{name}={value}" for name, value in each.items()] for each in expected
    ]


def test_groups_differences_and_a_verdict(cli):
    write_runs("low", [10, 11, 12, 13, 500])
    write_runs("high", [600, 610, 620, 630, 640], gamma=0.99, threads=2)
    result = json.loads(cli("compare", "study", "study/low-0", "--json", "--plot", "a.png").out)
    assert [(each["settings"], each["iqm"], len(each["runs"])) for each in result["groups"]] == [
        ({"recipe": "mlp", "gamma": 0.99}, 620, 5),
        ({"recipe": "mlp", "gamma": 0.9}, 12, 5),
    ]
    assert result["notes"] == ["CartPole-v1: recipe=mlp gamma=0.99 is clearly ahead."]
    with Image.open("a.png") as picture:
        assert picture.width == 880
    assert "| recipe=mlp gamma=0.99 |    5 | 620 |" in cli("compare", "study").out


@pytest.mark.parametrize(("other", "words"), [([3, 4, 5, 6, 7], "within the noise"), ([900, 901], "a group has 2")])
def test_it_says_when_the_seeds_are_too_few(other, words):
    write_runs("a", [1, 2, 3, 4, 5])
    write_runs("b", other, steps=101)
    note = chainerdqn.compare("study").notes[-1]
    assert words in note and "too few to tell" in note


def test_runs_are_found_at_any_depth_and_evaluated_alike_within_a_group():
    write_runs("a", [1])
    write_runs("deep/down/there/b", [2], seed=1, eval_epsilon=0.5)
    assert [group.settings["eval_epsilon"] for group in chainerdqn.compare(".").groups] == [0.5, None]


def test_all_runs_are_measured_alike():
    write_runs("a", [10])
    write_runs("b", [30], evaluated=False, gamma=0.5)
    result = chainerdqn.compare("study")
    assert [group.iqm for group in result.groups] == [15, 5] and "training episodes" in result.measure


def test_several_environments_are_normalised_and_pooled():
    for env, scale in (("CartPole-v1", 1), ("Acrobot-v1", 1000)):
        write_runs(f"low-{env}", [0, scale], env=env)
        write_runs(f"high-{env}", [3 * scale, 4 * scale], env=env, gamma=0.99)
    write_runs("only-one", [100], gamma=0.5)
    pooled = [group for group in chainerdqn.compare("study").groups if group.environment == "all, normalised"]
    assert [(group.settings["gamma"], group.iqm) for group in pooled] == [(0.99, 0.875), (0.9, 0.125)]


def test_runs_that_would_mislead_are_named(cli):
    write_runs("a", [1])
    write_runs("copy", [1])
    write_runs("short", [1], steps=1000)
    write_runs("new", [1], gamma=0.5)
    Path("study/new-0/metrics.jsonl").unlink()
    notes = "\n".join(chainerdqn.compare("study").notes)
    assert all(words in notes for words in ("copy-0 is left out", "short-0 has not reached", "new-0 is left out"))
    cli("compare", "study/new-0").refused("none of these runs")
    cli("compare", "nowhere").refused("does not exist")
    cli("compare", "study/a-0/metrics.jsonl").refused("is a file")
    cli("compare", "study", "--plot", "a.txt").refused(".png")


def test_there_is_no_verdict_while_a_run_is_unfinished():
    write_runs("a", [50, 51, 52, 53, 54], steps=105)
    write_runs("b", [1, 2, 3, 4, 5], steps=105, gamma=0.5)
    assert "clearly ahead" in chainerdqn.compare("study").notes[-1]
    (checkpoint := Path("study/b-3/checkpoints/000001-step-104")).mkdir(parents=True)
    assert chainerdqn.compare("study").notes == [
        "study/b-3 has not reached its length.",
        "CartPole-v1: there is no verdict until every run has reached its length.",
    ]
    checkpoint.rename(checkpoint.with_name("000002-step-105"))
    assert "clearly ahead" in chainerdqn.compare("study").notes[-1]


@pytest.mark.parametrize("function", [chainerdqn.compare, lambda study: group_runs(find_runs(study))])
def test_the_work_is_linear_in_the_runs(function, monkeypatch):
    def lines_run(count):
        for index in range(count):
            write_runs(f"{count}/{index}", [index], gamma=index // 2 / 100, env=("CartPole-v1", "Pong")[index % 2])
        lines = itertools.count()

        def trace(frame, event, argument):
            next(lines)
            return trace if frame.f_code.co_filename == comparison.__file__ else None

        sys.settrace(trace)
        try:
            function(f"study/{count}")
        finally:
            sys.settrace(None)
        return next(lines)

    monkeypatch.setattr("chainerdqn.studies.spread._RESAMPLES", 10)
    lines_run(4)  # fills the caches
    assert lines_run(80) < 1.05 * 8 * lines_run(10)


def test_high_scores_are_written_out_and_every_run_lies_inside_the_plot(monkeypatch):
    write_runs("high", [12_000, 23_456])
    result, figures = chainerdqn.compare("study"), []
    assert "| 17,728 | -55,053 to 90,509 |" in str(result)
    monkeypatch.setattr(curves, "save", lambda figure, path: figures.append(figure))
    plot_comparison(result, "scores.png")
    left, right = figures[0].axes[0].get_xlim()
    assert left < 12_000 < 23_456 < right


def simulated(rng, chances, games):
    """A group whose runs win each of so many games with these chances."""
    wins = rng.binomial(games, chances) / games
    return Spread([[Score(mean, (mean * (1 - mean) / (games - 1)) ** 0.5, games) for mean in wins]])


@pytest.mark.parametrize(("deviation", "games"), [(0, 50), (0.1, 10_000), (0.07, 50)])
def test_the_noise_of_the_games_is_told_from_that_of_the_seeds(deviation, games):
    rng = np.random.default_rng(0)
    spread = simulated(rng, rng.normal(0.5, deviation, 400).clip(0, 1), games)
    assert spread.game_noise == pytest.approx(0.5 / games**0.5, rel=0.05)
    assert spread.seed_noise == pytest.approx(deviation, abs=0.02)


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
def test_the_interval_covers_and_equal_settings_get_no_verdict(seeds, monkeypatch):
    monkeypatch.setattr("chainerdqn.studies.spread._RESAMPLES", 200)
    rng = np.random.default_rng(0)
    groups = [simulated(rng, rng.normal(0.5, 0.07, seeds), 50) for _ in range(300)]
    assert np.mean([low <= 0.5 <= high for low, high in map(Spread.interval, groups)]) >= 0.93
    assert np.mean([one.is_ahead_of(other) for one, other in itertools.pairwise(groups)]) <= 0.04


@pytest.mark.parametrize(
    ("seeds", "games", "words"),
    [(5, 100, "gamma=0.5 is clearly ahead"), (2, 100, "but other seeds may not"), (2, 4, "the games are too few")],
)
def test_real_runs_are_ranked_by_their_final_games(seeds, games, words):
    chances = (0.3, 0.7) if games > 10 else (0.48, 0.52)
    coins = functools.partial(Coins, chances)
    for seed, action in itertools.product(range(seeds), (0, 1)):
        settings = FROZEN | {"steps": 16, "eval_every": 99, "eval_episodes": games, "gamma": action / 2, "seed": seed}
        chainerdqn.train("mlp", env=coins, model=always(action), out=f"study/{action}-{seed}", **settings)
    result = chainerdqn.compare("study")
    assert words in str(result) and result.measure == "its final evaluation"
    for group in result.groups:
        exact = chances[group.settings["gamma"] > 0]
        assert group.low <= exact <= group.high
        assert group.game_noise == pytest.approx((exact * (1 - exact) / games) ** 0.5, rel=0.4)
