"""Text for people: lines on the terminal, progress bars, figures and tables."""

import contextlib
import sys

from tqdm.std import TqdmDefaultWriteLock, tqdm


class ProgressBar(tqdm):
    """Takes turns with the user's own bars, but within this process only.

    tqdm's lock between processes would fix multiprocessing's start method, and outside `fork` would start a
    process that warns of a leak whenever a run is killed.
    """


ProgressBar.set_lock(TqdmDefaultWriteLock.th_lock)


def tell(text: str) -> None:
    # A closed terminal must not end a run.
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            ProgressBar.write(text, file=sys.stderr)


def rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def markdown(rows: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    return "\n".join(
        "| " + " | ".join([label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) + " |"
        for label, *cells in (rows[0], rule, *rows[1:])
    )
