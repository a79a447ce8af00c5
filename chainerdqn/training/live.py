"""A window on a run's environments while it trains."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from chainerdqn._support.messages import tell
from chainerdqn.evaluation.display import Window
from chainerdqn.loops.base import Loop

_SECONDS_BETWEEN_PICTURES = 1 / 25


@contextlib.contextmanager
def live_display(wanted: bool) -> Iterator[Callable[[Loop], None] | None]:
    """Yields the function to call between steps. Closing the window does not stop the run."""
    window = Window.open("chainerdqn: training", rate=0) if wanted else None
    if window is None:
        if wanted:
            tell("There is no display, so training is not shown; `chainerdqn play RUN` writes a video.")
        yield None
        return
    due = 0.0

    def watch(loop: Loop) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _SECONDS_BETWEEN_PICTURES
            pictures = [screen for screen in loop.screens() if isinstance(screen, np.ndarray)]
            if pictures and not window.show(_tile(pictures)):
                due = float("inf")
                window.close()

    with contextlib.closing(window):
        yield watch


def _tile(pictures: Sequence[np.ndarray], columns: int = 4) -> np.ndarray:
    columns = min(columns, len(pictures))
    padded = [*pictures, *[np.zeros_like(pictures[0])] * (-len(pictures) % columns)]
    return np.vstack([np.hstack(padded[start : start + columns]) for start in range(0, len(padded), columns)])
