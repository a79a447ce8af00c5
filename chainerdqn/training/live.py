"""A window on a run's environments while it trains."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chainerdqn._support.messages import tell
from chainerdqn.evaluation.display import Window
from chainerdqn.training.callbacks import Callback, LiveRun

_SECONDS_BETWEEN_PICTURES = 1 / 25


class LiveDisplay(Callback):
    """Closing the window does not stop the run."""

    def __init__(self, pictures: Callable[[], list[Any]]) -> None:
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
