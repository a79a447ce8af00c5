"""Old Gym's ids, with the settings that they had."""

import functools
import itertools
from typing import Any

import ale_py.roms
import gymnasium

from . import atari, classic_control, hosted, toy_text
from .registration import register

# Id, class, most steps, and the score that counted as solved.
_SMALL: list[tuple[str, Any, int | None, float | None]] = [
    ("CartPole-v0", classic_control.CartPoleEnv, 200, 195.0),
    ("CartPole-v1", classic_control.CartPoleEnv, 500, 475.0),
    ("MountainCar-v0", classic_control.MountainCarEnv, 200, -110.0),
    ("MountainCarContinuous-v0", classic_control.Continuous_MountainCarEnv, 999, 90.0),
    ("Pendulum-v0", classic_control.PendulumEnv, 200, None),
    ("Acrobot-v1", classic_control.AcrobotEnv, 500, -100.0),
    ("FrozenLake-v0", toy_text.FrozenLakeEnv, 100, 0.78),
    ("FrozenLake8x8-v0", functools.partial(toy_text.FrozenLakeEnv, map_name="8x8"), 200, 0.99),
    ("CliffWalking-v0", toy_text.CliffWalkingEnv, None, None),
    ("Taxi-v3", toy_text.TaxiEnv, 200, 8),
    ("Blackjack-v0", toy_text.BlackjackEnv, None, None),
]
# Id, the name of Gymnasium's class, its arguments, most steps, and the score that counted as solved.
_BOX2D = [
    ("LunarLander-v2", "LunarLander", {}, 1000, 200),
    ("LunarLanderContinuous-v2", "LunarLander", {"continuous": True}, 1000, 200),
    ("BipedalWalker-v2", "BipedalWalker", {}, 1600, 300),
    ("BipedalWalkerHardcore-v2", "BipedalWalker", {"hardcore": True}, 2000, 300),
]


def register_all() -> None:
    for id, kind, steps, solved in _SMALL:
        register(id, kind, max_episode_steps=steps, reward_threshold=solved)
    for id, name, arguments, most_steps, threshold in _BOX2D:
        build = functools.partial(hosted.build, f"gymnasium.envs.box2d:{name}")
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
