"""The buffer as a `replay_buffer_class` for Stable-Baselines3's DQN, SAC, TD3 and DDPG.

The library's own code adds and draws the steps. Only its two arrays of observations are replaced.
"""

import math
import tempfile
from pathlib import Path
from typing import Any, Literal, NamedTuple

import gymnasium
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common import buffers

from chainerdqn._support.errors import InputError
from chainerdqn.replay import storage
from chainerdqn.replay.buffer import ReplayBuffer

MIN_SHARED_BYTES = 128  # a smaller observation would not repay the bookkeeping, and stays in plain arrays

Side = Literal["observations", "next_observations"]
SIDES: tuple[Side, Side] = ("observations", "next_observations")


class SB3ReplayBuffer(buffers.ReplayBuffer):
    """Gives the batches that the library's own buffer would, and stores each observation once.

    The algorithm passes the library's usual arguments. These others come from `replay_buffer_kwargs`.

    Args:
        stack: How many frames an observation has along its first axis. Each is then stored once.
        compress: Keep frames losslessly as changes from the one before.
        n_steps: Rewards per return. Above 1 it needs `gamma`.
        gamma: The algorithm's discount, which it does not tell its buffer.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: gymnasium.Space,
        action_space: gymnasium.Space,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        handle_timeout_termination: bool = True,
        *,
        stack: int = 1,
        compress: bool = True,
        n_steps: int = 1,
        gamma: float | None = None,
    ) -> None:
        is_dict = isinstance(observation_space, gymnasium.spaces.Dict)
        if n_steps != 1 and is_dict:
            raise InputError("Stable-Baselines3 has no n-step returns for Dict observations", "leave out n_steps")
        if n_steps != 1 and gamma is None:
            raise InputError(f"n_steps={n_steps} needs the algorithm's gamma", "add it to replay_buffer_kwargs")
        # The parent is told of the smallest space, so that it allocates no observations.
        nothing = gymnasium.spaces.Box(0, 0, (0,))
        super().__init__(buffer_size, nothing, action_space, device, n_envs, False, handle_timeout_termination)
        self.observation_space, self.obs_shape = observation_space, buffers.get_obs_shape(observation_space)
        self.stack, self.compress, self.n_steps, self.gamma = stack, compress, n_steps, gamma
        self._library = (
            buffers.DictReplayBuffer if is_dict else buffers.ReplayBuffer if n_steps == 1 else buffers.NStepReplayBuffer
        )
        self.reset()

    def reset(self) -> None:
        super().reset()
        space = self.observation_space
        if isinstance(space, gymnasium.spaces.Dict):
            pairs = {key: self._arrays(space[key]) for key in space}
            self.observations, self.next_observations = ({key: pairs[key][side] for key in pairs} for side in (0, 1))
        else:
            self.observations, self.next_observations = self._arrays(space)

    def _arrays(self, space: gymnasium.Space) -> tuple[Any, Any]:
        """What stands for `observations` and `next_observations`, each [buffer_size, n_envs, *shape]."""
        shape, dtype = buffers.get_obs_shape(space), np.dtype(space.dtype)
        if not (isinstance(self.stack, int) and self.stack > 0 and shape and shape[0] % self.stack == 0):
            raise InputError(f"observations of shape {shape} are no stacks of {self.stack}", "correct stack")
        rows = (self.buffer_size, self.n_envs)
        if math.prod(shape) * dtype.itemsize < MIN_SHARED_BYTES:
            return np.zeros(rows + shape, dtype), np.zeros(rows + shape, dtype)
        history = _History(rows, shape, dtype, self.stack, self.compress)
        return _Array(history, "observations"), _Array(history, "next_observations")

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        self._library.add(self, obs, next_obs, np.asarray(action), reward, done, infos)

    def _get_samples(self, batch_inds: NDArray[np.int64], env: Any = None) -> Any:
        return self._library._get_samples(self, batch_inds, env)

    def to_torch(self, array: NDArray[Any], copy: bool = False) -> Any:
        """A batch's arrays are new, so they need no copy."""
        return super().to_torch(array, copy)

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "buffer" in state:
            self._migrate(state)
        else:
            self.__dict__.update(state)

    def _migrate(self, state: dict[str, Any]) -> None:
        """Add again the steps of a pickle in the first layout, which kept all of a step in one ReplayBuffer."""
        old, envs = state["_settings"], state["n_envs"]
        options = {"stack": old["stack"], "compress": old["compress"], "n_steps": old["n_step"], "gamma": old["gamma"]}
        spaces = state["observation_space"], state["action_space"]
        SB3ReplayBuffer.__init__(self, old["capacity"], *spaces, state["device"], envs, **options)
        steps, shape = _Frames.from_bytes(state["buffer"], n_step=1, gamma=1), (envs, *self.obs_shape)
        for keys in np.sort([key for batch in steps.sweep_named(4096) for key in batch.keys]).reshape(-1, envs):
            batch = steps.take_named(keys)
            obs, next_obs = (steps.read(keys, side).reshape(shape) for side in SIDES)
            ends = batch.next_observations[:, -1] % 2 == 1
            infos = [{"TimeLimit.truncated": cut} for cut in ends & (batch.discounts != 0)]
            self.add(obs, next_obs, batch.actions, batch.returns, ends, infos)
        self.handle_timeout_termination = state["handle_timeout_termination"]


