"""One environment as an endless stream of episodes, which can be saved and restored in the middle of one."""

import array
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from chainerdqn._support.errors import RunError
from chainerdqn._support.seeds import draw_seed
from chainerdqn.envs.spec import split_goal

# Longer episodes are not recorded, so that memory stays flat; they restart on resume.
LONGEST_RESTORABLE = 200_000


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


class Stream:
    """Stacks frames, keeps the score, and starts the next episode by itself.

    Each episode begins with `reset(seed=...)`, so its seed and actions are a snapshot of any environment that
    honours its seed, wrappers included, with nothing pickled. Frames are uint8 or float32, channels first.
    """

    def __init__(self, env: gymnasium.Env, stack: int, rng: np.random.Generator) -> None:
        self.env, self.stack, self._rng = env, stack, rng
        space, self.goal_size = split_goal(env.observation_space)
        self._has_goal = self.goal_size > 0
        shape = tuple(map(int, space.shape or ()))
        self.dtype = np.dtype(np.uint8 if space.dtype == np.uint8 and len(shape) > 1 else np.float32)
        self._channels_last = len(shape) == 3 and shape[2] <= 4 < shape[0]
        self._env_shape = shape
        self.frame_shape = (shape[2], shape[0], shape[1]) if self._channels_last else shape
        self.observation_shape = self.frame_shape if stack == 1 else (stack, *self.frame_shape)
        assert isinstance(env.action_space, gymnasium.spaces.Discrete)
        self.actions, self._first_action = int(env.action_space.n), int(env.action_space.start)
        self.goal: np.ndarray | None = None
        self._begin()

    @property
    def observation(self) -> np.ndarray:
        """The stacked frames. Later steps do not change the array."""
        return self.frame if self.stack == 1 else np.array(self._frames)

    @property
    def frame(self) -> np.ndarray:
        return self._frames[-1]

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
        self._reset(draw_seed(self._rng))

    def _reset(self, seed: int) -> None:
        observation, info = self.env.reset(seed=seed)
        self._seed, self._taken = seed, array.array("i")
        self.score, self.length, self._goals_reached, self._lives = 0.0, 0, 0, info.get("lives", 0)
        self._frames = [self._read(observation)] * self.stack

    def _apply(self, action: int) -> Step:
        observation, raw_reward, terminated, truncated, info = self.env.step(action + self._first_action)
        frame, reward = self._read(observation), float(raw_reward)
        if reward - reward != 0:
            raise RunError(f"the environment gave the reward {reward}; mend it to give finite ones")
        if self.length < LONGEST_RESTORABLE:
            self._taken.append(action)
        self.score += reward
        self.length += 1
        lives_before, self._lives = self._lives, info.get("lives", 0)
        # Each goal is a task of its own, which starts with a fresh stack.
        reached = self._has_goal and bool(info.get("goal_reached"))
        self._goals_reached += reached
        self._frames = [frame] * self.stack if reached else [*self._frames[1:], frame]
        episode = Episode(self.score, self.length, self._goals_reached) if terminated or truncated else None
        return Step(frame, reward, bool(terminated) or reached, bool(truncated), self._lives < lives_before, episode)

    def _read(self, observation: Any) -> np.ndarray:
        if self._has_goal:
            self.goal = np.array(observation["goal"], np.float32).ravel()
            observation = observation["observation"]
        frame = np.asarray(observation)
        if frame.shape != self._env_shape:
            raise RunError(
                f"the environment gave an observation of shape {frame.shape}, "
                f"but its observation_space says {self._env_shape}; make the two agree"
            )
        # A copy, since some environments write each observation into the same array.
        frame = np.array(frame.transpose(2, 0, 1) if self._channels_last else frame, self.dtype, order="C")
        if self.dtype.kind == "f" and not np.isfinite(frame).all():
            raise RunError("the environment gave an observation with NaN or infinity; mend it to give finite ones")
        return frame

    def get_state(self) -> dict[str, Any]:
        return {
            "generator": self._rng.bit_generator.state,
            "seed": self._seed,
            "actions": np.array(self._taken, np.int32),
            "length": self.length,
            "score": self.score,
            "observation": self.observation,
        }

    def set_state(self, state: dict[str, Any]) -> bool:
        """Play the open episode again. If that does not lead to where it was, start a new one and return False."""
        self._rng.bit_generator.state = state["generator"]
        actions = state["actions"].tolist()
        if len(actions) == state["length"] and all(0 <= action < self.actions for action in actions):
            self._reset(state["seed"])
            still_open = all(self._apply(action).episode is None for action in actions)
            if still_open and self.score == state["score"] and np.array_equal(self.observation, state["observation"]):
                return True
        self._begin()
        return False
