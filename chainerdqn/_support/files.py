"""Paths, files that a crash leaves whole, and the JSON in them."""

import json
import os
import secrets
import shlex
import stat
import urllib.parse
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from chainerdqn._support.errors import InputError, first_line
from chainerdqn._support.messages import printable
from chainerdqn._support.system import sync

# The type of every path that a user gives. `as_path` turns it into a Path.
StrPath = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


def as_path(path: StrPath) -> Path:
    """The file that a user means: `~` is the home folder, and `file:///` starts a percent-encoded path.

    A shell leaves the `~` in `--out=~/a` alone. Passing the result through here again changes nothing.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"a path is needed, not {type(path).__name__}", "give text or a pathlib.Path")
    text = os.fsdecode(path)
    if text.startswith("file:///"):
        text = os.fsdecode(urllib.parse.unquote_to_bytes(os.fsencode(text.removeprefix("file://"))))
    if "\0" in text:
        raise InputError(f"the path {text!r:.80} holds a NUL character", "check the path")
    result = Path(os.path.expanduser(text))  # noqa: PTH111 (Path.expanduser raises on an unknown user)
    # Path drops the dot of `./~`, and what is left would be taken for the home folder.
    return result.absolute() if str(result).startswith("~") else result


def as_argument(path: Path) -> str:
    """`path` as a word of a printed command, which must survive a terminal, a shell and argparse."""
    text = str(path)
    if printable(text) != text:
        return path.absolute().as_uri()
    return shlex.quote(f"./{text}" if text.startswith(("-", "=", "~")) else text)


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path; what the block writes there replaces `path` if the block succeeds."""
    path = as_path(path)
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"{path} is not a regular file", "give the name of a file to write")
    scratch = target.with_name(f".{secrets.token_hex(6)}{PARTIAL_SUFFIX}")
    try:
        scratch.touch()
        yield scratch
        sync(scratch)
        scratch.replace(target)
        sync(target.parent)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if scratch.exists():
            scratch.unlink()


@contextmanager
def atomic_write(path: StrPath) -> Iterator[BinaryIO]:
    """Like `open(path, "wb")`, but `path` changes only once everything is on the disk."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        yield file


def open_regular(path: StrPath) -> BinaryIO:
    """Open a user's file for reading. Pipes and devices, which could block for ever, are refused."""
    path = as_path(path)
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InputError(f"{path} is not a regular file", "give the path of a file")
        return path.open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", "check the path") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None


def json_text(value: object, indent: int | None = None) -> str:
    """JSON that every parser reads: NaN and the infinities, which JSON lacks, become null."""
    text = json.dumps(value, indent=indent)
    is_plain = "NaN" not in text and "Infinity" not in text
    return text if is_plain else json.dumps(json.loads(text, parse_constant=lambda _: None), indent=indent)


class NewerFormat(InputError):
    """The file is not damaged: a later release wrote it."""


def parse_versioned(text: str | bytes, newest: int, assume: int | None = None) -> tuple[int, dict[str, Any]]:
    """A stored JSON object's version, and its other keys. Bytes may be UTF-8, -16 or -32."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({first_line(error)})") from None
    if not isinstance(values, dict):
        raise InputError("it is not a JSON object")
    version = values.pop("version", assume)
    if type(version) is not int or version < 1:
        raise InputError("it has no valid format version")
    if version > newest:
        cause = f"it has format version {version}, and this release reads up to {newest}"
        raise NewerFormat(cause, "upgrade chainerdqn")
    return version, values