class _Frames(ReplayBuffer):
    """A buffer that can pad its stacks with zeros, and go into the pickle that the library saves."""

    def read(self, keys: NDArray[np.int64], side: Side) -> NDArray[Any]:
        """The steps' observations on one side, as [rows, stack, *frame_shape]."""
        batch = self.take_named(keys)
        names = getattr(batch, side)
        frames = np.empty((*names.shape, *self.frame_shape), self.dtype)
        self.read_frames(names.ravel(), frames.reshape(-1, *self.frame_shape))
        if self.stack > 1:
            frames[:, :-1][(names[:, :-1] == names[:, 1:]) & batch.extras["pads_with_zeros"][:, None]] = 0
        return frames

    def __reduce__(self) -> tuple[Any, ...]:
        with tempfile.TemporaryDirectory() as folder:
            self.save(path := Path(folder, "buffer"))
            return self.from_bytes, (path.read_bytes(),)

    @classmethod
    def from_bytes(cls, content: bytes, **changes: Any) -> "_Frames":
        buffer = cls.__new__(cls)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "buffer")).write_bytes(content)
            buffer._adopt(*storage.load(path, **changes))
        return buffer


class _Episode(NamedTuple):
    """Where one environment stands."""

    expected: bytes = b""  # the observation with which it goes on
    extras: dict[str, NDArray[np.bool_]] | None = None  # says how its first stacks are padded
    unseen: int = 0  # frames of that observation that never came as a step's newest
    was_whole: bool = False


class _History:
    """The observations of all steps. A stack is kept as its newest frame, or whole if frames cannot rebuild it.

    That happens to a stack from the middle of an episode, and to one that VecNormalize has scaled and scaled back.
    """

    def __init__(self, rows: tuple[int, int], shape: tuple[int, ...], dtype: np.dtype, stack: int, compress: bool):
        self.shape, self.dtype = rows + shape, dtype
        frame_shape, extras = (shape[0] // stack, *shape[1:]), {"pads_with_zeros": ((), bool)} if stack > 1 else None
        self.frames = _Frames(
            math.prod(rows), frame_shape, dtype, stack, streams=rows[1], seed=0, compress=compress, extras=extras
        )
        self.wholes: _Frames | None = None
        # Each step's key in `frames`, or ~key in `wholes`; and the keys that each stream of those two gives next.
        self.keys, self.next_keys = np.zeros(rows, np.int64), [list(range(rows[1])) for _ in range(2)]
        self.episodes = [_Episode()] * rows[1]
        self.waiting: dict[Side, NDArray[Any]] = {}

    def put(self, side: Side, row: int, observations: NDArray[Any]) -> None:
        """Take one side of a step of all environments, which is stored when both have come."""
        self.waiting[side] = np.empty(self.shape[1:], self.dtype)
        self.waiting[side][...] = observations
        if len(self.waiting) == 2:
            shape = (-1, self.frames.stack, *self.frames.frame_shape)
            stacks, next_stacks = (self.waiting.pop(each).reshape(shape) for each in SIDES)
            for env in range(len(stacks)):
                self.keys[row, env] = self._add(env, stacks[env], next_stacks[env])

    def _add(self, env: int, stack: NDArray[Any], next_stack: NDArray[Any]) -> int:
        expected, extras, unseen, was_whole = self.episodes[env]
        before, after, frame_bytes = stack.tobytes(), next_stack.tobytes(), stack[0].nbytes
        if before != expected:
            # VecFrameStack pads an episode's first frame with zeros, and Gymnasium's wrapper with copies.
            has_zeros = before.startswith(bytes(len(before) - frame_bytes))
            extras = {"pads_with_zeros": np.array(has_zeros)} if len(stack) > 1 else None
            unseen, was_whole = 0 if has_zeros or before == before[:frame_bytes] * len(stack) else len(stack) - 1, False
            self.frames.begin(stack[-1], env)
        self.frames.append(0, 0, next_stack[-1], False, False, env, extras=extras)
        key, moves_on = self._next_key(0, env), after.startswith(before[frame_bytes:])
        if is_whole := unseen > 0 or not moves_on:
            if self.wholes is None:
                streams = len(self.episodes)
                self.wholes = _Frames(self.keys.size, stack.shape, self.dtype, streams=streams, seed=0, compress=True)
            if not was_whole:
                self.wholes.begin(stack, env)
            self.wholes.append(0, 0, next_stack, False, False, env)
            key = ~self._next_key(1, env)
        self.episodes[env] = _Episode(after, extras, max(unseen - 1, 0) if moves_on else len(stack) - 1, is_whole)
        return key

    def _next_key(self, store: int, env: int) -> int:
        key = self.next_keys[store][env]
        self.next_keys[store][env] += len(self.episodes)
        return key

    def get(self, side: Side, keys: NDArray[np.int64]) -> NDArray[Any]:
        flat = keys.ravel()
        if self.wholes is None or not (is_whole := flat < 0).any():
            stacks = self.frames.read(flat, side)
        else:
            stacks = np.empty((len(flat), *self.wholes.frame_shape), self.dtype)
            stacks[is_whole] = self.wholes.read(~flat[is_whole], side)[:, 0]
            if not is_whole.all():
                stacks[~is_whole] = self.frames.read(flat[~is_whole], side)
        return stacks.reshape(keys.shape + self.shape[2:])


class _Array:
    """Stands for an array [buffer_size, n_envs, *shape] whose rows are written in turn, as the library does."""

    def __init__(self, history: _History, side: Side) -> None:
        self._history, self._side = history, side
        self.shape, self.dtype = history.shape, history.dtype

    def __setitem__(self, row: int, observations: NDArray[Any]) -> None:
        self._history.put(self._side, row, observations)

    def __getitem__(self, index: Any) -> NDArray[Any]:
        index = index if isinstance(index, tuple) else (index,)
        keys = np.asarray(self._history.keys[index[:2]])
        return self._history.get(self._side, keys)[(slice(None),) * keys.ndim + index[2:]]
