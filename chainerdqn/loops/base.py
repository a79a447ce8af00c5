"""What a run expects of a loop."""

import abc
from typing import Any, NamedTuple

from chainerdqn._support.errors import RunError
from chainerdqn.envs.stream import Episode

Record = dict[str, Any]
State = dict[str, Any]

EPISODES_RESTARTED = "the environment does not repeat itself from a seed, so its open episode starts again"


class OutsideFailure(RunError):
    """`advance` failed, but left the loop's state whole, so that it can still be saved."""


class Limit(NamedTuple):
    steps: float
    episodes: float


class Loop(abc.ABC):
    """Between two calls of `advance` nothing runs, and `get_state` is all that decides what happens next."""

    steps = 0
    episodes = 0
    # True once there is nothing left to learn.
    finished = False

    @property
    @abc.abstractmethod
    def model(self) -> Any: ...

    @abc.abstractmethod
    def advance(self, limit: Limit) -> list[Record]:
        """Do a little work, take no step past `limit`, and return soon with what there is to report."""

    @abc.abstractmethod
    def statistics(self) -> Record:
        """Exploration now, and the mean loss since the last call."""

    @abc.abstractmethod
    def get_state(self) -> State: ...

    @abc.abstractmethod
    def set_state(self, state: State) -> list[str]:
        """Returns the reasons, if any, why the run will not continue bit for bit."""

    def screens(self) -> list[Any]:
        """What a live display shows."""
        return []

    def _episode_record(self, episode: Episode, **extra: float) -> Record:
        self.episodes += 1
        counters = {"kind": "episode", "step": self.steps, "episode": self.episodes}
        return {**counters, "score": episode.score, "length": episode.length, **extra}

    def _get_counters(self) -> State:
        return {"steps": self.steps, "episodes": self.episodes}

    def _set_counters(self, state: State) -> None:
        self.steps, self.episodes = int(state["steps"]), int(state["episodes"])
