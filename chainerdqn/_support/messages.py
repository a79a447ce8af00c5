"""Lines for the person who is watching. They go to standard error, above any progress bar."""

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
