"""Gym as it was from 0.7 to 0.17, over Gymnasium's environments and today's Atari emulator."""

import sys

from chainerdqn.compat.old_python import alias

from . import envs, error, logger, spaces, utils, wrappers
from .core import ActionWrapper, Env, GoalEnv, ObservationWrapper, RewardWrapper, Wrapper
from .envs import make, register, spec
from .spaces import Space

__version__ = "0.17.3"
__all__ = [
    "ActionWrapper",
    "Env",
    "GoalEnv",
    "ObservationWrapper",
    "RewardWrapper",
    "Space",
    "Wrapper",
    "envs",
    "error",
    "logger",
    "make",
    "register",
    "spaces",
    "spec",
    "utils",
    "wrappers",
]


def undo_logger_setup() -> None:
    """Gym used to take over the root logger. This one does not."""


# Each of these modules stands for several of Gym's files.
for _module, _files in {
    "spaces": "space box discrete multi_discrete multi_binary tuple tuple_space dict dict_space prng",
    "utils": "seeding ezpickle",
    "envs.atari": "atari_env",
    "envs.classic_control": "cartpole mountain_car continuous_mountain_car pendulum acrobot",
    "envs.toy_text": "frozen_lake cliffwalking taxi blackjack",
    "wrappers.monitoring": "stats_recorder video_recorder",
}.items():
    _name = f"{__name__}.{_module}"
    alias(sys.modules[_name], *(f"{_name}.{_file}" for _file in _files.split()))
alias(envs.viewer, f"{__name__}.envs.classic_control.rendering")
