"""Environments: Atari set-ups, goals and small test tasks. Nothing here imports Chainer."""

import gymnasium

from chainerdqn.envs.goals import Goal, GoalWrapper

__all__ = ["Goal", "GoalWrapper"]

_GRID = "chainerdqn.envs.grid:Grid"
gymnasium.register("chainerdqn/Beacon-v0", _GRID, max_episode_steps=20)
gymnasium.register("chainerdqn/Room-v0", _GRID, max_episode_steps=20, kwargs={"beacon": False})
