"""Reading what a user's program passes to a policy: observations as an environment gives them, or as JSON has them."""

import contextlib
import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chainerdqn._support.errors import InputError
from chainerdqn.envs.encoding import Encoding, Misfit, Part, Path, name_of
from chainerdqn.envs.signature import Columns, Signature, column_of, read_masks


class Caller:
    """Makes a record of each call's arguments, with the encoding of training, and names whatever does not fit.

    `envs` is the size of a batch, or None for single observations. With `needs_masks`, a forgotten mask is refused.
    With `turns_images`, an image may have its channels last, where a model's file does not say that it had.
    """

    def __init__(
        self,
        signature: Signature,
        envs: int | None = None,
        *,
        needs_masks: bool = False,
        turns_images: bool = False,
        remedy: str = "pass it as the environment gave it in training",
    ) -> None:
        self.signature, self.envs, self.rows = signature, envs, envs or 1
        self.needs_masks, self._turns_images, self._remedy = needs_masks, turns_images, remedy
        self._parts = signature.parts
        self._encoding = replace(signature.encoding, parts=self._parts[: len(signature.encoding.parts)])
        self._tuple_lengths = _tuple_lengths(self._encoding)

    def read(self, observation: Any, info: Any, reward: ArrayLike | None = None) -> Columns:
        infos, signature = self._infos(info), self.signature
        record = {"env": np.arange(self.rows), "begins": np.zeros(self.rows, bool)}
        try:
            observation = self._in_order(observation) if self._encoding.columns else observation
            singles = self._singles(observation)
            picked = [self._pick(part, observation, singles) for part in self._parts]
            for each in singles or [observation]:
                self._refuse_longer_tuples(each)
            with np.errstate(over="ignore"):  # what float32 cannot hold is refused as infinite
                if signature.goal_size:
                    record["next_goal"] = self._goals(picked.pop())
                record["next_frame"] = self._encoding.join(picked)
        except Misfit as misfit:
            given, columns = misfit.given, self._encoding.columns
            if len(columns) == len(self._encoding.parts) > 1:
                for part, column in zip(self._encoding.parts, columns, strict=True):
                    given = given.replace(part.name, f"observation[{column!r}]")
            remedy = "pass it as the log had it" if columns else self._remedy
            raise InputError(f"the agent got {given}, but it takes {misfit.wanted}", remedy) from None
        if signature.has_masks:
            record["next_mask"] = self._masks(infos, singles or observation, info is not None)
        if reward is not None:
            record["reward"] = self._rewards(reward)
        # As in training, each goal is a task of its own.
        if signature.goal_size and (reached := column_of(infos, "goal_reached")) is not None:
            record["begins"] = np.array(reached, bool).reshape(self.rows)
        return record

    def flags(self, which: ArrayLike | None) -> np.ndarray:
        """A flag for each environment, from such flags, from the numbers of some, or from None for all."""
        given = np.ones(self.rows, bool) if which is None else np.atleast_1d(which)
        if given.dtype == bool and given.shape == (self.rows,):
            return given
        if given.dtype.kind in "iu" or not given.size:
            flags = np.isin(np.arange(self.rows), given)
            if np.count_nonzero(flags) == given.size:
                return flags
        remedy = f"give {self.rows} flags of type bool, or different numbers from 0 to {self.rows - 1}"
        raise InputError(f"cannot tell which environments {given.tolist()!r:.60} means", remedy)

    def _rewards(self, given: ArrayLike) -> np.ndarray:
        """None and NaN stand for a reward that is not known."""
        with contextlib.suppress(TypeError, ValueError), np.errstate(over="ignore"):
            if not np.isinf(rewards := np.array(given, np.float32).reshape(self.rows)).any():
                return rewards
        raise InputError(f"the reward is {given!r:.60}", "pass one finite number" + " for each row" * bool(self.envs))

    def _infos(self, info: Any) -> Any:
        """A vector's dict of arrays, or a list with a dict or None for each environment."""
        if self.envs and isinstance(info, Mapping):
            return info
        infos = info if self.envs and info is not None else [info] * self.rows
        is_list = isinstance(infos, list | tuple) and len(infos) == self.rows
        if not (is_list and all(each is None or isinstance(each, Mapping) for each in infos)):
            remedy = 'pass what the environment gave, or {"action_mask": mask}'
            raise InputError(f"info is {info!r:.60}, not a dict", remedy)
        return infos

    def _in_order(self, row: Any) -> Any:
        """A table's row or rows by their places, if they come by the names of its columns."""
        columns = self._encoding.columns
        if self.envs and isinstance(row, list) and any(hasattr(each, "keys") for each in row):
            return [*map(self._in_order, row)]
        if not hasattr(row, "keys"):
            return row
        if missing := [name for name in columns if name not in row.keys()]:  # noqa: SIM118 (a record may have no `in`)
            raise Misfit(f"no {missing[0]!r}", f"the columns {', '.join(columns):.300}")
        values = tuple(row[name] for name in columns)
        if self._parts[0].path:
            return values
        try:  # a cell may hold a list
            return np.hstack([np.reshape(each, (self.envs, -1) if self.envs else -1) for each in values])
        except ValueError:
            raise Misfit("a column of another shape", f"{self.rows} of its cells in each") from None

    def _singles(self, observation: Any) -> list[Any] | None:
        """The observation of each environment, or None if each part has a row for each, as in a VectorEnv."""
        if not self.envs:
            return [observation]
        is_list = isinstance(observation, list) or (isinstance(observation, np.ndarray) and observation.ndim > 0)
        if not (is_list and self._parts[0].path):
            return None
        # JSON has only lists, both for a batch and for a Tuple.
        width = self._tuple_lengths.get(())
        if len(observation) == width and not any(isinstance(each, tuple | Mapping) for each in observation):
            if width == self.envs:
                cause = f"the {width} items of the list may be the environments, or the parts of the observation"
                raise InputError(cause, "pass a list of tuples, or a tuple with an array for each part")
            return None
        if len(observation) != self.envs:
            raise Misfit(f"{len(observation)} observations", str(self.envs))
        return list(observation)

    def _pick(self, part: Part, observation: Any, singles: list[Any] | None) -> Any:
        """An array for each environment."""
        picked: Any = part.pick(observation) if singles is None else [part.pick(each) for each in singles]
        if singles is None and picked.shape[:1] != (self.envs,):
            raise Misfit(f"an {part.name} of shape {picked.shape}", f"a batch of shape {(self.envs, *part.shape)}")
        if self._turns_images and len(shape := part.shape) == 3:
            return [np.moveaxis(row, 2, 0) if row.shape == (*shape[1:], shape[0]) != shape else row for row in picked]
        return picked

    def _refuse_longer_tuples(self, observation: Any) -> None:
        for path, length in self._tuple_lengths.items():
            given = functools.reduce(operator.getitem, path, observation)
            if not isinstance(given, Mapping) and len(given) > length:
                raise Misfit(f"an {name_of(path)} of {len(given)} parts", str(length))

    def _goals(self, picked: Sequence[np.ndarray]) -> np.ndarray:
        goal = self._parts[-1]
        return Encoding(goal.shape, "float32", (replace(goal, at=(0, *goal.shape)),)).join([[*map(np.ravel, picked)]])

    def _masks(self, infos: Any, observations: Any, has_info: bool) -> np.ndarray:
        masks = column_of(infos, "action_mask")
        if masks is None and isinstance(observations[0] if type(observations) is list else observations, Mapping):
            masks = column_of(observations, "action_mask")
        # An environment may leave its mask out of some infos, but a method's is never in any.
        if masks is None and self.needs_masks and (self.signature.has_mask_method or not has_info):
            how = '{"action_mask": env.action_masks()}' if self.signature.has_mask_method else "the environment's info"
            raise InputError("the agent learnt with action masks, and got none", f"pass {how} as the second argument")
        try:
            has_parts = self.signature.action_encoding and isinstance(masks, Mapping | tuple)
            if masks is not None and not has_parts and len(masks) != self.rows:
                raise Misfit(f"{len(masks)} action masks", f"one for each of {self.rows} environments")
            # A vector also asks for an action at an episode's last observation, where none may be allowed.
            return read_masks(masks, self.signature, np.full(self.rows, bool(self.envs)))
        except Misfit as misfit:
            raise InputError(f"the agent got {misfit.given}", f"give {misfit.wanted}") from None
        except (TypeError, ValueError):
            raise InputError("the action masks are no arrays of flags", "give one flag for each action") from None


def _tuple_lengths(encoding: Encoding) -> dict[Path, int]:
    """The length of each Tuple in an observation, by its path. Its last parts may be text, which is dropped."""
    steps = [(part.path[:depth], key) for part in encoding.parts for depth, key in enumerate(part.path)]
    lengths = {path: key + 1 for path, key in steps if isinstance(key, int)}
    for path in lengths:
        while any(name.startswith(name_of((*path, lengths[path]))) for name in encoding.dropped):
            lengths[path] += 1
    return lengths
