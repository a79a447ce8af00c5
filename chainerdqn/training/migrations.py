"""Bringing what earlier releases stored in checkpoints and configs up to today's versions."""

from typing import Any

import numpy as np

from chainerdqn._support.schema import as_stored
from chainerdqn._support.state import State
from chainerdqn.envs.names import atari_game


def checkpoint_from_version_1(old: State) -> State:
    """A checkpoint of version 1, as version 2 has it."""
    attached = {
        "metrics": {"position": old["metrics_position"]},
        "evaluation": {"evaluated_at": old["evaluated_at"], "best_score": old["best_score"]},
    }
    loop = _loop_from_version_1(old["loop"])
    return {"settings": old.get("task", {}), "seconds": old["seconds"], "loop": loop, "attached": attached}


def _loop_from_version_1(old: State) -> State:
    renamed = {"recorder": "experience", "updates": "updates_made"}
    loop = {renamed.get(name, name): value for name, value in old.items()}
    if "priorities" in loop:
        loop["updates"] = {"priorities": loop.pop("priorities")}
    if "target_values" in loop:
        loop["target_values"] = {"by_key": loop["target_values"]}
    if "stage" in loop:
        loop["stage"] = _loop_from_version_1(loop["stage"])
    return loop


def checkpoint_from_version_2(old: State) -> State:
    """A checkpoint of version 2, as it is today. An infinity among the env_args stood bare then."""
    return old | {"settings": as_stored(old.get("settings", {})), "loop": _loop_from_version_2(old["loop"])}


def _loop_from_version_2(old: State) -> State:
    """Environments took turns then, each as a `stream`. A round that only some had stepped in is begun anew."""
    loop = dict(old)
    if "stage" in loop:
        loop["stage"] = _loop_from_version_2(loop["stage"])
    if "is_fitted" in loop.get("updates", {}):
        loop["updates"] = loop["updates"] | {"draws": int(loop["updates"]["is_fitted"])}
    if "workers" in loop:
        loop["workers"] = [_worker(each) for each in loop["workers"]]
    if experience := loop.pop("experience", None):
        actor = _actor(loop["actor"], experience["streams"], loop.pop("actions", []))
        loop |= {"actor": actor, "buffer": experience["buffer"], "round_end": loop["steps"], "ended": []}
    return loop


def _actor(policy: State, streams: list[State], actions: list[int]) -> State:
    columns = {name: [stream[name] for stream in streams] for name in streams[-1].keys() - {"vector"}}
    envs = {"scores": columns["score"], "lengths": columns["length"], "over": [], "onward": []}
    if vector := streams[0].get("vector"):
        envs |= {**vector, "rounds": vector["steps"], "generator": streams[0]["generator"]}
    else:
        envs |= {"generators": columns["generator"], "seeds": columns["seed"], "actions": columns["actions"]}
    policy = policy | {"observations": np.array(columns["observation"])}
    return {"policy": policy, "envs": envs, "actions": actions if len(actions) == len(streams) else None}


def _worker(old: State) -> State:
    names = ("observation", "action", "return", "discount", "next_observation", "next_mask")
    steps = dict(zip(names, old["transitions"], strict=False))
    if "next_mask" in steps:
        steps["mask"] = np.ones_like(steps["next_mask"])
    actor = _actor(old["actor"], [old["stream"]], [])
    unlearnt = [steps] if steps else []
    return {"steps": old["steps"], "actor": actor, "max_q_sums": [old["max_q_sum"]], "unlearnt": unlearnt}


def settings_from_version_1(recipe: str | None, old: dict[str, Any]) -> dict[str, Any]:
    """`rainbow` listed a `huber` that it had no use for, and Atari games had a count of processes of their own."""
    settings = {name: value for name, value in old.items() if (recipe, name, value) != ("rainbow", "huber", None)}
    if "emulator_processes" in settings:
        emulators, name = settings.pop("emulator_processes"), settings.get("env", "MsPacman")
        is_game = isinstance(name, str) and atari_game(name)
        settings["env_processes"] = settings.get("env_processes") or (emulators if is_game else 0)
        if isinstance(count := settings["env_processes"], int) and isinstance(envs := settings.get("envs"), int):
            settings["env_processes"] = min(count, envs)
    return settings
