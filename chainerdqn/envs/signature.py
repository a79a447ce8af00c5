"""What an environment returns, checked and turned into the few arrays and numbers that learning needs."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.messages import tell
from chainerdqn.envs.encoding import ChannelAxis, Encoding

_LARGEST_REWARD = float(np.finfo(np.float32).max)


class Outcome(NamedTuple):
    """Of a step or a reset."""

    frame: np.ndarray
    goal: np.ndarray | None
    mask: np.ndarray | None
    reward: float
    terminated: bool
    truncated: bool
    goal_reached: bool
    lives: int


def split_goal(space: gymnasium.Space) -> tuple[gymnasium.Space, int]:
    """The space of the observation proper, and the length of the goal vector beside it (0 if none)."""
    if isinstance(space, spaces.Dict) and set(space.keys()) == {"observation", "goal"} and space["goal"].shape:
        return space["observation"], int(np.prod(space["goal"].shape))
    return space, 0


def check_spaces(env: gymnasium.Env, name: str) -> None:
    if not isinstance(env.action_space, spaces.Discrete):
        is_box = isinstance(env.action_space, spaces.Box)
        cause = f"{name} has {'continuous' if is_box else type(env.action_space).__name__} actions"
        wrapper = "DiscretizeAction" if is_box else "TransformAction"
        raise InputError(cause, f"Q-learning needs Discrete ones: wrap it in gymnasium.wrappers.{wrapper}")
    try:
        Encoding(split_goal(env.observation_space)[0])
    except InputError as error:
        raise InputError(f"{name}'s {error.cause}", error.remedy) from None


class Reader:
    """Steps `env` in this process, with actions that count from 0. Subclasses have it stepped elsewhere."""

    def __init__(self, env: gymnasium.Env, channel_axis: ChannelAxis = "auto", masks: bool = True) -> None:
        self.env, self.is_preprocessed = env, env.has_wrapper_attr("is_preprocessed")
        space, self.goal_size = split_goal(env.observation_space)
        self.encoding = Encoding(space, "first" if self.is_preprocessed else channel_axis)
        assert isinstance(env.action_space, spaces.Discrete)
        self.actions, self.first_action = int(env.action_space.n), int(env.action_space.start)
        self._heeds_masks = masks
        # The first reset decides, since the replay is laid out by it.
        self.is_offered_masks: bool | None = None
        self._ask_for_mask: Callable[[], Any] | None = None
        if _offers_masks(env):
            self._ask_for_mask = functools.partial(_action_masks, env)

    def reset(self, seed: int) -> Outcome | None:
        """None if the episode's first observation will come from the next `step`, whose action counts for nothing."""
        observation, info = self.env.reset(seed=seed)
        return self.read(observation, 0.0, False, False, info)

    def step(self, action: int) -> Outcome:
        return self.read(*self.env.step(action + self.first_action))

    def announce(self, action: int) -> None:
        """Tells in advance which action `step` will be given."""

    def dispatch(self) -> None:
        """Lets the work on all announced actions begin."""

    def read(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> Outcome:
        info = info or {}
        may_matter = self._heeds_masks or self.is_offered_masks is None
        mask = self._mask(observation, info, terminated or truncated) if may_matter else None
        goal, reached = None, False
        if self.goal_size:
            goal, reached = np.array(observation["goal"], np.float32).ravel(), bool(info.get("goal_reached"))
            observation = observation["observation"]
        frame, ends = self.encoding(observation), (bool(terminated), bool(truncated))
        # Outside Atari, this key may hold anything.
        lives: Any = info["lives"] if isinstance(info.get("lives"), int | float | np.number) else 0
        return Outcome(frame, goal, mask, _checked_reward(reward), *ends, reached, lives)

    def _mask(self, observation: Any, info: Mapping[str, Any], is_last: bool) -> np.ndarray | None:
        given = info.get("action_mask")
        if given is None and self._ask_for_mask:
            given = self._ask_for_mask()
        if given is None and isinstance(observation, dict):
            given = observation.get("action_mask")
        if self.is_offered_masks is None:
            self.is_offered_masks = given is not None
        if not (self.is_offered_masks and self._heeds_masks):
            if given is not None and self._heeds_masks:
                _warn_once("warning: the action_mask is ignored, since the environment's reset gave none")
            return None
        mask = np.ones(self.actions, bool) if given is None else np.array(given, bool)
        if mask.shape != (self.actions,):
            cause = f"the environment gave an action mask of shape {mask.shape}"
            raise RunError(cause, f"give one flag for each of its {self.actions} actions, or add --no-masks")
        # Read as flags, a list of the allowed actions would lose action 0, and 0 or -inf would mean the opposite.
        if given is not None and (mask != given).any():
            cause = f"the environment gave an action mask that holds {np.asarray(given)[mask != given][0]}"
            raise RunError(cause, "give 1 for each allowed action and 0 for each other, or add --no-masks")
        if mask.any():
            return mask
        if not is_last:
            raise RunError("the environment's action mask allows nothing", "end the episode there, or allow an action")
        return ~mask  # a target's maximum needs something to be taken over


def _offers_masks(env: gymnasium.Env) -> bool:
    """A property may well fail before the first reset, so the class is asked first."""
    return hasattr(type(env.unwrapped), "action_masks") or env.has_wrapper_attr("action_masks")


def _action_masks(env: gymnasium.Env) -> Any:
    masks = env.get_wrapper_attr("action_masks")
    return masks() if callable(masks) else masks


def _checked_reward(given: Any) -> float:
    try:
        reward = float(given) if isinstance(given, float | int) else float(np.asarray(given).item())
    except (TypeError, ValueError):
        raise RunError(f"the environment gave the reward {given!r:.60}", "mend it to give one number") from None
    if not abs(reward) <= _LARGEST_REWARD:
        raise RunError(f"the environment gave the reward {reward}", "mend it to give ones that float32 can hold")
    return reward


_warn_once = functools.cache(tell)
