"""What a run expects of a loop."""

import abc
from typing import Any, ClassVar, NamedTuple

from chainerdqn._support.state import Stateful
from chainerdqn.agent.learner import Learner
from chainerdqn.envs.batch import Episode
from chainerdqn.networks import Network

# One line of metrics.jsonl.
Record = dict[str, Any]


class Limit(NamedTuple):
    steps: float
    episodes: float


class Loop(Stateful, abc.ABC):
    """Between two calls of `advance` nothing runs, and the loop's state is all that decides what happens next."""

    saved: ClassVar[tuple[str, ...]] = ("steps", "episodes")
    steps = 0
    episodes = 0
    # True once there is nothing left to learn.
    finished = False
    learner: Learner

    @property
    def model(self) -> Network:
        return self.learner.model

    @abc.abstractmethod
    def advance(self, limit: Limit) -> list[Record]:
        """Do a little work, and return soon with what there is to report.

        A loop stops at `limit` if it can. One that steps in batches may pass it, and misses no event by that.
        If the environment raises, the state must still be fit to save.
        """

    @abc.abstractmethod
    def statistics(self) -> Record:
        """Exploration now, and the mean loss since the last call."""

    def pictures(self) -> list[Any]:
        """What a live display shows."""
        return []

    def _episode_record(self, episode: Episode, **extra: float) -> Record:
        self.episodes += 1
        counters = {"kind": "episode", "step": self.steps, "episode": self.episodes}
        return {**counters, "score": episode.score, "length": episode.length, **extra}
