"""Goals with intrinsic reward (Kulkarni et al. 2016; Le et al. 2018), and the two sets of them that are shipped."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn.envs.grid import CORNERS

# Addresses in the RAM of Montezuma's Revenge. The height grows upwards.
_X, _HEIGHT, _INVENTORY, _FALLING, _DYING = 42, 43, 65, 88, 55
_KEYS = 0b11110


class Goal(NamedTuple):
    """Something to achieve, for a GoalWrapper. `reached(unwrapped_env)` is asked after every step."""

    name: str
    reached: Callable[[Any], bool]


class GoalWrapper(gymnasium.Wrapper):
    """Replaces the reward by +1 for reaching the current goal and -1 for dying first.

    Observations become `{"observation": ..., "goal": one-hot}`. With `in_order`, each goal reached is followed
    by the next; otherwise an episode has one goal, drawn at random. The episode ends with its last goal, with a
    lost life, or after `patience` steps on one goal. `count` keeps to the first so many goals.
    """

    is_goal_task = True

    def __init__(
        self,
        env: gymnasium.Env,
        goals: Sequence[Goal],
        *,
        in_order: bool = True,
        patience: int = 500,
        count: int | None = None,
    ) -> None:
        super().__init__(env)
        self.goals = list(goals)
        self._count = len(self.goals) if count is None else count
        if not 0 < self._count <= len(self.goals):
            cause = f"cannot pursue {self._count} of {len(self.goals)} goals"
            raise InputError(cause, "ask for at least one and no more")
        self._in_order, self._patience = in_order, patience
        self._current = self._steps = self._lives = 0
        self.observation_space = gymnasium.spaces.Dict(
            observation=env.observation_space, goal=gymnasium.spaces.Box(0, 1, (len(self.goals),), np.float32)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict[str, Any], dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._current = 0 if self._in_order else int(self.np_random.integers(self._count))
        self._steps, self._lives = 0, info.get("lives", 0)
        return self._with_goal(observation), info

    def step(self, action: Any) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        observation, outer_reward, terminated, truncated, info = self.env.step(action)
        self._steps += 1
        lives_before, self._lives = self._lives, info.get("lives", 0)
        lost_life = self._lives < lives_before
        reached = not lost_life and bool(self.goals[self._current].reached(self.unwrapped))
        terminated = terminated or lost_life
        reward = 1.0 if reached else -1.0 if terminated else 0.0
        if reached and self._in_order and self._current + 1 < self._count:
            self._current, self._steps = self._current + 1, 0
        elif reached:
            terminated = True
        truncated = not terminated and (truncated or self._steps >= self._patience)
        info = {**info, "goal_reached": reached, "extrinsic_reward": outer_reward}
        return self._with_goal(observation), reward, terminated, truncated, info

    def _with_goal(self, observation: Any) -> dict[str, Any]:
        goal = np.zeros(len(self.goals), np.float32)
        goal[self._current] = 1
        return {"observation": observation, "goal": goal}


def corner_goals(env: gymnasium.Env, count: int | None = None) -> GoalWrapper:
    """Each episode asks for one corner of the grid, drawn at random."""

    def corner(name: str) -> Goal:
        return Goal(name, lambda grid: grid.position == CORNERS[name])

    return GoalWrapper(env, [corner(name) for name in CORNERS], in_order=False, count=count)


def first_room_goals(env: gymnasium.Env, count: int | None = None) -> GoalWrapper:
    """The first room of Montezuma's Revenge as four subgoals, after Le et al. 2018."""
    at_ladder = functools.partial(_is_in, xs=range(128, 139), heights=range(148, 160))
    goals = [
        Goal("foot of the right ladder", at_ladder),
        Goal("key", _has_key),
        Goal("back at the right ladder", at_ladder),
        Goal("right door", lambda game: _is_in(game, range(120, 160), range(230, 256)) and not _has_key(game)),
    ]
    return GoalWrapper(env, goals, count=count)


def _is_in(game: Any, xs: range, heights: range) -> bool:
    ram = game.ale.getRAM().tolist()
    return ram[_X] in xs and ram[_HEIGHT] in heights and not ram[_FALLING] and not ram[_DYING]


def _has_key(game: Any) -> bool:
    return bool(game.ale.getRAM()[_INVENTORY] & _KEYS)
