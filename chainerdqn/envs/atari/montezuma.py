"""The first room of Montezuma's Revenge as four subgoals, after Le et al. 2018."""

from typing import Any

import gymnasium

from chainerdqn.envs.goals import Goal, GoalWrapper

# Addresses in the console's RAM. The height grows upwards.
_X, _HEIGHT, _INVENTORY, _FALLING, _DYING = 42, 43, 65, 88, 55
_KEYS = 0b11110


def _is_in(game: Any, xs: range, heights: range) -> bool:
    ram = game.ale.getRAM().tolist()
    return ram[_X] in xs and ram[_HEIGHT] in heights and not ram[_FALLING] and not ram[_DYING]


def _at_foot_of_right_ladder(game: Any) -> bool:
    return _is_in(game, range(128, 139), range(148, 160))


def _has_key(game: Any) -> bool:
    return bool(game.ale.getRAM()[_INVENTORY] & _KEYS)


def _opened_right_door(game: Any) -> bool:
    return _is_in(game, range(120, 160), range(230, 256)) and not _has_key(game)


FIRST_ROOM = [
    Goal("foot of the right ladder", _at_foot_of_right_ladder),
    Goal("key", _has_key),
    Goal("back at the right ladder", _at_foot_of_right_ladder),
    Goal("right door", _opened_right_door),
]


def first_room_goals(env: gymnasium.Env, count: int | None = None) -> GoalWrapper:
    return GoalWrapper(env, FIRST_ROOM, count=count)
