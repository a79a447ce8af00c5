"""Telling the user, once, where an old program does something other than it did."""

import contextlib
import functools
import sys


@functools.cache
def notice(text: str) -> None:
    with contextlib.suppress(OSError):
        print(f"chainerdqn: {text}", file=sys.stderr)
