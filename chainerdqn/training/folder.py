"""The run folder: claiming it, and its config.json."""

import contextlib
import json
import os
import secrets
import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import PARTIAL_SUFFIX, StrPath, atomic_write, open_regular
from chainerdqn._support.versions import parse_versioned

CONFIG = "config.json"
CONFIG_VERSION = 1
MAX_CONFIG_BYTES = 2**20
_LOCK = ".lock"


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
                f"{folder} holds a run already; choose another --out, or go on with: {resume_command(folder)}"
            )
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file; choose a new folder for --out")
        names = [path.name for path in folder.glob("*")]
        if any(not name.startswith(".") and name != "lost+found" for name in names):
            raise InputError(f"{folder} is not empty; choose a new folder for --out")


@contextlib.contextmanager
def claim(folder: Path) -> Iterator[None]:
    """Be the only process that writes here. The system drops the lock when its holder dies."""
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
    with _as_input_error(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"another process is writing {folder}; stop it first, or wait for it") from None
    try:
        for leftover in folder.glob(f".*{PARTIAL_SUFFIX}"):
            leftover.unlink()
        yield
    finally:
        lock.release()


@contextlib.contextmanager
def _as_input_error(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; choose another folder") from None


def write_config(folder: Path, values: dict[str, Any]) -> None:
    with atomic_write(folder / CONFIG) as file:
        file.write(json.dumps({"version": CONFIG_VERSION, **values}, indent=2).encode() + b"\n")


def read_config(path: StrPath) -> dict[str, Any]:
    """From a config file, or from the one in a run folder."""
    path = Path(path)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if not (path / CONFIG).exists():
            raise InputError(f"{path} has no {CONFIG}, so no run began there; start one with `chainerdqn train`")
        path /= CONFIG
    with open_regular(path) as file:
        content = file.read(MAX_CONFIG_BYTES + 1)
    try:
        if len(content) > MAX_CONFIG_BYTES:
            raise InputError(f"it is over the limit of {MAX_CONFIG_BYTES:,} bytes")
        return parse_versioned(content, CONFIG_VERSION, assume=1)
    except InputError as error:
        remedy = "" if ";" in str(error) else f"; give a run's {CONFIG}, or mend it"
        raise InputError(f"{path}: {error}{remedy}") from None
