import numpy as np
import pytest
from scipy import stats

from chainerdqn.evaluation.estimates import estimate, student

# Each draws scores, and has a known mean.
TASKS = {
    "normal": (lambda rng, size: rng.normal(1e6, 1, size), 1e6),
    "skewed": (lambda rng, size: rng.exponential(1, size), 1),
    "rare wins": (lambda rng, size: 1.0 * (rng.random(size) < 0.05), 0.05),
    "even odds": (lambda rng, size: 1.0 * (rng.random(size) < 0.5), 0.5),
    "rare disasters": (lambda rng, size: rng.normal(size=size) - 100 * (rng.random(size) < 0.04), -4),
}


@pytest.mark.parametrize("freedom", [1, 1.5, 2, 2.5, 3, 4.2, 10, 1000])
def test_the_quantile_is_scipys(freedom):
    assert student(freedom) == pytest.approx(stats.t.ppf(0.975, freedom), rel=0.002 if freedom % 1 == 0 else 0.05)


@pytest.mark.parametrize("games", [2, 5, 30, 300])
@pytest.mark.parametrize("task", TASKS)
def test_the_interval_covers_the_true_mean(task, games):
    (draw, mean), rng = TASKS[task], np.random.default_rng(0)
    estimates = [estimate(draw(rng, games).tolist(), draw(rng, 100)) for _ in range(300)]
    assert np.mean([each.low <= mean <= each.high for each in estimates]) >= 0.93


def test_with_many_games_it_is_students_interval():
    scores = np.random.default_rng(0).normal(size=5000)
    expected = stats.t.interval(0.95, len(scores) - 1, scores.mean(), stats.sem(scores))
    result = estimate(scores.tolist())
    assert (result.low, result.high) == pytest.approx(expected, abs=0.001)
    assert result.error == pytest.approx(stats.sem(scores))


def test_games_that_agree_leave_room_only_for_scores_that_are_known_to_be_possible():
    assert estimate([0.1] * 7)[2:] == pytest.approx((0.1, 0.1, 0), abs=1e-15)
    _, _, low, high, _ = estimate([1.0] * 100, [0.0])
    assert high == 1 and low == pytest.approx(0.97, abs=0.002)
    assert estimate([3.0]) == (3, 1, None, None, None)


@pytest.mark.parametrize("games", [(3, 40), (30, 5), (300, 30)])
@pytest.mark.parametrize("task", TASKS)
def test_equal_policies_seldom_seem_to_differ(task, games):
    (draw, _), rng = TASKS[task], np.random.default_rng(0)
    pairs = [[estimate(draw(rng, count).tolist(), draw(rng, 100)) for count in games] for _ in range(150)]
    assert np.mean([one.is_above(other) or other.is_above(one) for one, other in pairs]) <= 0.07
