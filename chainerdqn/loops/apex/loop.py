"""The Ape-X learner: it takes in chunks and learns, and holds the ratio between the two."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Settings, option
from chainerdqn._support.state import State
from chainerdqn.agent.learner import Learner
from chainerdqn.envs.batch import select
from chainerdqn.loops.apex.collector import Chunk
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.loops.replay import ReplayUpdates, replace_buffer, store
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.replay import ReplayBuffer


class Source(Protocol):
    requests: int

    def publish(self, weights: dict[str, np.ndarray]) -> None: ...

    def next_chunk(self, timeout: float) -> tuple[int, Chunk] | None: ...


@dataclass(frozen=True, kw_only=True)
class FleetSettings(Settings):
    address: str | None = option(
        None, "HOST:PORT of a Ray cluster, or auto; none: start a private one", incidental=True
    )
    actors: int = option(2, "Ray actors, each of which takes one CPU", low=1, high=4096, fixed=True)
    envs: int = option(8, "environments of each actor", low=1, high=256, fixed=True, at_most="capacity")
    chunk_steps: int = option(32, "steps of each environment in one message", low=1, high=1024)
    warmup: int = option(5000, "steps before learning starts")
    # Below the first the learner waits for steps, and above the second the actors wait for the learner.
    steps_per_update: tuple[int, int] = option((4, 8), "the least and the most steps for each update", low=1)
    target_every: int = option(2000, "steps between copies of the target network", low=1)
    publish_every: int = option(50, "updates between new weights for the actors", low=1)

    def check(self) -> None:
        if self.steps_per_update[0] > self.steps_per_update[1]:
            raise InputError(f"steps_per_update is the least and then the most, not {self.steps_per_update}")


class ApexLoop(Loop):
    saved = (*Loop.saved, "learner", "updates", "_updates_made")

    def __init__(
        self, source: Source, buffer: ReplayBuffer, learner: Learner, updates: ReplayUpdates, settings: FleetSettings
    ) -> None:
        self._source, self.buffer, self.learner = source, buffer, learner
        self.updates, self._settings = updates, settings
        self._updates_made = 0
        # An actor's number, its chunk, and the first row that is not stored yet.
        self._arriving: tuple[int, Chunk, int] | None = None
        self._publish()

    def advance(self, limit: Limit) -> list[Record]:
        least, most = self._settings.steps_per_update
        learnable = self.steps - self._settings.warmup
        may_learn = learnable >= least * (self._updates_made + 1) and len(self.buffer) > 0
        if not may_learn or learnable < most * (self._updates_made + 1):
            if self._arriving is None and (delivery := self._source.next_chunk(0 if may_learn else 0.1)):
                self._arriving = (*delivery, 0)
                self.tally.merge(delivery[1].tally)
            if self._arriving:
                return self._store(*self._arriving, limit)
        if may_learn:
            self.updates.make(self.learner, self.buffer, self.steps)
            self._updates_made += 1
            if self._updates_made % self._settings.publish_every == 0:
                self._publish()
        return []

    def _store(self, actor: int, chunk: Chunk, start: int, limit: Limit) -> list[Record]:
        """Store the chunk's rows from `start` on, up to the limit of steps or to the end of an episode."""
        every = self._settings.target_every
        room = min(limit.steps - self.steps, every - self.steps % every)
        rows = select(chunk.rows, slice(start, None))
        steps = np.cumsum(~rows["begins"])
        count = int(np.searchsorted(steps, room, side="right"))
        ends = np.flatnonzero(rows["ends"][:count])
        count = int(ends[0]) + 1 if len(ends) else count
        store(self.buffer, select(rows, slice(count)))
        self._arriving = (actor, chunk, start + count) if count < len(steps) else None
        if stored := int(steps[count - 1]):
            self.steps += stored
            if self.steps % every == 0:
                self.learner.copy_target()
        if not len(ends):
            return []
        score, length = rows["score"][count - 1].item(), rows["length"][count - 1].item()
        return [self._episode_record(score, length, actor=actor, **chunk.exploration)]

    def _publish(self) -> None:
        self._source.publish(arrays_of(self.model))

    def _standing(self) -> Record:
        return {"updates": self._updates_made}

    def get_state(self) -> State:
        return {**super().get_state(), "buffer": self.buffer, "requests": self._source.requests}

    def set_state(self, state: State) -> None:
        super().set_state(state)
        replace_buffer(self, state["buffer"])
        self._source.requests = int(state["requests"])
        self._publish()
        self.caveat = "the actors begin new episodes, and never take their turns the same way twice"
