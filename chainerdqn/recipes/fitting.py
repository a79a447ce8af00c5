"""Fitting a run to its task: trying the environment, and choosing what the user has left open."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import convert
from chainerdqn._support.system import usable_cores
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.trial import Findings, Trial
from chainerdqn.logs import read_log
from chainerdqn.logs.log import Log, LogMaker
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.networks.base import state_size_of
from chainerdqn.networks.recurrent import RecurrentLayout
from chainerdqn.recipes import Recipe, find_recipe
from chainerdqn.recipes.builder import Builder, UserObjects
from chainerdqn.recipes.general import General
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.recipes.offline import Offline
from chainerdqn.recipes.quick import Quick
from chainerdqn.recipes.survey import Survey, survey

CHOSEN_AMONG = (Offline, General, Quick)
_LOGS = "data", "demonstrations"
_REPLAY_BYTES = 2**30
# Where this share of the steps has one reward, the rewards say little.
_SAME = 0.9
_SLOW_STEP_SECONDS = 0.002
# From these times for a step on, so many times the usual updates take less time than the steps do.
_MORE_LEARNING = {0.004: 2, 0.02: 4}
# A batch holds few sequences, and an input that looks like noise may be the very cue to remember.
_FOR_MEMORY = {
    "memory": True,
    "hidden": (128,),
    "batch_size": 512,
    "update_every": 64,
    "target_every": 1024,
    "selection": 0.0,
    "steps": 300_000,
    "learning_rate": 3e-3,
    "epsilon_end": 0.05,
}


class Fit(NamedTuple):
    """A recipe with all its settings, and a builder whose environment is open."""

    name: str
    recipe: Recipe
    builder: Builder
    # Whether this process can have no second instance of the environment.
    is_alone: bool
    # What the user must know of the environment, and what was chosen if no recipe was named.
    notices: list[str]
    choice: str | None


@contextlib.contextmanager
def fitted(
    name: str | None,
    given: Mapping[str, Any],
    own: UserObjects = UserObjects(),  # noqa: B008
    learnt: EnvSpec | None = None,
    resumes: bool = False,
    layout: Layout | None = None,
) -> Iterator[Fit]:
    """`given` are the user's settings, and `learnt` is the environment of the weights that the run starts from.
    If those are in a file, `layout` is their network's, which the run takes over.

    With no recipe `name`, one is chosen. The choice does not depend on the seed, so seeds can be compared.
    """
    given, chosen, reason = {**given, **({} if own.env is None else {"env": None})}, dict[str, Any](), None
    remembers = state_size_of(own.model) > 0 or (own.model is None and isinstance(layout, RecurrentLayout))
    has_memory = convert("memory", given.get("memory", remembers), bool)
    logs = {key: path for key in _LOGS if (path := convert(key, given.get(key), StrPath | None))}
    given = {key: value for key, value in given.items() if key in logs or key not in _LOGS}
    # A resume may start in another folder.
    given |= {key: os.path.abspath(path) for key, path in logs.items() if os.path.exists(path)}  # noqa: PTH100, PTH110
    if name is None and "data" in logs:
        name, reason = "offline", "a log"
    elif name is None:
        spec = General(**{key: value for key, value in given.items() if key in ("env", "env_args")}).spec()
        name, reason = (
            "quick" if spec.game and not (spec.shows_ram or has_memory or logs) else "general",
            "an Atari game",
        )
        # A length of none would bring back the recipe's own, in place of the chosen one.
        given = {key: value for key, value in given.items() if key not in LENGTHS or str(value).lower() != "none"}
        given = {key: value for key, value in given.items() if key != "memory" or has_memory or name == "general"}
        chosen = {"munchausen": None} if convert("double", given.get("double", False), bool) else {}
    kind = find_recipe(name)
    for setting, home in {"memory": "general", "demonstrations": "general", "data": "offline"}.items():
        if setting in given and name != home:
            raise InputError(f"only {home} has {setting}, and {name} does not", "leave out the recipe, or one setting")
    if layout and own.model is None:
        given = _as_for_weights(kind, layout, learnt) | given
    # Only our own network can open its levels one after another.
    chosen |= (own_levels := {} if own.model is None or isinstance(own.model, QNetwork) else {"levels": 3})
    chosen |= _FOR_MEMORY if has_memory and kind is General else {}
    recipe = kind(chosen, **given)
    log = next(map(read_log, logs.values()), None)
    if kind is Offline and log is None:
        raise InputError("the recipe offline needs a log", "add --data FILE")
    spec = log.as_recorded(recipe.spec(), keeps_id=own.env is not None) if log else recipe.spec()
    if resumes and learnt and (learnt.id, learnt.env_args) != (spec.id, spec.env_args):
        learnt = None  # the checkpoint will name the edit
    spec = spec.seen_as_by(learnt) if learnt else spec
    maker = EnvMaker(spec, own.env, recipe.run.seed, recipe.renders)
    if log and recipe.environment.env is None and own.env is None:
        maker = LogMaker(spec, log)
    with contextlib.closing(maker):
        kinds = {
            # Whoever gives a lost life a cost means lives to count.
            "life_loss": bool(maker.has("ale") or ("life_cost" in given and recipe.settings["life_cost"])) and not log,
            "goal_input": maker.has("is_goal_task") or own.model_takes_goals,
        }
        recipe = kind(kinds | chosen, **given)
        maker.spec = dataclasses.replace(spec, goal_input=recipe.spec().goal_input)
        if learnt and not resumes:
            _start_afresh_unless_it_fits(maker, recipe)
        several = _trains_on_several(recipe, maker)
        trial = Trial(maker, several or bool(recipe.evaluation.eval_every))
        findings, notices = trial.findings, []
        if findings.varies and not several:
            findings = findings._replace(alone="each one that is made is another task", varies=False)
        if resumes:
            findings = _as_before(findings, maker, learnt)
        elif findings.drifting:
            cause = f"{findings.drifting} keeps running statistics, which no model or checkpoint could take along"
            remedy = "leave that wrapper out: `train --env` standardizes inputs and scales rewards itself"
            raise InputError(cause, remedy)
        if reason and kind is General:
            # Weights and parts that exist already were made for inputs of some shape.
            may_stack = not own.names().keys() & {"model", "loss"} and not (learnt and learnt.stack == 1)
            may_stack &= "stack" not in given or recipe.spec().stack > 1
            choice, reason = _choose(
                maker, findings, recipe.run.steps if "steps" in given else None, has_memory, may_stack
            )
            chosen = chosen | choice | own_levels
            chosen |= _for_demonstrations(log, chosen.get("gamma", General.returns.gamma)) if log else {}
        elif kind is Offline and log:
            chosen = _for_log(maker.signature(), log, bool(spec.game), recipe.settings["cloning"]) | chosen
        recipe = kind(kinds | chosen, **given)
        stays_spread = not (findings.alone and (resumes or _for_one_instance(recipe, maker)))
        if recipe.settings.get("env_processes") and stays_spread and (obstacle := trial.why_no_child()):
            notices.append(f"The environment steps in this process, and not in a child, since {obstacle}.")
            given = {key: value for key, value in given.items() if key != "emulator_processes"} | {"env_processes": 0}
            recipe = kind(kinds | chosen, **given)
        alone = _for_one_instance(recipe, maker) if findings.alone else {}
        if not resumes:  # a resume keeps its settings, whatever they ask of the environment
            recipe = kind(kinds | chosen, **given | alone)
        maker.spec = dataclasses.replace(maker.spec, stack=recipe.spec().stack, levels=recipe.spec().levels)
        maker.is_lazy = findings.repeats and not own.names().keys() - {"env"}
        has_lives = recipe.settings.get("life_loss", False)
        signature = dataclasses.replace(maker.signature(), has_masks=findings.has_masks, has_lives=has_lives)
        signature = recipe.signature(signature, own)
        notices += [] if resumes else _notices(signature, findings, alone, recipe)
        if log and (signature.has_players or signature.goal_size):
            raise InputError("a log holds neither goals nor two players", "learn this task without one")
        if log:
            signature = log.named(signature)
            notices += [] if resumes else [log.describe(signature)]
        builder = Builder(recipe.run.seed, maker, signature, own=own, log=log)
        with builder.resources:
            is_alone = bool(findings.alone) and not (resumes and alone)
            yield Fit(name, recipe, builder, is_alone, notices, reason and _explain(name, recipe, chosen, reason))


def _as_for_weights(kind: type[Recipe], layout: Layout, learnt: EnvSpec | None) -> dict[str, Any]:
    """Weights mean something only in their own network, and on inputs like those that they learnt from."""
    settings = kind.network.like(layout)
    if isinstance(layout, RecurrentLayout):
        settings["state_size"] = layout.memory
    if learnt:
        settings |= {"stack": learnt.stack, "levels": learnt.levels}
    if learnt and learnt.game:
        settings["subtract_background"] = learnt.subtracts_background
        settings |= {"background": learnt.atari.background} if learnt.subtracts_background else {}
    return {name: value for name, value in settings.items() if name in kind.rules()}


def _start_afresh_unless_it_fits(maker: EnvMaker, recipe: Recipe) -> None:
    """Weights may be taken to another task on purpose, where their old encoding means nothing."""
    try:
        maker.signature()
    except InputError:
        maker.spec = dataclasses.replace(maker.spec, channel_axis=recipe.spec().channel_axis, signature=None)


def _trains_on_several(recipe: Recipe, maker: EnvMaker) -> bool:
    try:
        return bool(_for_one_instance(recipe, maker)) or (recipe.settings.get("env_processes") or 0) > 1
    except InputError:  # it cannot do without copies
        return True


def _for_one_instance(recipe: Recipe, maker: EnvMaker) -> dict[str, Any]:
    """The settings that would have to change. A vector is one instance, however many environments it has."""
    changes = recipe.for_one_instance(maker.copies)
    if maker.lanes and "envs" in changes:
        return {}
    return changes if any((recipe.settings[name] or 0) != value for name, value in changes.items()) else {}


def _as_before(findings: Findings, maker: EnvMaker, learnt: EnvSpec | None) -> Findings:
    """A replay has masks or none for good. Before version 3 of the model file, the first reset decided."""
    if learnt and learnt.signature and learnt.signature.actions:
        maker.spec = dataclasses.replace(maker.spec, masks=learnt.masks)
        return findings._replace(has_masks=learnt.signature.has_masks)
    if learnt and not findings.masks_at_reset and not maker.spec.game:
        maker.spec = dataclasses.replace(maker.spec, masks=False)
        return findings._replace(has_masks=False)
    return findings


def _notices(signature: Signature, findings: Findings, changes: Mapping[str, Any], recipe: Recipe) -> list[str]:
    notices = []
    if signature.encoding.dropped:
        notices.append(f"The network does not see {' or '.join(signature.encoding.dropped)}, since it takes no text.")
    if not findings.repeats:
        cause = "The environment does not repeat itself from a seed"
        notices.append(f"{cause}, so neither can this run, nor a resume of it.")
    if findings.varies:
        cause = "Each instance of the environment is another task, and the agent learns them all"
        notices.append(f"{cause}. To learn one, pass an instance.")
    if findings.alone:
        flags = f" ({_as_flags(changes)})" if changes else ""
        where = " in each process" * bool(recipe.settings.get("env_processes"))
        notices.append(f"One instance of the environment does all the work{where}{flags}, since {findings.alone}.")
    return notices


def _explain(name: str, recipe: Recipe, chosen: Mapping[str, Any], reason: str) -> str:
    rules, values = recipe.rules(), recipe.settings
    shown = ["steps", *chosen, *(key for key, rule in rules.items() if rule.scales_down_to or rule.most_of_run)]
    flags = _as_flags({key: values[key] for key in shown})
    return f"Chose the recipe {name}, for {reason}.\nIts settings for this run: {flags}"


def _as_flags(values: Mapping[str, Any]) -> str:
    words = {name: ",".join(map(str, each)) if type(each) is tuple else each for name, each in values.items()}
    return " ".join(f"--{name.replace('_', '-')} {str(word).lower()}" for name, word in words.items())


def _choose(
    maker: EnvMaker, findings: Findings, steps: int | None, has_memory: bool, may_stack: bool
) -> tuple[dict[str, Any], str]:
    """The settings of `general` for this task, and what was seen of it. `steps` is the length, if one was given."""
    signature = dataclasses.replace(maker.signature(), has_masks=findings.has_masks)
    seen, settings = survey(maker, signature), _for_observations(signature)
    settings |= _for_actions(signature) if "channels" not in settings else {}
    settings |= _FOR_MEMORY if has_memory else {}
    if signature.has_players:
        reason = f"a game of two players, with observations of shape {signature.frame_shape}"
        return _for_players(signature, steps, seen), reason
    if is_hidden := seen.hides_velocities and may_stack:
        settings |= {"stack": 3, "differences": True}
    room = math.ceil(_REPLAY_BYTES / seen.bytes_per_step)
    if more := max((times for least, times in _MORE_LEARNING.items() if seen.seconds_per_step >= least), default=0):
        usual = vars(General.timing) | settings
        settings |= {name: usual[name] // more for name in ("steps", "update_every", "target_every")}
    if seen.has_chance and "channels" not in settings and not has_memory:
        # Only more tries of each action can tell luck from merit. More updates would learn the luck.
        longer = {"steps": 200_000, "update_every": 32, "target_every": 512, "learning_rate": 1.5e-3}
        settings |= {"epsilon_end": 0.2} | ({} if more else longer)
    elif seen.sameness < _SAME and seen.steps_per_episode >= 40 and "channels" not in settings and not has_memory:
        # Rewards along a long way make a nearer horizon enough, and its values are learnt sooner.
        settings["gamma"] = 0.99
        # With one head, few steps explore, and so the sum of a long sequence holds.
        settings |= {} if signature.heads.shape else {"n_step": 32, "trace_decay": 0.97, "epsilon_end": 0.05}
    settings["capacity"] = min(max(steps or settings["steps"], General.replay.capacity), 10**6, room)
    # Where rewards already tell steps apart, a bonus only distracts from them.
    settings.setdefault("novelty", General.adaptive.novelty if seen.sameness >= _SAME else 0.0)
    # The user's own objects may not be able to go to another process.
    if seen.seconds_per_step > _SLOW_STEP_SECONDS and maker.own is None and not findings.alone and usable_cores() > 1:
        settings["env_processes"] = min(usable_cores(), 256)
    heads = signature.heads
    actions = f"actions of {len(heads.sizes)} dimensions" if heads.shape else f"{signature.actions} actions"
    actions = "one continuous action" if heads.shape == (1,) else actions
    actions += " with a mask" * signature.has_masks + ", with chance" * seen.has_chance
    actions += ", with hidden velocities" * is_hidden
    pace = f", and steps of {1000 * seen.seconds_per_step:.2g} ms, each worth {more} times the learning" * bool(more)
    return settings, f"observations of shape {signature.frame_shape} and {actions}{pace}"


def _for_players(signature: Signature, steps: int | None, seen: Survey) -> dict[str, Any]:
    """A player must answer any move, and so goes on trying many. The length follows that of a game."""
    shape, is_small = signature.frame_shape, seen.steps_per_episode < 12
    settings: dict[str, Any] = {"steps": 200_000, "hidden": (128, 128), "epsilon_end": 0.3}
    if not is_small:
        # The later moves of a game say less about a position than its tactics do, so the traces are short.
        settings = {"steps": 1_500_000, "hidden": (256, 256), "trace_decay": 0.5, "learning_rate": 2e-3}
        # Wholly random moves end games early. A choice among the sound ones reaches the positions of a long fight.
        stake = seen.largest_reward or 1.0
        settings |= {"exploration": "boltzmann", "epsilon_start": stake, "epsilon_end": 0.15 * stake}
    settings |= {"novelty": 0.0, "detours": 0.0, "selection": 0.0}
    settings |= {"envs": 32, "update_every": 16, "target_every": 512, "gamma": 0.98}
    if signature.encoding.is_image and len(shape) >= 3 and min(shape[-2:]) > 4:
        settings |= {"channels": (64, 64), "hidden": (256,)}
    room = math.ceil(_REPLAY_BYTES / seen.bytes_per_step)
    return settings | {"capacity": min(max((steps or settings["steps"]) // 4, General.replay.capacity), 10**6, room)}


def _for_log(signature: Signature, log: Log, is_atari: bool, clones: bool) -> dict[str, Any]:
    """The network that the task would get online. The rest follows the amount of data, and the length of its episodes.

    Rewards must travel back along an episode. Where those are short, many passes would only learn their noise by heart.
    """
    settings = _for_observations(signature)
    settings |= _for_actions(signature) if "channels" not in settings else {}
    lengths = np.diff(np.flatnonzero(log.ends), prepend=-1)
    # The length of the episode of an average step, as a share of the discount's horizon.
    reach = np.clip(np.average(lengths, weights=lengths) * (1 - Offline.log.gamma), 0.05, 1)
    # A clone has no rewards to carry back, and an update on images is dear.
    updates = max(len(log.ends), 20_000) * (0.1 if clones else reach * (0.4 if "channels" in settings else 1.2))
    settings |= {"steps": min(max(int(updates) // 1000, 1), 100) * 1000}
    settings |= {"rewards": "power"} if is_atari else {}
    return {name: value for name, value in settings.items() if name in Offline.rules() and name != "target_every"}


def _for_demonstrations(log: Log, gamma: float) -> dict[str, Any]:
    """Play that is paid at its goal shows how far ahead to look. A longer horizon hardly tells a detour apart."""
    if not 0 < abs(log.rewards).sum() / 2 < log.rewards[log.terminated].sum():
        return {}
    length = len(log.ends) / np.count_nonzero(log.terminated)
    return {"gamma": min(max(round(float(1 - 0.5 / length), 3), 0.97), gamma)}


def _for_actions(signature: Signature) -> dict[str, Any]:
    dimensions = len(signature.heads.sizes)
    if not signature.heads.shape:
        return {}
    if dimensions <= 2:
        return {"steps": 120_000, "epsilon_end": 0.05}
    pace = {"steps": 700_000 if any(signature.heads.are_levels) else 400_000, "update_every": 16, "target_every": 400}
    return {**pace, "hidden": (256, 256), "epsilon_end": 0.02, "levels": 9}


def _for_observations(signature: Signature) -> dict[str, Any]:
    shape, encoding = signature.frame_shape, signature.encoding
    side = min(shape[-2:]) if encoding.is_image else 0
    if side >= 32:
        # Screens: motion shows only across frames, which four axes have already, and nearly every screen is new.
        # Bytes that are codes or flags would all but vanish if they were divided by 255.
        is_pixels = signature.dtype == np.uint8 and encoding.highest > 127
        network = {"stack": 4 if len(shape) < 4 else 1, "standardize": not is_pixels, "channels": (16, 32)}
        pace = {"batch_size": 32, "learning_rate": 5e-4}
        return {"steps": 500_000, **network, "hidden": (256,), **pace, "novelty": 0.0}
    if side >= 4 and len(shape) >= 3:
        # Small games: steps are cheap beside a convolution's update, and it takes many to see their later stages.
        # A board with few places for a window affords more channels.
        size = {"steps": 800_000, "channels": (16,)} if side > 4 else {"steps": 400_000, "channels": (64,)}
        return {**size, "hidden": (128,), "batch_size": 64, "update_every": 16, "target_every": 400}
    vectors = {"steps": General.run.steps, "hidden": General.network.hidden}
    if all(part.one_hot for part in encoding.parts):
        # One state says nothing about the next, so each action must go on being tried in each.
        return vectors | {"epsilon_end": 0.1, "novelty": 0.0}
    return vectors
