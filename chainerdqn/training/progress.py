"""What a person sees of a run while it trains: the progress bar, and a window on the environments."""

import collections
import contextlib
import math
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from chainerdqn._support.messages import ProgressBar, format_score, tell
from chainerdqn.evaluation.display import Window
from chainerdqn.loops.base import Limit, Record
from chainerdqn.training.callbacks import Callback, LiveRun


class Progress(Callback):
    """The bar of steps, or of episodes if only those are limited. A log file gets a line every 30 seconds."""

    def __init__(self, headline: str, limit: Limit) -> None:
        self._headline, self._limit = headline, limit
        self._unit = "steps" if math.isfinite(limit.steps) else "episodes"
        self._scores: collections.deque[float] = collections.deque(maxlen=20)
        self._exploration = ""
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()

    def on_start(self, run: LiveRun) -> None:
        tell(self._headline + (f"\nresuming at step {run.steps:,}" if run.steps else ""))
        self._start = self._shown_at = time.monotonic()
        self._first_step, self._first_count = run.steps, getattr(run, self._unit)
        self._bar = ProgressBar(bar_format="{desc}", disable=not self._is_terminal, dynamic_ncols=True)

    def on_record(self, run: LiveRun, record: Record) -> None:
        if record["kind"] == "episode":
            self._scores.append(record["score"])
        for name in ("epsilon", "temperature"):
            if name in record and record["kind"] != "custom":
                self._exploration = f", {name} {record[name]:.3f}"

    def on_step(self, run: LiveRun) -> None:
        if time.monotonic() - self._shown_at >= (0.25 if self._is_terminal else 30):
            self._show(run)

    def on_end(self, run: LiveRun) -> None:
        if run.steps > self._first_step:
            self._show(run)
        with contextlib.suppress(OSError):
            self._bar.close()

    def _show(self, run: LiveRun) -> None:
        self._shown_at = now = time.monotonic()
        elapsed, count = now - self._start, getattr(run, self._unit)
        score = f"score {format_score(sum(self._scores) / len(self._scores))}" if self._scores else "no score yet"
        speed = (run.steps - self._first_step) / max(elapsed, 1e-9)
        line = ProgressBar.format_meter(
            count,
            max(int(getattr(self._limit, self._unit)), count),
            elapsed,
            ncols=self._bar.ncols if self._is_terminal else None,
            unit=self._unit,
            # A narrow terminal cuts the line's end, so the time left comes before the rest.
            bar_format="{bar} {n:,}/{total:,} {unit}, {remaining} left{postfix}",
            postfix=f"{score}{self._exploration}, {speed:,.0f} steps/s",
            initial=self._first_count,
        )
        if self._is_terminal:
            with contextlib.suppress(OSError):
                self._bar.set_description_str(line)
        else:
            tell(line)


_SECONDS_BETWEEN_PICTURES = 1 / 25


class LiveDisplay(Callback):
    """A window on the environments. Closing it does not stop the run."""

    def __init__(self, pictures: Callable[[], list[object]]) -> None:
        self._pictures, self._due = pictures, 0.0
        self._window: Window | None = None

    def on_start(self, run: LiveRun) -> None:
        self._window = Window.open("chainerdqn: training", rate=0)
        if self._window is None:
            tell("There is no display, so training is not shown; `chainerdqn play RUN` writes a video.")

    def on_step(self, run: LiveRun) -> None:
        if self._window and time.monotonic() >= self._due:
            self._due = time.monotonic() + _SECONDS_BETWEEN_PICTURES
            pictures = [picture for picture in self._pictures() if isinstance(picture, np.ndarray)]
            if pictures and not self._window.show(_tile(pictures)):
                self.on_end(run)

    def on_end(self, run: LiveRun) -> None:
        if self._window:
            self._window.close()
        self._window = None


def _tile(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    columns = min(columns, len(pictures))
    padded = [*pictures, *[np.zeros_like(pictures[0])] * (-len(pictures) % columns)]
    return np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])
