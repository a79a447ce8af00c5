"""The buffer as a `replay_buffer_class` for Stable-Baselines3's DQN, SAC, TD3 and DDPG."""

import tempfile
import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray
from stable_baselines3.common import buffers
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from chainerdqn._support.errors import InputError
from chainerdqn.replay.buffer import Batch, ReplayBuffer


class SB3ReplayBuffer(buffers.ReplayBuffer):
    """Gives the transitions that the library's own buffer would, and stores each observation once.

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
        if isinstance(observation_space, gymnasium.spaces.Dict):
            raise InputError("this buffer takes no Dict observations; wrap the environment in FlattenObservation")
        if n_steps != 1 and gamma is None:
            raise InputError(f"n_steps={n_steps} needs the algorithm's gamma; add it to replay_buffer_kwargs")
        # Not the parent's constructor, which allocates the arrays that this class replaces.
        buffers.BaseBuffer.__init__(
            self, max(buffer_size // n_envs, 1), observation_space, action_space, device, n_envs
        )
        self.optimize_memory_usage, self.handle_timeout_termination = optimize_memory_usage, handle_timeout_termination
        self.dones: dict[int, bool] = {}  # with optimize_memory_usage, `learn` marks a break here; `add` sees it anyway
        frame_shape = self.obs_shape
        if stack != 1:
            if not (isinstance(stack, int) and stack > 1 and frame_shape and frame_shape[0] % stack == 0):
                raise InputError(f"observations of shape {frame_shape} are no stacks of {stack}; correct stack")
            frame_shape = (frame_shape[0] // stack, *frame_shape[1:])
        self._settings = {
            "capacity": self.buffer_size * n_envs,
            "frame_shape": frame_shape,
            "dtype": observation_space.dtype,
            "stack": stack,
            "n_step": n_steps,
            "gamma": 1 if n_steps == 1 else gamma,
            "streams": n_envs,
            "compress": compress,
            "action_shape": (self.action_dim,),
            "action_dtype": self._maybe_cast_dtype(action_space.dtype),
            "extras": {"pads_with_zeros": ((), bool)},
        }
        self.reset()

    def reset(self) -> None:
        super().reset()
        # The algorithm's seed reaches its buffer through NumPy's global generator.
        self.buffer = ReplayBuffer(seed=np.random.randint(2**31), **self._settings)  # noqa: NPY002
        self._expected: list[bytes | None] = [None] * self.n_envs  # the observation with which each episode goes on
        self._pads_with_zeros = [np.array(False)] * self.n_envs

    def add(self, obs: Any, next_obs: Any, action: Any, reward: Any, done: Any, infos: list[dict[str, Any]]) -> None:
        buffer = self.buffer
        shape = (self.n_envs, buffer.stack, *buffer.frame_shape)
        stacks, next_stacks = (np.asarray(each, buffer.dtype).reshape(shape) for each in (obs, next_obs))
        actions = np.asarray(action, buffer.action_dtype).reshape(self.n_envs, self.action_dim)
        rewards, dones = np.ravel(reward).tolist(), np.ravel(done).tolist()
        if buffer.stack > 1 and stacks[:, 1:].tobytes() != next_stacks[:, :-1].tobytes():
            raise InputError(
                f"the observations do not move on like stacks of {buffer.stack} frames along their first axis; "
                "correct stack, or leave it out"
            )
        for env, ends in enumerate(dones):
            if stacks[env].tobytes() != self._expected[env]:
                self._begin(stacks[env], env)
            timeout = ends and self.handle_timeout_termination and infos[env].get("TimeLimit.truncated", False)
            extras = {"pads_with_zeros": self._pads_with_zeros[env]}
            frame = next_stacks[env, -1]
            buffer.append(actions[env], rewards[env], frame, ends and not timeout, timeout, env, extras=extras)
            self._expected[env] = None if ends else next_stacks[env].tobytes()
        self.pos: int = (self.pos + 1) % self.buffer_size
        self.full: bool = self.full or self.pos == 0

    def _begin(self, frames: NDArray[Any], env: int) -> None:
        """VecFrameStack pads an episode's first frame with zeros, and Gymnasium's wrapper with copies."""
        self._pads_with_zeros[env] = np.array(not frames[:-1].any())
        if not (self._pads_with_zeros[env] or (frames == frames[-1]).all()):
            warnings.warn("the buffer joins an episode midway, and pads its first stacks with copies", stacklevel=3)
        self.buffer.begin(frames[-1], env)

    def sample(self, batch_size: int, env: Any = None) -> ReplayBufferSamples:
        batch = self.buffer.sample(batch_size) if self.buffer.stack == 1 else self._sample_stacks(batch_size)
        columns = [
            self._normalize_obs(batch.observations.reshape(-1, *self.obs_shape), env),
            batch.actions,
            self._normalize_obs(batch.next_observations.reshape(-1, *self.obs_shape), env),
            (batch.discounts[:, None] == 0).astype(np.float32),
            self._normalize_reward(batch.returns[:, None], env),
        ]
        if self.buffer.n_step > 1:
            columns.append(batch.discounts[:, None])
        return ReplayBufferSamples(*(self.to_torch(column, copy=False) for column in columns))

    def _sample_stacks(self, size: int) -> Batch:
        buffer = self.buffer
        batch = buffer.sample_named(size)
        names = np.stack([batch.observations, batch.next_observations])
        frames = np.empty((*names.shape, *buffer.frame_shape), buffer.dtype)
        buffer.read_frames(names.ravel(), frames.reshape(-1, *buffer.frame_shape))
        is_padding = names[..., :-1] == names[..., 1:]
        frames[:, :, :-1][is_padding & batch.extras["pads_with_zeros"][:, None]] = 0
        return batch._replace(observations=frames[0], next_observations=frames[1])

    # The library saves a buffer by pickling it. Ours goes into that pickle as the bytes of its own file.

    def __getstate__(self) -> dict[str, Any]:
        with tempfile.TemporaryDirectory() as folder:
            self.buffer.save(path := Path(folder, "buffer"))
            return vars(self) | {"buffer": path.read_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "buffer")).write_bytes(state["buffer"])
            self.__dict__.update(state, buffer=ReplayBuffer.load(path))
