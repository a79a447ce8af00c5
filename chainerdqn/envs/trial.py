"""Trying, in a few steps, what training assumes of an environment.

The assumptions are that a seed repeats an episode, that a second instance can exist, that stepping one does not move
the other, and that a copy is the same task as its original.
"""

import copy
import inspect
import itertools
import logging
import re
from collections.abc import Iterator
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from chainerdqn._support.errors import first_line
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.signature import Columns, Signature

# A trial game ends after so many steps or episodes. Three are played, and one more for a copy.
STEPS, EPISODES = 16, 8
# An environment with noise of its own was disturbed if it strays this many times as far as it does by itself.
_BEYOND_NOISE = 10
_STATISTIC = re.compile("mean|rms|scaler")


class Findings(NamedTuple):
    """What a trial has shown."""

    # Whether the environment gave an action mask at all, and whether its first reset did.
    has_masks: bool = False
    masks_at_reset: bool = False
    # Whether an episode follows from its seed and its actions.
    repeats: bool = True
    # Why one instance must do all the work, if it must.
    alone: str | None = None
    # The name of a wrapper whose running statistics change what the environment gives.
    drifting: str | None = None


def try_environment(maker: EnvMaker, several: bool) -> Findings:
    """`several` says whether the run would use more than one instance."""
    signature, layers = maker.signature(), list(_layers(maker.instance()))
    if maker.spec.game:
        return Findings()
    # The copy is looked at before anything is stepped, while it should be equal to its original.
    alone = _why_no_copy(maker) if several and maker.copies else None
    statistics = [copy.deepcopy(_statistics(layer)) for layer in layers]
    first = _Game(maker, signature, 0)
    first.move()
    masks_at_reset = first.was_offered_masks
    first.finish()
    again = _Game(maker, signature, 0).finish()
    noise = _distance(first, again)
    repeats = not noise.any()
    moved = (layer for layer, before in zip(layers, statistics, strict=True) if not _equal(before, _statistics(layer)))
    drifting = None if repeats else next((type(layer).__name__ for layer in moved), None)
    if several and not alone:
        alone = _why_not_two(maker, signature, first, noise)
    has_masks = first.was_offered_masks or again.was_offered_masks
    return Findings(has_masks, masks_at_reset, repeats, alone, drifting)


class _Game:
    """Random play that follows from `seed` alone, with all that the environment gave."""

    def __init__(self, maker: EnvMaker, signature: Signature, number: int, seed: int = 0) -> None:
        self._envs = maker.batch(signature, [np.random.default_rng([seed, 0])], number)
        self._rng, self._steps, self._episodes = np.random.default_rng([seed, 1]), 0, 0
        self.records: list[Columns] = []

    @property
    def was_offered_masks(self) -> bool:
        return self._envs.reader.was_offered_masks

    def move(self) -> bool:
        """Make one reset or one step. Returns False once the game is over."""
        envs = self._envs
        if self._steps == STEPS or self._episodes >= EPISODES * envs.count:
            return False
        if not (record := envs.begin()):
            odds = self._rng.random((envs.count, envs.signature.actions)) + envs.latest.context.get("mask", 0)
            envs.send(odds.argmax(axis=1))
            record, self._steps = envs.receive(), self._steps + 1
        self._episodes += int(record["ends"].sum())
        self.records.append(record)
        return True

    def finish(self, beside: "_Game | None" = None) -> "_Game":
        while self.move():
            if beside:
                beside.move()
        return self


def _distance(first: _Game, second: _Game) -> np.ndarray:
    """For each value that a step gives, the most by which two games differ in it."""
    names, most = ("next_frame", "reward", "terminated", "truncated", "begins"), np.zeros(1)
    for ours, theirs in zip(first.records, second.records, strict=False):
        if len(ours["env"]) == len(theirs["env"]):
            rows = len(ours["env"])
            gaps = [abs(ours[name].astype(float) - theirs[name]).reshape(rows, -1).max(axis=0) for name in names]
            most = np.maximum(most, np.concatenate(gaps))
    return most


def _why_not_two(maker: EnvMaker, signature: Signature, first: _Game, noise: np.ndarray) -> str | None:
    if maker.copies and noise.any():
        return "its copies would not go their own ways, as it does not follow its seed"
    try:
        accompanied = _Game(maker, signature, 0).finish(beside=_Game(maker, signature, 1, seed=1))
        copied = _Game(maker, signature, 1).finish() if maker.copies else first
    except Exception as error:
        return f"a second one fails ({first_line(error)})"
    if (_distance(first, accompanied) > _BEYOND_NOISE * noise).any():
        return "stepping one moves the other"
    return "a copy of it behaves differently" if _distance(first, copied).any() else None


def _why_no_copy(maker: EnvMaker) -> str | None:
    """A few steps cannot show a difference that lies deep in the task, so the copy's attributes are compared too."""
    # Files and sockets refuse to be copied, but the copy of a pipe would close the original's when it is dropped.
    if any(isinstance(each, Connection) for each, _ in _pairs(maker.instance(), maker.instance())):
        return "it holds a pipe to another process, and so cannot be copied"
    try:
        other = maker.instance(1)
    except Exception as error:
        return f"it cannot be copied ({first_line(error)})"
    originals = frozenset(id(layer) for layer in _layers(maker.instance()))
    return None if _equal(maker.instance(), other, originals) else "a copy of it is not the same"


def _layers(env: Any) -> Iterator[Any]:
    """An environment's wrappers from the outside in, then itself, and then the environments of a vector."""
    yield env
    attributes = getattr(env, "__dict__", {})
    for inner in [attributes.get("env"), attributes.get("old"), *(attributes.get("envs") or [])]:
        if hasattr(inner, "step"):
            yield from _layers(inner)


def _statistics(layer: Any) -> dict[str, Any]:
    is_wrapper = hasattr(layer, "env")
    return {name: value for name, value in vars(layer).items() if _STATISTIC.search(name)} if is_wrapper else {}


def _equal(original: Any, other: Any, originals: frozenset[int] = frozenset()) -> bool:
    """Whether two objects hold the same, as far as Python can see. No function of `other` may reach `originals`."""
    for ours, theirs in _pairs(original, other):
        if type(ours) is not type(theirs):
            return False
        if isinstance(ours, np.ndarray | np.generic | bool | int | float | str | bytes | set):
            if not np.array_equal(array := np.asarray(ours), theirs, equal_nan=array.dtype.kind == "f"):
                return False
        elif inspect.isfunction(theirs) and not originals.isdisjoint(map(id, _reached_by(theirs))):
            return False  # a copy shares its functions with the original
    return True


def _pairs(original: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """The two objects, and side by side all that they hold. Where one holds less, it has None."""
    pairs, seen = [(original, other)], set()
    while pairs:
        yield (pair := pairs.pop())
        if id(pair[0]) not in seen:
            seen.add(id(pair[0]))
            pairs += itertools.zip_longest(*map(_contents, pair))


def _contents(value: Any) -> list[Any]:
    if isinstance(value, dict | list | tuple):
        return list(value.values() if isinstance(value, dict) else value)
    is_shared = inspect.isclass(value) or inspect.ismodule(value) or isinstance(value, logging.Logger)
    return [] if is_shared else [each for _, each in sorted(getattr(value, "__dict__", {}).items())]


def _reached_by(function: Any) -> list[Any]:
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != type(cell)()]
    named = [function.__globals__.get(name) for name in function.__code__.co_names]
    values = [*cells, *named, *(function.__defaults__ or ())]
    return values + [value.__self__ for value in values if inspect.ismethod(value)]
