"""What some games say about a policy's expected score."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainerdqn._support.messages import format_score

CONFIDENCE = 0.95
# An interval stops at the highest or the lowest score if so many games have had that very score, or if so many
# scores are known and the sample has stayed short of it.
_TIES_AT_A_LIMIT, _KNOWN_FOR_A_LIMIT = 3, 20


class Estimate(NamedTuple):
    """A mean score. A single game has no interval and no error."""

    score: float
    games: int
    low: float | None = None
    high: float | None = None
    # The mean's standard error.
    error: float | None = None

    def __str__(self) -> str:
        if self.low is None or self.high is None:
            return f"{format_score(self.score)} (in 1 game)"
        bounds = f"{format_score(self.low)} to {format_score(self.high)}"
        return f"{format_score(self.score)} ({CONFIDENCE:.0%} interval {bounds}, from {self.games:,} games)"

    def is_above(self, other: "Estimate") -> bool:
        """Whether it is higher by more than the games' noise can explain, as Newcombe (1998) combines two intervals."""
        if self.low is None or other.high is None:
            return False
        return self.score - other.score > math.hypot(self.score - self.low, other.high - other.score)


def estimate(scores: Sequence[float], possible: Sequence[float] = ()) -> Estimate:
    """The mean, and Student's interval with room for one more game at each extreme.

    Student's interval alone is too narrow where a kind of game is rare, and has no width if none of that kind came up.
    `possible` are scores of other games on the task, which show extremes that these games may have missed.
    """
    games, mean = len(scores), statistics.fmean(scores)
    if games < 2:
        return Estimate(mean, games)
    # Differences from one game are exactly 0 where all games agree.
    sample, known = np.asarray(scores) - scores[0], np.concatenate([scores, possible])
    ends = []
    for side, extreme, clip in (-1, known.min(), max), (1, known.max(), min):
        padded = np.append(sample, extreme - scores[0])
        error = math.sqrt(padded.var() * (games + 1) / (games - 1) / games)
        end = scores[0] + padded.mean() + side * student(games - 1) * error
        is_beyond = len(known) >= _KNOWN_FOR_A_LIMIT and extreme not in scores
        is_limit = is_beyond or np.count_nonzero(known == extreme) >= _TIES_AT_A_LIMIT
        ends.append(float(clip(end, extreme) if is_limit else end))
    return Estimate(mean, games, min(ends[0], mean), max(ends[1], mean), float(sample.std(ddof=1)) / math.sqrt(games))


def margin(*means: tuple[float, float]) -> float:
    """Half the interval of a difference of independent means, each as its standard error and degrees of freedom.

    This is Welch's (1947) approximation.
    """
    if not (error := math.hypot(*(each for each, _ in means))):
        return 0.0
    return error * student(1 / sum((each / error) ** 4 / freedom for each, freedom in means))


def student(freedom: float) -> float:
    """The 97.5% quantile of Student's t. Importing SciPy for it would take longer than many an evaluation."""
    if freedom < 3:  # in between, its logarithm is nearly linear in 1 / freedom
        return math.exp(np.interp(1 / freedom, [1 / 3, 1 / 2, 1], np.log([3.1824, 4.3027, 12.7062])))
    # Fisher's expansion about the normal quantile.
    return 1.959964 + 2.372271 / freedom + 2.822499 / freedom**2 + 2.555850 / freedom**3 + 1.589534 / freedom**4
