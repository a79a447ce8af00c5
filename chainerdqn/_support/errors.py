"""The errors that the command line shows as one line, without a traceback."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator


class _CauseAndRemedy(Exception):
    """An error that reads "cause; remedy". Code further up can add where it happened, or a missing remedy."""

    def __init__(self, cause: object = "", remedy: str | None = None) -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause, self.remedy = str(cause), remedy


class InputError(_CauseAndRemedy, ValueError):
    """A file, setting or argument cannot be used."""


class RunError(_CauseAndRemedy, RuntimeError):
    """Training cannot go on. The last good checkpoint is intact."""


@contextlib.contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """For imports of the libraries that this extra of the package brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(f"{error.name} is not installed", f"run {install_command(extra)}") from None


def install_command(extra: str) -> str:
    """The installed chainerdqn meets this demand, wherever it came from, so pip adds only the extra's libraries."""
    return f'pip install "chainerdqn[{extra}]"'


def did_you_mean(word: str, choices: Iterable[str]) -> str | None:
    """A remedy that names the closest choice, if any is close enough for `word` to be a slip."""
    by_letters = {choice.lower().lstrip("-"): choice for choice in choices}
    close = difflib.get_close_matches(word.lower().lstrip("-")[:100], by_letters, n=1, cutoff=0.65)
    return f"did you mean {by_letters[close[0]]!r}?" if close else None


def first_line(error: BaseException) -> str:
    """Another library's message, cut to fit into one of ours."""
    return str(error).strip().partition("\n")[0].rstrip(".")[:300] or type(error).__name__
