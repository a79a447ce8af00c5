"""Checkpoints: folders that appear whole or not at all, with checksums. docs/formats.md has the layout."""

import functools
import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import PARTIAL_SUFFIX, NewerFormat, open_regular, parse_versioned
from chainerdqn._support.messages import tell
from chainerdqn._support.state import State
from chainerdqn._support.system import sync
from chainerdqn.models.archive import open_archive
from chainerdqn.replay import ReplayBuffer
from chainerdqn.training.migrations import from_version_1

VERSION = 2
MAX_ARRAY_BYTES = 2**33
MAX_JSON_BYTES = 2**24
# For each callback, loss or explorer, which leaves room for the others and for the loop.
MAX_ATTACHED_JSON_BYTES = MAX_JSON_BYTES // 4
_SUMS, _TREE, _ARRAYS = "SHA256SUMS", "state.json", "arrays.npz"
_NAME = re.compile(r"([0-9]{6,})-step-[0-9]+")
_BAD_CONTENT = (OSError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)

T = TypeVar("T")


class NoCheckpoint(InputError):
    """The run had checkpoints, and none of them is left or sound."""


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self._folder, self._keep = folder, keep

    def newest_first(self) -> list[Path]:
        found = [path for path in self._folder.glob("*") if _NAME.fullmatch(path.name)]
        return sorted(found, key=_serial, reverse=True)

    def save(self, step: int, state: State) -> None:
        """Older checkpoints go only once this one is on the disk."""
        earlier = self.newest_first()
        scratch = self._folder / f"new{PARTIAL_SUFFIX}"
        self._clear_scratch()
        try:
            scratch.mkdir(parents=True)
            write(scratch, state)
            serial = _serial(earlier[0]) + 1 if earlier else 1
            scratch.rename(self._folder / f"{serial:06d}-step-{step}")
            sync(self._folder)
            for old in earlier[self._keep - 1 :]:
                # Renamed first, so that a half-deleted folder is never taken for a checkpoint.
                old.rename(old.with_name(old.name + PARTIAL_SUFFIX))
        finally:
            self._clear_scratch()

    def restore(self, apply: Callable[[State], T]) -> T | None:
        """Apply the newest checkpoint that is sound. None if there is no checkpoint."""
        problems: dict[Path, str] = {}
        for path in self.newest_first():
            try:
                state = read(path)
            except NewerFormat as error:
                raise InputError(f"{path}: {error.cause}", error.remedy) from None
            except _BAD_CONTENT as error:
                problems[path] = _cause(error)
                continue
            try:
                result = apply(state)
            except _BAD_CONTENT as error:
                # The checksums match, so an older checkpoint would do no better.
                remedy = getattr(error, "remedy", None) or "use the settings and the objects that the run began with"
                raise InputError(f"cannot go on from {path}: {_cause(error)}", remedy) from None
            for damaged, problem in problems.items():
                tell(f"warning: checkpoint {damaged.name} is damaged ({problem}); falling back to {path.name}")
                aside = damaged.with_name(f"damaged-{damaged.name}")
                shutil.rmtree(aside, ignore_errors=True)
                damaged.rename(aside)
            return result
        for path, problem in problems.items():
            raise NoCheckpoint(f"no checkpoint can be used ({path.name}: {problem})")
        return None

    def _clear_scratch(self) -> None:
        for path in self._folder.glob(f"*{PARTIAL_SUFFIX}"):
            shutil.rmtree(path, ignore_errors=True)


def _cause(error: Exception) -> str:
    return error.cause if isinstance(error, InputError) else repr(error)[:200]


def _serial(path: Path) -> int:
    return int(path.name.partition("-")[0])


