"""The Ape-X learner: it takes in chunks and learns, and holds the ratio between the two."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from chainerdqn.agent.learner import Learner
from chainerdqn.distributed.chunks import Chunk
from chainerdqn.loops.base import Limit, Loop, Record, State
from chainerdqn.loops.recording import buffer_settings, load_buffer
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
    def __init__(
        self, source: Source, buffer: ReplayBuffer, learner: Learner, updates: ReplayUpdates, timing: ApexTiming
    ) -> None:
        self._source, self._buffer, self._learner = source, buffer, learner
        self._updates, self._timing = updates, timing
        self._updates_made = 0
        # An actor's number, its chunk, and the first row that is not stored yet.
        self._arriving: tuple[int, Chunk, int] | None = None
        self._publish()

    @property
    def model(self) -> Any:
        return self._learner.model

    def advance(self, limit: Limit) -> list[Record]:
        least, most = self._timing.steps_per_update
        learnable = self.steps - self._timing.warmup
        may_learn = learnable >= least * (self._updates_made + 1) and len(self._buffer) > 0
        if not may_learn or learnable < most * (self._updates_made + 1):
            if self._arriving is None and (delivery := self._source.next_chunk(0 if may_learn else 0.1)):
                self._arriving = (*delivery, 0)
            if self._arriving:
                return self._store(*self._arriving, limit)
        if may_learn:
            self._updates.make(self._learner, self._buffer, self.steps)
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
        chunk.store(self._buffer, start, end)
        self._arriving = (actor, chunk, end) if end < len(chunk.rows.begins) else None
        if stored := int(steps[end - start - 1]):
            self.steps += stored
            if self.steps % every == 0:
                self._learner.copy_target()
        if last_step is None:
            return []
        return [self._episode_record(chunk.episodes[last_step], actor=actor, epsilon=chunk.epsilon)]

    def _publish(self) -> None:
        self._source.publish(arrays_of(self.model))

    def statistics(self) -> Record:
        return {"updates": self._updates_made, "loss": self._learner.mean_loss()}

    def get_state(self) -> State:
        return {
            **self._get_counters(),
            "learner": self._learner.get_state(),
            "buffer": self._buffer,
            "priorities": self._updates.get_state(),
            "updates": self._updates_made,
            "requests": self._source.requests,
        }

    def set_state(self, state: State) -> list[str]:
        self._set_counters(state)
        self._learner.set_state(state["learner"])
        wanted = buffer_settings(self._buffer)
        del self._buffer  # two may not fit in memory
        self._buffer = load_buffer(state["buffer"], wanted)
        self._updates.set_state(state["priorities"])
        self._updates_made, self._source.requests = int(state["updates"]), int(state["requests"])
        self._publish()
        return ["the actors begin new episodes, and never take their turns the same way twice"]
