"""Gym as it was from 0.7 to 0.17, over Gymnasium's environments and today's Atari emulator."""

from chainerdqn.compat.old_python import alias

from . import envs, error, logger, spaces, utils, wrappers
from .core import ActionWrapper, Env, GoalEnv, ObservationWrapper, RewardWrapper, Wrapper
from .envs import make, register, spec
from .spaces import Space

__version__ = "0.17.3"


def undo_logger_setup() -> None:
    """Gym used to take over the root logger. This one does not."""


# Each of our modules stands for several of Gym's, which are named here from the folder that held them.
for _module, _folder, _files in [
    (spaces, "spaces", "space box discrete multi_discrete multi_binary tuple tuple_space dict dict_space prng"),
    (utils, "utils", "seeding ezpickle"),
    (envs, "envs", "registration"),
    (envs.atari, "envs.atari", "atari_env"),
    (envs.hosted, "envs", "classic_control toy_text"),
    (envs.hosted, "envs.classic_control", "cartpole mountain_car continuous_mountain_car pendulum acrobot"),
    (envs.hosted, "envs.toy_text", "frozen_lake cliffwalking taxi blackjack"),
    (envs.viewer, "envs.classic_control", "rendering"),
    (wrappers, "wrappers", "time_limit monitor monitoring monitoring.stats_recorder monitoring.video_recorder"),
]:
    alias(_module, *(f"gym.{_folder}.{_file}" for _file in _files.split()))
