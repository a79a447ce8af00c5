"""The errors that the command line shows as one line, without a traceback."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, setting or argument cannot be used. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """Training cannot go on. The last good checkpoint is intact."""


def nearest(word: str, choices: Iterable[str]) -> str:
    """The choice that `word` was most likely meant to be."""
    return max(sorted(choices), key=lambda choice: difflib.SequenceMatcher(None, word.lower(), choice.lower()).ratio())


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit into one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
