"""The progress bar."""

import collections
import contextlib
import math
import sys
import time
from typing import Any

from tqdm import tqdm

from chainerdqn.loops.base import Limit, Loop


class Progress:
    """Counts steps, or episodes if only those are limited. In a log file it writes a line every 30 seconds."""

    def __init__(self, loop: Loop, limit: Limit, quiet: bool) -> None:
        self._loop, self._limit, self._quiet = loop, limit, quiet
        self._unit = "steps" if math.isfinite(limit.steps) else "episodes"
        self._scores: collections.deque[float] = collections.deque(maxlen=20)
        self._exploration = ""
        self._is_terminal = sys.stderr is not None and sys.stderr.isatty()
        self._start = self._shown_at = time.monotonic()
        self._first_step, self._first_count = loop.steps, getattr(loop, self._unit)
        self._bar = tqdm(bar_format="{desc}", disable=quiet or not self._is_terminal, dynamic_ncols=True)

    def note(self, record: dict[str, Any]) -> None:
        if record["kind"] == "episode":
            self._scores.append(record["score"])
        for name in ("epsilon", "temperature"):
            if name in record:
                self._exploration = f", {name} {record[name]:.3f}"

    def tick(self, now: float) -> None:
        if now - self._shown_at >= (0.25 if self._is_terminal else 30):
            self._show(now)

    def close(self) -> None:
        self._show(time.monotonic())
        with contextlib.suppress(OSError):
            self._bar.close()

    def _show(self, now: float) -> None:
        self._shown_at = now
        if self._quiet:
            return
        elapsed, count = now - self._start, getattr(self._loop, self._unit)
        score = f"score {sum(self._scores) / len(self._scores):.1f}" if self._scores else "no score yet"
        speed = (self._loop.steps - self._first_step) / max(elapsed, 1e-9)
        line = tqdm.format_meter(
            count,
            max(int(getattr(self._limit, self._unit)), count),
            elapsed,
            ncols=self._bar.ncols if self._is_terminal else None,
            unit=self._unit,
            bar_format="{bar} {n:,}/{total:,} {unit}{postfix}, {remaining} left",
            postfix=f"{score}{self._exploration}, {speed:,.0f} steps/s",
            initial=self._first_count,
        )
        with contextlib.suppress(OSError):
            if self._is_terminal:
                self._bar.set_description_str(line)
            else:
                print(line, file=sys.stderr, flush=True)
