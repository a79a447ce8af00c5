"""The run folder: naming it, claiming it, and failing to write it."""

import contextlib
import errno
import fcntl
import os
import secrets
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import PARTIAL_SUFFIX, StrPath
from chainerdqn._support.messages import tell
from chainerdqn.training.config import CONFIG

_LOCK = ".lock"


class CannotWrite(RunError):
    """One of the run's own files, as opposed to an OSError from the user's code."""


@contextlib.contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotWrite(f"cannot write {error.filename or folder}: {error.strerror or error}") from error


def resume_command(folder: StrPath) -> str:
    return f"chainerdqn resume {_as_argument(folder)}"


def restart_command(folder: StrPath) -> str:
    return f"chainerdqn train --config {_as_argument(folder)} --init {_as_argument(folder)}"


def _as_argument(folder: StrPath) -> str:
    path = os.fspath(folder)
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def default_folder(recipe: str) -> Path:
    """The random end keeps apart runs that start in the same second."""
    return Path("runs", f"{recipe}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def require_unused(folder: Path) -> None:
    with _as_input_error(folder):
        if (folder / CONFIG).exists():
            raise InputError(
                f"{folder} holds a run already", f"choose another --out, or go on with: {resume_command(folder)}"
            )
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file", "choose a new folder for --out")
        names = [path.name for path in folder.glob("*")]
        if any(not name.startswith(".") and name != "lost+found" for name in names):
            raise InputError(f"{folder} is not empty", "choose a new folder for --out")


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only process that writes here. The system drops the lock when its holder dies."""
    with _as_input_error(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / _LOCK).open("ab")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EAGAIN, errno.EACCES):
                raise InputError(f"another process is writing {folder}", "stop it first, or wait for it") from None
            tell(f"warning: {folder} cannot be locked ({error.strerror}); start no second process on this run")
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        try:
            yield
        finally:
            # A child that the user's environment forked may keep the file open.
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_UN)


@contextlib.contextmanager
def _as_input_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}", "choose another folder") from None
