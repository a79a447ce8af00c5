"""Writing files so that a crash leaves the old content or the new, never a part."""

import errno
import fcntl
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from chainerdqn._support.errors import InputError

StrPath = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


def home_path(path: StrPath) -> Path:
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