def write(folder: Path, state: State) -> None:
    """`state` is a tree of JSON values, arrays and replay buffers."""
    arrays: dict[str, Any] = {}
    buffers = itertools.count(1)

    def set_aside(leaf: Any) -> Any:
        if isinstance(leaf, ReplayBuffer):
            number = next(buffers)
            leaf.save(_replay_file(folder, number))
            return {"__replay__": number}
        if isinstance(leaf, np.generic):
            return leaf.item()
        name = str(len(arrays))
        arrays[name] = leaf
        return {"__array__": name}

    tree = json.dumps({"version": VERSION, **state}, default=set_aside).encode()
    if len(tree) > MAX_JSON_BYTES:  # it could not be read, and would push out the checkpoints that can
        raise RunError(f"the run's state is over {MAX_JSON_BYTES:,} bytes of JSON", "keep long lists as NumPy arrays")
    (folder / _TREE).write_bytes(tree)
    np.savez(folder / _ARRAYS, allow_pickle=False, **arrays)
    (folder / _SUMS).write_bytes(_sums(folder))
    for path in (*folder.iterdir(), folder):
        sync(path)


def read(folder: Path) -> State:
    """A replay comes as a function that loads it, so that the caller can first free the one it replaces."""
    if _small_file(folder / _SUMS) != _sums(folder):
        raise InputError("its checksums do not match")
    version, tree = parse_versioned(_small_file(folder / _TREE), VERSION)
    with open_archive(folder / _ARRAYS, MAX_ARRAY_BYTES) as archive:

        def fill_in(node: Any) -> Any:
            if isinstance(node, list):
                return [fill_in(item) for item in node]
            if not isinstance(node, dict):
                return node
            if "__array__" in node:
                return archive.read(node["__array__"])
            if "__replay__" in node:
                return functools.partial(ReplayBuffer.load, _replay_file(folder, int(node["__replay__"])))
            return {key: fill_in(value) for key, value in node.items()}

        return fill_in(from_version_1(tree) if version == 1 else tree)


def storable_copy(state: Any, what: str) -> Any:
    """Refuse a tree that would not come back from a checkpoint as it went in. Its owner cannot spoil the copy."""

    def copied(node: Any) -> Any:
        if isinstance(node, dict):
            for key in node:
                if not isinstance(key, str) or key in ("__array__", "__replay__"):
                    raise InputError(f"{what} has the key {key!r:.60}", "use plain text as keys")
            return {key: copied(value) for key, value in node.items()}
        if isinstance(node, list | tuple):
            return [copied(item) for item in node]
        if isinstance(node, np.ndarray | np.generic):
            if node.dtype.kind not in "fiub":
                raise InputError(f"{what} holds an array of {node.dtype}", "keep to arrays of real numbers")
            return node.item() if isinstance(node, np.generic) else node.copy()
        if not isinstance(node, str | int | float | None):
            raise InputError(f"{what} holds a {type(node).__name__}", "keep to JSON values and NumPy arrays")
        return node

    copy = copied(state)
    if len(json.dumps(copy, default=lambda array: None)) > MAX_ATTACHED_JSON_BYTES:
        raise InputError(f"{what} is over {MAX_ATTACHED_JSON_BYTES:,} bytes of JSON", "keep long lists as NumPy arrays")
    return copy


def _replay_file(folder: Path, number: int) -> Path:
    return folder / ("replay.bin" if number == 1 else f"replay-{number}.bin")


def _small_file(path: Path) -> bytes:
    with open_regular(path) as file:
        content = file.read(MAX_JSON_BYTES + 1)
    if len(content) > MAX_JSON_BYTES:
        raise InputError(f"{path.name} is over the limit of {MAX_JSON_BYTES:,} bytes")
    return content


def _sums(folder: Path) -> bytes:
    """In the format of `sha256sum`, which can check it."""
    lines = []
    for path in (folder / _ARRAYS, *sorted(folder.glob("replay*.bin")), folder / _TREE):
        with open_regular(path) as file:
            digest = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
        lines.append(f"{digest.hexdigest()}  {path.name}\n")
    return "".join(lines).encode()
