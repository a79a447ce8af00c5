"""Stepping streams, and writing each step to a replay."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.masks import MASK, NEXT_MASK
from chainerdqn.envs.batch import Step, Stream
from chainerdqn.envs.rewards import REWARDS
from chainerdqn.replay import ReplayBuffer

_SHAPE = ("capacity", "frame_shape", "dtype", "stack", "n_step", "gamma", "alpha", "streams", "goal_size", "extras")


class Sink(Protocol):
    """Where steps go: a replay buffer, or a message on its way to one."""

    def begin(self, frame: np.ndarray, stream: int, /) -> None: ...

    def append(
        self,
        action: int,
        reward: float,
        frame: np.ndarray,
        terminated: bool,
        truncated: bool,
        stream: int,
        /,
        *,
        life_lost: bool,
        goal: np.ndarray | None,
        extras: dict[str, Any] | None,
    ) -> None: ...


class StepWriter:
    def __init__(
        self,
        streams: Sequence[Stream],
        buffer: Sink,
        rewards: str = "raw",
        life_loss: bool = False,
        limit_is_terminal: bool = False,
    ) -> None:
        self.streams, self.buffer = list(streams), buffer
        self._reward, self._life_loss, self._limit_is_terminal = REWARDS[rewards], life_loss, limit_is_terminal
        for index, stream in enumerate(streams):
            buffer.begin(stream.frame, index)

    def step(self, index: int, action: int) -> Step:
        stream = self.streams[index]
        goal, mask = stream.goal if stream.goal_size else None, stream.mask
        step = stream.step(action)
        extras = None if mask is None else {MASK: mask, NEXT_MASK: step.mask}
        terminated = step.is_last if self._limit_is_terminal else step.terminated
        life_lost = self._life_loss and step.life_lost
        reward = self._reward(step.reward)
        self.buffer.append(
            action, reward, step.frame, terminated, step.truncated, index, life_lost=life_lost, goal=goal, extras=extras
        )
        if step.is_last and not stream.is_waiting:
            self.buffer.begin(stream.frame, index)
        return step

    def wake(self, index: int) -> None:
        self.streams[index].wake()
        self.buffer.begin(self.streams[index].frame, index)


class Experience(StepWriter, Stateful):
    """Streams and the replay buffer that they fill, which are saved and restored together."""

    saved = ("streams",)
    buffer: ReplayBuffer

    def get_state(self) -> State:
        return {"buffer": self.buffer, **super().get_state()}

    def set_state(self, state: State) -> None:
        replace_buffer(self, state["buffer"])
        super().set_state(state)
        for index, stream in enumerate(self.streams):
            if stream.caveat:  # it has begun a new episode
                self.buffer.begin(stream.frame, index)


def replace_buffer(owner: Any, load: Callable[..., ReplayBuffer]) -> None:
    """Frees `owner.buffer` before its successor is loaded, since two may not fit in memory."""
    wanted = {name: getattr(owner.buffer, name) for name in _SHAPE}
    compress = owner.buffer.compress
    del owner.buffer
    owner.buffer = load(compress=compress)
    for name, value in wanted.items():
        if getattr(owner.buffer, name) != value:
            raise InputError(f"its replay has another {name} than config.json asks for")
