import json

import pytest

from chainerdqn.bench import learning


def test_the_watch_keeps_the_first_test_whose_mean_reaches_the_target():
    watch, games_played = learning.Stopwatch(10), []
    for steps, scores in [(1, [99]), (5000, [9]), (10_000, [11, 0]), (15_000, [10]), (20_000, [99])]:
        watch.step(steps, lambda games, seed, scores=scores: games_played.append(games) or scores)
    assert games_played == [3, 3, 20, 3, 20]
    assert watch.result(20_000, lambda *_: [1, 2], 0).items() >= {"steps_to_target": 15_000, "score": 1.5}.items()


@pytest.mark.parametrize("peer", [[], ["--peer"]])
def test_a_short_run_does_not_reach_the_target(cli, no_curve, peer):
    if peer:
        pytest.importorskip("stable_baselines3")
    outcome = cli("bench", "learning", "--tasks", "CartPole-v1", "--seeds", 3, "--steps", 256, "--json", *peer)
    result = json.loads(outcome.out)
    assert (result["seed"], result["steps"], result["steps_to_target"]) == (3, 256, None)
    assert 8 <= result["score"] < 475 and "never" in learning.table([result])


def test_a_task_needs_a_target(cli):
    cli("bench", "learning", "--tasks", "Pong").refused("no target")
