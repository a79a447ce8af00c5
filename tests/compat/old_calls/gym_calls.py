"""gym 0.10.9, atari-py 0.2.6, numpy 1.16.6"""

# ruff: noqa

import zlib

import atari_py
import gym
import numpy as np
from gym import spaces
from gym.utils import seeding
from recording import keep, record, report


def play(env, steps, describe):
    """With the actions of `sample()`, which were the same in every run."""
    spaces.seed(0)
    env.seed(7)
    first, total, ends = describe(env.reset()), 0, []
    for step in range(steps):
        observation, reward, done, _ = env.step(env.action_space.sample())
        total += reward
        if done:
            ends.append(step)
            observation = env.reset()
    return [first, describe(observation), float(total), ends]


gym.envs.register("Dry-v0", entry_point="gym.envs.toy_text:FrozenLakeEnv", kwargs={"is_slippery": False})
for name in "CartPole-v0 CartPole-v1 MountainCar-v0 MountainCarContinuous-v0 Pendulum-v0 Acrobot-v1".split():
    env = gym.make(name)
    keep(name, [repr(env.observation_space), env.spec.timestep_limit, play(env, 210, lambda x: x.round(3))])
for name in "FrozenLake-v0 FrozenLake8x8-v0 Dry-v0 CliffWalking-v0".split():
    env = gym.make(name)
    keep(name, [int(env.unwrapped.nS), env.spec.timestep_limit, play(env, 120, int)])


@record
def pendulum_at_its_top_speed():
    env = gym.make("Pendulum-v0")
    env.reset()
    env.unwrapped.state = np.array([1.5, 7.9])
    return env.step(np.array([2.0]))[:3]


# No -v0, since the emulator now draws its sticky actions from another generator.
for (
    name
) in "MsPacman-v4 Pong-v4 BreakoutDeterministic-v4 SpaceInvadersDeterministic-v4 Breakout-ramNoFrameskip-v4".split():
    env = gym.make(name)
    ale = env.unwrapped.ale
    game = play(env, 150, lambda x: [x.shape, str(x.dtype), zlib.crc32(x.tobytes())])
    keep(name, [env.unwrapped.get_action_meanings(), game, ale.getEpisodeFrameNumber(), env.step(0)[3]])


@record
def atari_ids():
    found = {}
    for game in ("Pong", "SpaceInvaders-ram"):
        for style in ("-v0", "-v4", "Deterministic-v0", "Deterministic-v4", "NoFrameskip-v0", "NoFrameskip-v4"):
            spec = gym.spec(game + style)
            settings = dict({"frameskip": (2, 5), "repeat_action_probability": 0.0}, **spec._kwargs)
            found[spec.id] = [settings, spec.timestep_limit, spec.tags["wrapper_config.TimeLimit.max_episode_steps"]]
    return found


@record
def emulator():
    ale = atari_py.ALEInterface()
    ale.setInt(b"random_seed", 3)
    ale.loadROM(atari_py.get_game_path("breakout").encode())
    grey = np.zeros((210, 160), np.uint8)
    ale.getScreenGrayscale(grey)
    screens = ale.getScreen(), ale.getScreenRGB2(), ale.getScreenGrayscale(), grey, ale.getRAM()
    return [ale.getScreenDims(), ale.getMinimalActionSet(), ale.lives(), [(x.shape, int(x.sum())) for x in screens]]


@record
def seeds():
    return [[seeding.np_random(seed)[0].randint(1000), seeding.hash_seed(seed)] for seed in (0, 1, 2**40)]


@record
def samples():
    spaces.seed(3)
    box, choice = spaces.Box(-1, 2, (2,), np.float32), spaces.Discrete(5)
    kinds = (
        box,
        choice,
        spaces.Box(0, 9, (3,), np.uint8),
        spaces.Tuple((choice, box)),
        spaces.Dict({"b": box, "a": choice}),
    )
    return [[repr(kind), kind.sample(), bool(kind.contains(kind.sample()))] for kind in kinds]


report()
