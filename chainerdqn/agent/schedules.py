"""Values that change with the step. They are functions of the step alone, so a resumed run needs no state."""

import math
from collections.abc import Callable
from dataclasses import dataclass

Schedule = Callable[[int], float]
# A schedule shrinks with its run, but to no less than this share of its usual length: a few steps make no schedule.
SHORTEST = 0.01


@dataclass
class Linear:
    """From `start` to `end` in `steps` steps, beginning at step `delay`, and again every `period` steps."""

    start: float
    end: float
    steps: int
    delay: int = 0
    period: int | None = None

    def __call__(self, step: int) -> float:
        elapsed = max(step - self.delay, 0)
        if self.period:
            elapsed %= self.period
        if elapsed >= self.steps:
            return self.end
        return self.start + (self.end - self.start) * self._progress(elapsed / self.steps)

    def _progress(self, fraction: float) -> float:
        return fraction


class Tanh(Linear):
    """An S-curve between the same ends: it lingers at the start, falls fast, and settles gently."""

    _STEEPNESS = 2.5

    def _progress(self, fraction: float) -> float:
        return 0.5 + 0.5 * math.tanh(self._STEEPNESS * (2 * fraction - 1)) / math.tanh(self._STEEPNESS)


@dataclass
class Exponential:
    """`start` times `factor` for each step after `delay`, but no less than `end`."""

    start: float
    end: float
    factor: float
    delay: int = 0

    def __call__(self, step: int) -> float:
        return max(self.start * self.factor ** max(step - self.delay, 0), self.end)
