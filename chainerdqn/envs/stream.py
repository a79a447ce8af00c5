"""One environment as an endless stream of episodes, which can be saved and restored in the middle of one."""

import array
import math
from typing import NamedTuple

import gymnasium
import numpy as np

from chainerdqn._support.errors import RunError
from chainerdqn._support.seeds import draw_seed
from chainerdqn._support.state import State, Stateful
from chainerdqn.envs.frames import Frames

# Longer episodes are not recorded, so that memory stays flat; they restart on resume.
LONGEST_RESTORABLE = 200_000
RESTARTED = "the environment does not repeat itself from a seed, so its open episode starts again"
_LARGEST_REWARD = float(np.finfo(np.float32).max)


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

    @property
    def is_last(self) -> bool:
        return self.terminated or self.truncated


class Stream(Frames, Stateful):
    """Steps an environment, keeps the score, and starts the next episode by itself.

    Each episode begins with `reset(seed=...)`, so its seed and actions are a snapshot of any environment that
    honours its seed, wrappers included, with nothing pickled.
    """

    saved = ("_generator",)

    def __init__(self, env: gymnasium.Env, stack: int, rng: np.random.Generator) -> None:
        super().__init__(env.observation_space, 1 if env.has_wrapper_attr("is_preprocessed") else stack)
        self.env, self._generator = env, rng
        assert isinstance(env.action_space, gymnasium.spaces.Discrete)
        self.actions, self._first_action = int(env.action_space.n), int(env.action_space.start)
        self._begin()

    def announce(self, action: int) -> None:
        """Let an environment in another process start on the action that `step` will be given."""
        if announce := getattr(self.env, "announce", None):
            announce(action + self._first_action)

    def step(self, action: int) -> Step:
        step = self._apply(action)
        if step.episode is not None:
            self._begin()
        return step

    def following(self, observation: np.ndarray, step: Step) -> np.ndarray:
        """What came after `observation`, even if the stream has moved on to a new episode."""
        return step.frame if self.stack == 1 else np.concatenate([observation[1:], step.frame[None]])

    def _begin(self) -> None:
        self._reset(draw_seed(self._generator))

    def _reset(self, seed: int) -> None:
        observation, info = self.env.reset(seed=seed)
        self._seed, self._taken = seed, array.array("i")
        self.score, self.length, self._goals_reached, self._lives = 0.0, 0, 0, info.get("lives", 0)
        self.start(observation)

    def _apply(self, action: int) -> Step:
        observation, raw_reward, terminated, truncated, info = self.env.step(action + self._first_action)
        reward = float(raw_reward.item() if isinstance(raw_reward, np.ndarray) else raw_reward)
        if math.isnan(reward) or abs(reward) > _LARGEST_REWARD:
            raise RunError(f"the environment gave the reward {reward}", "mend it to give ones that float32 can hold")
        reached = self.follow(observation, info)
        if self.length < LONGEST_RESTORABLE:
            self._taken.append(action)
        self.score += reward
        self.length += 1
        lives_before, self._lives = self._lives, info.get("lives", 0)
        self._goals_reached += reached
        episode = Episode(self.score, self.length, self._goals_reached) if terminated or truncated else None
        life_lost = self._lives < lives_before
        return Step(self.frame, reward, bool(terminated) or reached, bool(truncated), life_lost, episode)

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
        still_open = all(self._apply(action).episode is None for action in actions)
        return still_open and self.score == state["score"] and np.array_equal(self.observation, state["observation"])
