"""What an actor sends: a stretch of its streams' steps, as rows for `ReplayBuffer.extend`."""

from typing import Any, NamedTuple

import numpy as np

from chainerdqn.agent.masks import MASK, NEXT_MASK
from chainerdqn.envs.batch import Episode, Stream
from chainerdqn.replay import ReplayBuffer


class Row(NamedTuple):
    """One step, or with `begins` the first frame of an episode. In a chunk each field is an array of them."""

    next_frames: Any
    streams: Any
    goals: Any
    # Of the observations before and after the step; empty if the environment has none.
    masks: Any
    begins: Any = False
    actions: Any = 0
    rewards: Any = 0.0
    terminated: Any = False
    truncated: Any = False
    life_lost: Any = False
    priorities: Any = 1.0


class Chunk(NamedTuple):
    # Chunk 0 of a series begins new episodes, and each later one continues the one before.
    series: str
    number: int
    exploration: dict[str, float]
    rows: Row
    # The games that ended, by the row of their last step.
    episodes: dict[int, Episode]

    def store(self, buffer: ReplayBuffer, start: int, end: int) -> None:
        columns = {name: column[start:end] for name, column in self.rows._asdict().items()}
        if not buffer.goal_size:
            del columns["goals"]
        masks = columns.pop("masks")
        buffer.extend(**columns, extras={MASK: masks[:, 0], NEXT_MASK: masks[:, 1]} if buffer.extras else None)


class RowLog:
    """A Sink that keeps the rows for the learner's buffer."""

    def __init__(self, first_stream: int, like: Stream) -> None:
        self.rows: list[Row] = []
        self._first_stream, self._no_goal = first_stream, np.zeros(like.goal_size, np.float32)
        self._no_masks = np.ones((2, 0 if like.mask is None else like.actions), bool)

    def begin(self, frame: np.ndarray, stream: int) -> None:
        self.rows.append(Row(frame, self._first_stream + stream, self._no_goal, self._no_masks, begins=True))

    def append(
        self,
        action: int,
        reward: float,
        frame: np.ndarray,
        terminated: bool,
        truncated: bool,
        stream: int,
        *,
        life_lost: bool,
        goal: np.ndarray | None,
        extras: dict[str, Any] | None,
    ) -> None:
        where = self._first_stream + stream, self._no_goal if goal is None else goal
        masks = (extras[MASK], extras[NEXT_MASK]) if extras else self._no_masks
        self.rows.append(Row(frame, *where, masks, False, action, reward, terminated, truncated, life_lost))

    def take(self) -> Row:
        rows, self.rows = self.rows, []
        return Row._make(map(np.array, zip(*rows, strict=True)))


def initial_priorities(values: np.ndarray, steps: Row, gamma: float, n_step: int) -> np.ndarray:
    """Absolute n-step errors of steps [time, stream], from the actor's Q-values [time + 1, stream, action].

    Returns are cut short at the chunk's end. At a time limit, the last state seen stands for the next.
    """
    best = values.max(axis=2)
    discounts = gamma * ~(steps.terminated | steps.life_lost)
    returns = best.copy()
    for _ in range(n_step):
        returns[:-1] = steps.rewards + discounts * np.where(steps.truncated, best[:-1], returns[1:])
    return abs(returns[:-1] - np.take_along_axis(values[:-1], steps.actions[..., None], axis=2)[..., 0])
