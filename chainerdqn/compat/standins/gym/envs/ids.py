"""Old Gym's ids, with the settings that they had."""

import functools
import itertools

import ale_py.roms
import gymnasium

from . import atari, classic_control, hosted
from .registration import register

# Id, class, most steps, and the score that counted as solved.
_CLASSIC = [
    ("CartPole-v0", classic_control.CartPoleEnv, 200, 195.0),
    ("CartPole-v1", classic_control.CartPoleEnv, 500, 475.0),
    ("MountainCar-v0", classic_control.MountainCarEnv, 200, -110.0),
    ("MountainCarContinuous-v0", classic_control.Continuous_MountainCarEnv, 999, 90.0),
    ("Pendulum-v0", classic_control.PendulumEnv, 200, None),
    ("Acrobot-v1", classic_control.AcrobotEnv, 500, -100.0),
]
# Id, Gymnasium's class, its arguments, most steps, and the score that counted as solved.
_HOSTED = [
    ("FrozenLake-v0", "toy_text:FrozenLakeEnv", {"map_name": "4x4"}, 100, 0.78),
    ("FrozenLake8x8-v0", "toy_text:FrozenLakeEnv", {"map_name": "8x8"}, 200, 0.99),
    ("CliffWalking-v0", "toy_text:CliffWalkingEnv", {}, None, None),
    ("Taxi-v3", "toy_text:TaxiEnv", {}, 200, 8),
    ("Blackjack-v0", "toy_text:BlackjackEnv", {}, None, None),
    ("LunarLander-v2", "box2d:LunarLander", {}, 1000, 200),
    ("LunarLanderContinuous-v2", "box2d:LunarLander", {"continuous": True}, 1000, 200),
    ("BipedalWalker-v2", "box2d:BipedalWalker", {}, 1600, 300),
    ("BipedalWalkerHardcore-v2", "box2d:BipedalWalker", {"hardcore": True}, 2000, 300),
    ("CarRacing-v0", "box2d:CarRacing", {}, 1000, 900),
]


def register_all() -> None:
    for id, kind, steps, solved in _CLASSIC:
        register(id, kind, max_episode_steps=steps, reward_threshold=solved)
    for id, name, arguments, most_steps, threshold in _HOSTED:
        build = functools.partial(hosted.build, f"gymnasium.envs.{name}")
        register(id, build, kwargs=arguments, max_episode_steps=most_steps, reward_threshold=threshold)
    for game in ale_py.roms.get_all_rom_ids():
        name = game.title().replace("_", "")
        # The emulator's later games would take ids, such as Othello-v0, that programs register themselves.
        if f"{name}NoFrameskip-v4" in gymnasium.registry:
            _register_atari(name, game)


def _register_atari(name: str, game: str) -> None:
    skip = 3 if game == "space_invaders" else 4  # with 4, its lasers blink out of sight
    observations, versions = {"": "image", "-ram": "ram"}.items(), {"v0": 0.25, "v4": 0.0}.items()
    for (ram, observation), (version, stickiness) in itertools.product(observations, versions):
        for style, frames, steps in (
            ("", (2, 5), 10_000 if version == "v0" else 100_000),
            ("Deterministic", skip, 100_000),
            ("NoFrameskip", 1, skip * 100_000),
        ):
            register(
                f"{name}{ram}{style}-{version}",
                atari.AtariEnv,
                kwargs=dict(game=game, obs_type=observation, frameskip=frames, repeat_action_probability=stickiness),
                max_episode_steps=steps,
            )
