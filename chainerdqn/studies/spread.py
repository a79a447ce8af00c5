"""The statistics of a group of runs, whose scores vary with the luck of their games and with their seeds."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chainerdqn.evaluation.estimates import CONFIDENCE, margin

_RESAMPLES = 10_000


class Score(NamedTuple):
    """A run's mean over its games, with that mean's standard error. One game has none that is known."""

    mean: float
    error: float = math.nan
    games: int = 1


class Spread:
    """The scores of one group's runs, in strata. A stratum is an environment, within which runs are alike."""

    def __init__(self, strata: Sequence[Sequence[Score]]) -> None:
        means = [np.array([run.mean for run in stratum]) for stratum in strata]
        runs = [run for stratum in strata for run in stratum]
        self.iqm, *self._bootstrap = bootstrap(means)
        # The standard deviation that a run's score has from its games. The seeds account for the rest of the variance.
        luck = math.sqrt(np.mean([run.error**2 for run in runs]))
        self.game_noise = None if math.isnan(luck) else luck
        self.seed_noise: float | None = None
        if self.game_noise is not None and len(runs) > len(strata):
            self.seed_noise = math.sqrt(max(_squares(means) / (len(runs) - len(strata)) - luck**2, 0))
        # The IQM's standard error and its degrees of freedom, if these very models played other games.
        self._luck = luck / math.sqrt(len(runs)), max(sum(run.games - 1 for run in runs), 1)
        # The same with other seeds too (Yuen 1974). A few runs may agree by chance, more than their games allow.
        ordered, cut = np.sort(np.concatenate(means)), len(runs) // 4
        kept, winsorized = len(runs) - 2 * cut, [each.clip(ordered[cut], ordered[-cut - 1]) for each in means]
        self._freedom = max(kept - len(strata), 1)
        self.error = float(np.fmax(math.sqrt(_squares(winsorized) / kept / self._freedom), self._luck[0]))
        self._has_repeats = len(runs) > len(strata)

    def interval(self) -> tuple[float, float]:
        """The bootstrap's interval, which is too narrow for a few runs, widened to Student's."""
        half = margin((self.error, self._freedom)) if self._has_repeats else 0.0
        return min(self._bootstrap[0], self.iqm - half), max(self._bootstrap[1], self.iqm + half)

    def is_ahead_of(self, other: "Spread") -> bool:
        """Whether its settings are better, by Yuen's test, and with bootstrap intervals that do not meet."""
        half = margin((self.error, self._freedom), (other.error, other._freedom))
        return self.iqm - other.iqm > half and self._bootstrap[0] > other._bootstrap[1]

    def outplays(self, other: "Spread") -> bool | None:
        """Whether these very models are better than those; None if the noise of their games is not known."""
        if self.game_noise is None or other.game_noise is None:
            return None
        return self.iqm - other.iqm > margin(self._luck, other._luck)


def _squares(strata: Sequence[np.ndarray]) -> float:
    """The sum of the squared deviations from each stratum's mean."""
    return float(sum((each - each[0]).var() * len(each) for each in strata))


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def bootstrap(strata: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """The interquartile mean of all runs, and the ends of its stratified bootstrap interval (Agarwal et al. 2021)."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(np.sort(runs), (_RESAMPLES, len(runs))) for runs in strata])
    low, high = np.quantile(interquartile_mean(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(interquartile_mean(np.concatenate(strata))), float(low), float(high)
