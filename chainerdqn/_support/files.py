"""Paths, files that a crash leaves whole, and the JSON in them."""

import errno
import fcntl
import json
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from chainerdqn._support.errors import InputError, first_line

StrPath = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


def as_path(path: StrPath) -> Path:
    """A shell leaves the ~ in `--out=~/runs/a` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (Path.expanduser raises on an unknown user)


@contextmanager
def atomic_path(path: StrPath) -> Iterator[Path]:
    """Yield a scratch path; what the block writes there replaces `path` if the block succeeds."""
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


def sync(path: Path) -> None:
    """Force a file's content, or a folder's entries, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
            with suppress(OSError):
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        os.fsync(descriptor)
    except OSError as error:
        # Some shared and network drives cannot sync a folder.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)


def open_regular(path: StrPath) -> BinaryIO:
    """Open a user's file for reading. Pipes and devices, which could block for ever, are refused."""
    try:
        if not stat.S_ISREG(Path(path).stat().st_mode):
            raise InputError(f"{path} is not a regular file", "give the path of a file")
        return Path(path).open("rb")
    except FileNotFoundError:
        raise InputError(f"{path} does not exist", "check the path") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from None


class NewerFormat(InputError):
    """The file is not damaged: a later release wrote it."""


def parse_versioned(text: str | bytes, newest: int, assume: int | None = None) -> tuple[int, dict[str, Any]]:
    """The version, and the object's other keys. Bytes may be UTF-8, -16 or -32, with or without a byte order mark."""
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
        raise NewerFormat(
            f"it has format version {version}, and this release reads up to {newest}", "upgrade chainerdqn"
        )
    return version, values
