"""What a person sees of a run while it trains: the progress bar, and a window on the environments."""

import collections
import contextlib
import math
import sys
import time

from chainerdqn._support.messages import ProgressBar, format_score, tell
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
