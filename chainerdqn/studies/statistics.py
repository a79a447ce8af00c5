"""The interquartile mean and its stratified bootstrap interval (Agarwal et al. 2021)."""

from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.95
_RESAMPLES = 10_000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Along the last axis: the mean without the lowest and the highest quarter, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def estimate(strata: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The mean of all runs, and the ends of its interval. Runs are drawn anew within each stratum, or environment."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(sorted(runs), (_RESAMPLES, len(runs))) for runs in strata])
    low, high = np.quantile(interquartile_mean(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(interquartile_mean(np.concatenate(strata))), float(low), float(high)
