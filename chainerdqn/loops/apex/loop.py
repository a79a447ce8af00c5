"""The Ape-X learner: it takes in chunks and learns, and holds the ratio between the two."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from chainerdqn._support.state import State
from chainerdqn.agent.learner import Learner
from chainerdqn.loops.apex.chunks import Chunk
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.loops.experience import replace_buffer
from chainerdqn.loops.updates import ReplayUpdates
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.replay import ReplayBuffer


class Source(Protocol):
    requests: int

    def publish(self, weights: dict[str, np.ndarray]) -> None: ...

    def next_chunk(self, timeout: float) -> tuple[int, Chunk] | None: ...


@dataclass(frozen=True, kw_only=True)
class ApexTiming:
    warmup: int
    # Below the first the learner waits for steps, and above the second the actors wait for the learner.
    steps_per_update: tuple[int, int]
    target_every: int
    publish_every: int


class ApexLoop(Loop):
    saved = (*Loop.saved, "learner", "updates", "_updates_made")

    def __init__(
        self, source: Source, buffer: ReplayBuffer, learner: Learner, updates: ReplayUpdates, timing: ApexTiming
    ) -> None:
        self._source, self.buffer, self.learner = source, buffer, learner
        self.updates, self._timing = updates, timing
        self._updates_made = 0
        # An actor's number, its chunk, and the first row that is not stored yet.
        self._arriving: tuple[int, Chunk, int] | None = None
        self._publish()

    def advance(self, limit: Limit) -> list[Record]:
        least, most = self._timing.steps_per_update
        learnable = self.steps - self._timing.warmup
        may_learn = learnable >= least * (self._updates_made + 1) and len(self.buffer) > 0
        if not may_learn or learnable < most * (self._updates_made + 1):
            if self._arriving is None and (delivery := self._source.next_chunk(0 if may_learn else 0.1)):
                self._arriving = (*delivery, 0)
            if self._arriving:
                return self._store(*self._arriving, limit)
        if may_learn:
            self.updates.make(self.learner, self.buffer, self.steps)
            self._updates_made += 1
            if self._updates_made % self._timing.publish_every == 0:
                self._publish()
        return []

    def _store(self, actor: int, chunk: Chunk, start: int, limit: Limit) -> list[Record]:
        """Up to the limit of steps, or to the end of a game."""
        every = self._timing.target_every
        room = min(limit.steps - self.steps, every - self.steps % every)
        steps = np.cumsum(~chunk.rows.begins[start:])
        end = start + int(np.searchsorted(steps, room, side="right"))
        last_step = min((row for row in chunk.episodes if start <= row < end), default=None)
        end = end if last_step is None else last_step + 1
        chunk.store(self.buffer, start, end)
        self._arriving = (actor, chunk, end) if end < len(chunk.rows.begins) else None
        if stored := int(steps[end - start - 1]):
            self.steps += stored
            if self.steps % every == 0:
                self.learner.copy_target()
        if last_step is None:
            return []
        return [self._episode_record(chunk.episodes[last_step], actor=actor, **chunk.exploration)]

    def _publish(self) -> None:
        self._source.publish(arrays_of(self.model))

    def statistics(self) -> Record:
        return {"updates": self._updates_made, "loss": self.learner.mean_loss()}

    def get_state(self) -> State:
        return {**super().get_state(), "buffer": self.buffer, "requests": self._source.requests}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        replace_buffer(self, state["buffer"])
        self._source.requests = int(state["requests"])
        self._publish()
        self.caveat = "the actors begin new episodes, and never take their turns the same way twice"
