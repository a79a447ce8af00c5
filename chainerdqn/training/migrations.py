"""Bringing the state in an earlier release's checkpoint up to today's version."""

from chainerdqn._support.state import State


def from_version_1(old: State) -> State:
    attached = {
        "metrics": {"position": old["metrics_position"]},
        "evaluation": {"evaluated_at": old["evaluated_at"], "best_score": old["best_score"]},
    }
    return {
        "settings": old.get("task", {}),
        "seconds": old["seconds"],
        "loop": _loop(old["loop"]),
        "attached": attached,
    }


def _loop(old: State) -> State:
    renamed = {"recorder": "experience", "updates": "updates_made"}
    loop = {renamed.get(name, name): value for name, value in old.items()}
    if "priorities" in loop:
        loop["updates"] = {"priorities": loop.pop("priorities")}
    if "target_values" in loop:
        loop["target_values"] = {"by_key": loop["target_values"]}
    if "stage" in loop:
        loop["stage"] = _loop(loop["stage"])
    return loop
