"""One environment as an endless stream of episodes, which can be saved and restored in the middle of one."""

import array
from collections.abc import Sequence
from typing import NamedTuple

import gymnasium
import numpy as np

from chainerdqn._support.seeds import draw_seed
from chainerdqn._support.state import State, Stateful
from chainerdqn.envs.frames import Frames
from chainerdqn.envs.signature import Outcome, Reader
from chainerdqn.envs.spec import EnvSpec

# Longer episodes are not recorded, so that memory stays flat; they restart on resume.
LONGEST_RESTORABLE = 200_000
RESTARTED = "the environment does not repeat itself from a seed, so its open episode starts again"


class Episode(NamedTuple):
    score: float
    length: int
    goals_reached: int


class Step(NamedTuple):
    frame: np.ndarray
    reward: float
    terminated: bool
    truncated: bool
    life_lost: bool
    episode: Episode | None
    """The whole game, if this step ended it. A goal reached on the way is `terminated` without one."""
    mask: np.ndarray | None
    """The actions that are allowed after it."""

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


class Stream(Frames, Stateful):
    """Steps an environment, keeps the score, and starts the next episode by itself.

    Each episode begins with `reset(seed=...)`, so its seed and actions are a snapshot of any environment that
    honours its seed, wrappers included, with nothing pickled.
    """

    saved = ("_generator",)

    def __init__(self, env: gymnasium.Env | Reader, spec: EnvSpec, rng: np.random.Generator) -> None:
        reader = env if isinstance(env, Reader) else spec.reader(env)
        super().__init__(reader, 1 if reader.is_preprocessed else spec.stack)
        self.env, self._generator = reader.env, rng
        self._begin()

    def step(self, action: int) -> Step:
        step = self._apply(action)
        if step.episode is not None:
            self._begin()
        return step

    def allows(self, action: int) -> bool:
        return self.mask is None or bool(self.mask[action])

    def following(self, observation: np.ndarray, step: Step) -> np.ndarray:
        """What came after `observation`, even if the stream has moved on to a new episode."""
        return step.frame if self.stack == 1 else np.concatenate([observation[1:], step.frame[None]])

    def _begin(self) -> None:
        self._reset(draw_seed(self._generator))

    def wake(self) -> None:
        """Takes the place of `step` while the stream `is_waiting` for the first observation of an episode."""
        self._open(self.reader.step(0))

    def _reset(self, seed: int) -> None:
        outcome = self.reader.reset(seed)
        self._seed, self._taken, self.is_waiting = seed, array.array("i"), True
        self.score, self.length, self._goals_reached = 0.0, 0, 0
        if outcome is not None:
            self._open(outcome)

    def _open(self, outcome: Outcome) -> None:
        self.is_waiting, self._lives = False, outcome.lives
        self.start(outcome)

    def _apply(self, action: int) -> Step:
        outcome = self.reader.step(action)
        frame, _, mask, reward, terminated, truncated, reached, lives = outcome
        self.follow(outcome)
        if self.length < LONGEST_RESTORABLE:
            self._taken.append(action)
        self.score += reward
        self.length += 1
        life_lost, self._lives = bool(lives < self._lives), lives
        self._goals_reached += reached
        episode = Episode(self.score, self.length, self._goals_reached) if terminated or truncated else None
        return Step(frame, reward, terminated or reached, truncated, life_lost, episode, mask)

    def get_state(self) -> State:
        return {
            **super().get_state(),
            "seed": self._seed,
            "actions": np.array(self._taken, np.int32),
            "length": self.length,
            "score": self.score,
            "observation": self.observation,
        }

    def set_state(self, state: State) -> None:
        """Play the open episode again. If that does not lead to where it was, start a new one."""
        super().set_state(state)
        if not self._replays(state):
            self.caveat = RESTARTED
            self._begin()

    def _replays(self, state: State) -> bool:
        actions = state["actions"].tolist()
        if len(actions) != state["length"] or not all(0 <= action < self.actions for action in actions):
            return False
        self._reset(state["seed"])
        still_open = all(self.allows(action) and self._apply(action).episode is None for action in actions)
        return still_open and self._stands_as(state)

    def _stands_as(self, state: State) -> bool:
        return self.score == state["score"] and np.array_equal(self.observation, state["observation"])


def announce(streams: Sequence[Stream], actions: Sequence[int]) -> None:
    """Lets environments elsewhere start on the actions that these streams' next steps will be given."""
    for stream, action in zip(streams, actions, strict=True):
        stream.reader.announce(action)
    for stream in streams:
        stream.reader.dispatch()
