"""Choosing a recipe and its settings for an environment, from its spaces and from a little random play."""

import contextlib
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import convert
from chainerdqn._support.system import usable_threads
from chainerdqn.envs import survey
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.maker import EnvMaker, OwnEnv
from chainerdqn.envs.vector import FirstLane
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.general import General
from chainerdqn.recipes.quick import Quick

CHOSEN_AMONG = (General, Quick)
TIME_LIMIT = 10_000
_REPLAY_BYTES = 2**30
_SLOW_STEP_SECONDS = 0.001
# The settings that keep their share of the run when it is given another length.
_SCHEDULES = ("decay_steps", "epsilon_steps", "novelty_steps", "beta_steps", "eval_every")
_AT_MOST = (("batch_size", "capacity"), ("n_step", "capacity"), ("envs", "capacity"), ("env_processes", "envs"))


class Choice(NamedTuple):
    recipe: str
    # To be overridden by those that the user gave.
    settings: dict[str, Any]
    # What was seen.
    reason: str

    def explain(self, recipe: Recipe) -> str:
        """With the values that `recipe` ended up with, as flags."""
        values = {name: recipe.settings[name] for name in self.settings}
        words = {name: ",".join(map(str, each)) if type(each) is tuple else each for name, each in values.items()}
        flags = " ".join(f"--{name.replace('_', '-')} {str(word).lower()}" for name, word in words.items())
        return f"Chose the recipe {self.recipe}, for {self.reason}.\nIts settings for this run: {flags}"


def choose(given: Mapping[str, Any], own_env: OwnEnv | None) -> Choice:
    """`given` are the user's settings. The choice does not depend on the seed, so seeds can be compared."""
    of_game = {name: value for name, value in given.items() if name in General.environment.schema()}
    spec = General(**of_game | ({} if own_env is None else {"env": None})).spec()
    if spec.game and not spec.shows_ram:
        return Choice("quick", _schedules(Quick, Quick.run.steps, given), "an Atari game")
    make_env, rng = EnvMaker(spec, own_env), np.random.default_rng(0)
    lanes = make_env.vector()
    env = FirstLane(lanes.vector) if lanes else make_env()
    with contextlib.closing(lanes or env):
        alone = {} if _can_make_another(make_env) else {"envs": 1, "eval_every": 0}
        stream = Stream(env, spec, rng)
        seen = survey.survey(stream, rng)
    settings = _for_observations(stream)
    settings |= _schedules(General, settings["steps"], given)
    frame_bytes = stream.dtype.itemsize * math.prod(stream.frame_shape)
    settings["capacity"] = min(max(settings["steps"], General.replay.capacity), 10**6, _REPLAY_BYTES // frame_bytes)
    settings["reward_scale"] = _reward_scale(seen)
    # Where rewards already tell steps apart, a bonus only distracts from them.
    settings.setdefault("novelty", General.shaping.novelty if seen.sameness >= 0.9 else 0.0)
    if not (seen.was_truncated or spec.game or lanes or _has_time_limit(env)):
        # A policy that goes in circles would never see another start, and its evaluation would hardly end.
        settings["max_steps"] = TIME_LIMIT
    # The user's own objects may not be able to go to another process.
    if seen.seconds_per_step > _SLOW_STEP_SECONDS and own_env is None and usable_threads() > 1:
        settings["env_processes"] = usable_threads()
    return Choice("general", _giving_way(settings | alone, given), _in_words(stream, seen))


def _for_observations(stream: Stream) -> dict[str, Any]:
    shape = stream.frame_shape
    side = min(shape[-2:]) if stream.encoding.is_image else 0
    if side >= 32:
        # Screens: motion shows only across frames, and nearly every one is new.
        # Bytes that are codes or flags would all but vanish if they were divided by 255.
        is_pixels = stream.dtype == np.uint8 and stream.encoding.bounds()[1].max() > 127
        network = {"stack": 4, "standardize": not is_pixels, "channels": (16, 32), "hidden": (256,)}
        return {"steps": 500_000, **network, "batch_size": 32, "learning_rate": 5e-4, "novelty": 0.0}
    if side >= 5 and len(shape) == 3:
        # Small games: steps are cheap beside a convolution's update, and it takes many to see their later stages.
        pace = {"batch_size": 64, "update_every": 16, "target_every": 400}
        return {"steps": 1_000_000, "channels": (16,), "hidden": (128,), **pace}
    vectors = {"steps": General.run.steps, "hidden": General.network.hidden}
    if stream.encoding.one_hot().all():
        # One state says nothing about the next, so each action must go on being tried in each.
        return vectors | {"epsilon_end": 0.1, "novelty": 0.0}
    return vectors


def _schedules(recipe: type[Recipe], steps: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The recipe's schedules, stretched to the user's length, or else to `steps`."""
    steps = convert("steps", given.get("steps"), int | None, recipe.rules()["steps"]) or steps
    usual = recipe().settings
    stretched = {name: max(1, usual[name] * steps // usual["steps"]) for name in _SCHEDULES if name in usual}
    # A short trial must not be spent on evaluations.
    stretched["eval_every"] = max(stretched["eval_every"], usual["eval_every"] // 5)
    return {"steps": steps, **stretched, "warmup": min(usual["warmup"], steps // 10)}


def _reward_scale(seen: survey.Survey) -> float:
    """Makes the mean reward 0.2, unless the largest would then be over 10. Either way, Q-values are near 10."""
    if not seen.largest_reward:
        return 10.0
    return float(f"{min(0.2 / seen.mean_reward, 10 / seen.largest_reward, 1e30):.1g}")


def _giving_way(settings: dict[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Changes what would contradict the user's own settings."""
    if convert("double", given.get("double", False), bool):
        settings["munchausen"] = None
    values = General().settings | settings | dict(given)
    for name, bound in _AT_MOST:
        most = convert(bound, values[bound], int, General.rules()[bound])
        if name not in given and values[name] > most:
            settings[name] = values[name] = most
    return settings


def _can_make_another(make_env: EnvMaker) -> bool:
    try:
        make_env().close()
    except InputError:
        return False
    return True


def _has_time_limit(env: gymnasium.Env) -> bool:
    while isinstance(env, gymnasium.Wrapper) and not isinstance(env, gymnasium.wrappers.TimeLimit):
        env = env.env
    return isinstance(env, gymnasium.wrappers.TimeLimit)


def _in_words(stream: Stream, seen: survey.Survey) -> str:
    actions = f"{stream.actions} actions" + ("" if stream.mask is None else " with a mask")
    rewards = f"rewards of size {seen.mean_reward:.2g} on average and {seen.largest_reward:.3g} at most"
    play = f"{survey.STEPS:,} random steps gave {seen.episodes:,} episodes, and {rewards}"
    return f"observations of shape {stream.frame_shape} and {actions}. {play}"
