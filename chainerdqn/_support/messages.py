"""Lines for the person who is watching. They go to standard error, above any progress bar."""

import contextlib
import sys

from tqdm import tqdm


def tell(text: str) -> None:
    # A closed terminal must not end a run.
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            tqdm.write(text, file=sys.stderr)
