"""Putting streams' steps into a replay buffer, and saving and restoring both together."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

from chainerdqn._support.errors import InputError
from chainerdqn.envs.stream import Step, Stream
from chainerdqn.loops.base import EPISODES_RESTARTED, State
from chainerdqn.replay import ReplayBuffer


def _root(reward: float) -> float:
    """As clipping up to 8. Beyond that it keeps the order of rewards, in a range that one learning rate suits."""
    size = abs(reward)
    return math.copysign(max(min(size, 1), (math.sqrt(size + 1) - 1) / 2), reward)


def _power(reward: float) -> float:
    """As `_root`, but closer to the score: a rare large reward is worth going out of one's way for."""
    size = abs(reward)
    return math.copysign(max(min(size, 1), (size / 8) ** 0.75), reward)


Rewards = Literal["raw", "clip", "root", "power"]
REWARDS: dict[str, Callable[[float], float]] = {
    "raw": float,
    "clip": lambda reward: min(max(reward, -1.0), 1.0),
    "root": _root,
    "power": _power,
}
_SHAPE = ("capacity", "frame_shape", "dtype", "stack", "n_step", "gamma", "alpha", "streams", "goal_size")


class Recorder:
    def __init__(
        self,
        streams: Sequence[Stream],
        buffer: ReplayBuffer,
        rewards: str = "raw",
        life_loss: bool = False,
        limit_is_terminal: bool = False,
    ) -> None:
        self.streams, self.buffer = streams, buffer
        self._reward, self._life_loss, self._limit_is_terminal = REWARDS[rewards], life_loss, limit_is_terminal
        for index, stream in enumerate(streams):
            buffer.begin(stream.frame, index)

    def step(self, index: int, action: int) -> Step:
        stream = self.streams[index]
        goal = stream.goal if stream.goal_size else None
        step = stream.step(action)
        terminated = step.is_last if self._limit_is_terminal else step.terminated
        life_lost = self._life_loss and step.life_lost
        reward = self._reward(step.reward)
        self.buffer.append(
            action, reward, step.frame, terminated, step.truncated, index, life_lost=life_lost, goal=goal
        )
        if step.is_last:
            self.buffer.begin(stream.frame, index)
        return step

    def get_state(self) -> State:
        return {"buffer": self.buffer, "streams": [stream.get_state() for stream in self.streams]}

    def set_state(self, state: State) -> list[str]:
        wanted = buffer_settings(self.buffer)
        del self.buffer  # two may not fit in memory
        self.buffer = load_buffer(state["buffer"], wanted)
        notices = []
        for index, (stream, saved) in enumerate(zip(self.streams, state["streams"], strict=True)):
            if not stream.set_state(saved):
                self.buffer.begin(stream.frame, index)
                notices = [EPISODES_RESTARTED]
        return notices


def buffer_settings(buffer: ReplayBuffer) -> dict[str, Any]:
    return {name: getattr(buffer, name) for name in _SHAPE}


def load_buffer(load: Callable[[], ReplayBuffer], wanted: dict[str, Any]) -> ReplayBuffer:
    buffer = load()
    for name, value in buffer_settings(buffer).items():
        if value != wanted[name]:
            raise InputError(f"its replay has another {name} than config.json asks for")
    return buffer
