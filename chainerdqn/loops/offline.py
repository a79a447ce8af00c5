"""Learning from a log: alone, or as demonstrations beside an actor's own steps."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

import google_crc32c
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import Settings, option
from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.losses import MASK, SHOWN, masked
from chainerdqn.agent.rewards import REWARDS, Rewards
from chainerdqn.agent.schedules import SHORTEST, Linear
from chainerdqn.envs.batch import select
from chainerdqn.envs.signature import Signature
from chainerdqn.logs import Log
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.loops.replay import ReplayUpdates, store
from chainerdqn.replay import Batch, ReplayBuffer

# So large a share of a log is held out, but no more steps than this.
HELD_SHARE, MOST_HELD = 0.1, 5000
# The share of the sequences that are demonstrations, at the start of a run.
_FIRST_SHARE = 0.25


class Logged(Stateful):
    """A log in replays. A checkpoint keeps only its checksum and the state of the draws: the file has the rest."""

    def __init__(
        self, log: Log, signature: Signature, rewards: Rewards, make: Callable[[int], ReplayBuffer], holds_out: bool
    ) -> None:
        is_held = _held_out(log.ends) if holds_out else np.zeros(len(log.ends), bool)
        # Where the two part in mid-episode, the first is cut as by a time limit.
        log = dataclasses.replace(log, ends=log.ends | np.r_[is_held[1:] != is_held[:-1], False])
        self.buffer, self.held = (make(int(np.count_nonzero(is_held == each))) for each in (False, True))
        self._name, checksum = log.name, 0
        for record in log.records(signature):
            for column in record.values():
                checksum = google_crc32c.extend(checksum, column.tobytes())
            record["reward"] = REWARDS[rewards](record["reward"])
            for buffer, rows in zip((self.buffer, self.held), (~is_held, is_held), strict=True):
                store(buffer, select(record, rows[record["row"]]))
        self._checksum = checksum
        if not len(self.buffer):
            raise InputError(f"no step in {log.name} has a next observation", "give episodes of more than one step")

    def agreement(self, learner: Learner, signature: Signature) -> Record:
        """How often the network's action is the logged one in the held-out steps, and how often the commonest is."""
        heads, agreed, logged = signature.heads, 0, []
        for batch in self.held.sweep(256):
            values = masked(learner.predict(batch.observations), batch.extras.get(MASK))
            agreed += int(np.count_nonzero(heads.split(values).argmax(axis=1) == batch.actions.ravel()))
            logged.append(batch.actions.reshape(len(values), -1))
        if not logged:
            return {}
        choices = np.concatenate(logged)
        commonest = sum(np.bincount(column).max() for column in choices.T)
        return {
            "agreement": agreed / choices.size,
            "commonest": int(commonest) / choices.size,
            "held_out": len(choices),
        }

    def get_state(self) -> State:
        return {"checksum": self._checksum, "draws": self.buffer.random_state}

    def set_state(self, state: State) -> None:
        if state["checksum"] != self._checksum:
            raise InputError(f"{self._name} has changed since the run began", "put it back, or start a run with --init")
        self.buffer.random_state = state["draws"]


def _held_out(ends: np.ndarray) -> np.ndarray:
    """A flag for each step: of whole episodes, or where those are too long, of the log's end. No seed changes it."""
    lengths, most = np.diff(np.flatnonzero(ends), prepend=-1), min(int(HELD_SHARE * len(ends)), MOST_HELD)
    order, is_held = np.random.default_rng(0).permutation(np.flatnonzero(lengths <= most)), np.zeros(len(lengths), bool)
    is_held[order[np.cumsum(lengths[order]) <= most]] = True
    return is_held.repeat(lengths) if lengths[is_held].sum() > most // 4 else np.arange(len(ends)) >= len(ends) - most


class OfflineLoop(Loop):
    """A step is one update."""

    saved = (*Loop.saved, "learner", "updates", "logged")

    def __init__(
        self, learner: Learner, logged: Logged, updates: ReplayUpdates, signature: Signature, target_every: int
    ) -> None:
        self.learner, self.logged, self.updates = learner, logged, updates
        self._signature, self._target_every = signature, target_every

    def advance(self, limit: Limit) -> list[Record]:
        self.updates.make(self.learner, self.logged.buffer, self.steps + 1)
        self.steps += 1
        if self.steps % self._target_every == 0:
            self.learner.copy_target()
        return []

    def _standing(self) -> Record:
        return self.logged.agreement(self.learner, self._signature)

    def summary(self) -> str | None:
        if not (found := self._standing()):
            return None
        steps = f"On {found['held_out']:,} steps that it did not learn from"
        shares = (
            f"{found['agreement']:.1%} of the time; always taking the commonest would give {found['commonest']:.1%}"
        )
        return f"{steps}, the model takes the logged action {shares}. That is no score: a better policy may agree less."


@dataclass(frozen=True, kw_only=True)
class DemonstrationSettings(Settings):
    demonstrations: StrPath | None = option(
        None, "a log of good play, as --data takes it, for a head start", formerly=None
    )
    imitation_steps: int = option(
        60_000, "steps until the demonstrations have left the batches", scales_down_to=SHORTEST, formerly=60_000
    )


class Demonstrations(Stateful):
    """Mixes logged sequences into each draw, fewer and fewer, so that the agent can get better than they are."""

    saved = ("_logged",)

    def __init__(self, logged: Logged, steps: int) -> None:
        self._logged, self._share = logged, Linear(_FIRST_SHARE, 0.0, steps)

    def sample_sequences(self, own: ReplayBuffer, count: int, length: int, step: int) -> tuple[Batch, np.ndarray]:
        """As the replay's. The extra `shown` is 1 in the rows of demonstrations."""
        shown = round(count * self._share(step))
        sizes = (own, count - shown), (self._logged.buffer, shown)
        batches, continues = zip(
            *(buffer.sample_sequences(size, length) for buffer, size in sizes if size), strict=True
        )

        def joined(*columns: np.ndarray) -> np.ndarray:
            side_by_side = np.concatenate([each.reshape(length, -1, *each.shape[1:]) for each in columns], axis=1)
            return side_by_side.reshape(length * count, *columns[0].shape[1:])

        extras = {name: joined(*(batch.extras[name] for batch in batches)) for name in own.extras}
        extras[SHOWN] = np.tile(np.arange(count) >= count - shown, length).astype(np.float32)
        fields = (None if columns[0] is None else joined(*columns) for columns in zip(*batches, strict=True))
        return Batch(*fields, extras=extras), np.hstack(continues)
