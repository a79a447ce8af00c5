"""The arguments of ChainerRL 0.1 to 0.7, which most programs were written for."""

import functools
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import chainerrl
import gym

from chainerdqn._support.bootstrap import CHAINERRL_FOLDER
from chainerdqn._support.errors import InputError
from chainerdqn.compat.old_python import alias

Function = Callable[..., Any]

# Each applies wherever the old name is unknown and the new one is known.
_RENAMED = {
    "update_frequency": "update_interval",
    "target_update_frequency": "target_update_interval",
    "eval_frequency": "eval_interval",
    "eval_n_runs": "eval_n_episodes",
    "n_runs": "n_episodes",
    "max_episode_len": "train_max_episode_len",
}
# Each is dropped while it is off, and refused otherwise.
_LOST = {
    "episodic_update": "pass recurrent=True, and build the model with chainerrl.links.StatelessRecurrentSequential",
    "render": "wrap the environment in chainerrl.wrappers.Render",
    "eval_explorer": "wrap the test environment in chainerrl.wrappers.RandomizeAction",
}
_EXPERIMENTS = (
    "train_agent.train_agent_with_evaluation",
    "train_agent_batch.train_agent_batch_with_evaluation",
    "train_agent_async.train_agent_async",
    "evaluator.eval_performance",
    "evaluator.run_evaluation_episodes",
)


class _Explored(gym.ActionWrapper):
    """An evaluation used to take an explorer, which could overrule the agent."""

    def __init__(self, env: Any, explorer: Any) -> None:
        super().__init__(env)
        self._explorer, self._steps = explorer, 0

    def reset(self) -> Any:
        self._steps = 0
        return self.env.reset()

    def action(self, action: Any) -> Any:
        self._steps += 1
        return self._explorer.select_action(self._steps - 1, lambda: action)


def install(_: ModuleType) -> None:
    if not Path(chainerrl.__file__).is_relative_to(CHAINERRL_FOLDER):
        return  # the program has brought its own
    for agent in (chainerrl.agents.DQN, chainerrl.agents.DDPG, chainerrl.agents.PGT):
        agent.__init__ = _taking_old_arguments(agent.__init__)
    for path in _EXPERIMENTS:
        file, name = path.split(".")
        module = sys.modules[f"chainerrl.experiments.{file}"]
        function = _taking_old_arguments(getattr(module, name))
        setattr(module, name, function)
        setattr(chainerrl.experiments, name, function)
    alias(gym.spaces, "chainerrl.spaces")


def _taking_old_arguments(function: Function) -> Function:
    names = list(inspect.signature(function).parameters)
    # Evaluations could only be counted in episodes, and the count stood where that of steps now stands.
    steps = next((name for name in names if name in ("n_steps", "eval_n_steps")), None)
    place = names.index(steps) if steps else 0

    @functools.wraps(function)
    def call(*args: Any, **options: Any) -> Any:
        for old, new in _RENAMED.items():
            if old in options and old not in names and new in names:
                options[new] = options.pop(old)
        if steps and _counts_episodes_first(args[place:], options, names[place + 1]):
            args = (*args[:place], None, *args[place:])
            if "checkpoint_freq" in names[: len(args)]:
                raise InputError(f"{function.__name__} has changed its order; name the arguments that follow outdir")
        given = dict(zip(names, args, strict=False)) | options
        if steps:
            given.setdefault(steps, None)
        _wrap_for_explorer(given, names)
        for name, remedy in _LOST.items():
            if given.pop(name, None):
                raise InputError(f"ChainerRL 0.8 has no {name}; drop it, and {remedy}")
        return function(**given)

    return call


def _counts_episodes_first(args: tuple[Any, ...], options: dict[str, Any], episodes: str) -> bool:
    """Today, one of the two counts is None."""
    return bool(args) and args[0] is not None and episodes not in options and (len(args) < 2 or args[1] is not None)


def _wrap_for_explorer(given: dict[str, Any], names: list[str]) -> None:
    if "eval_env" in names and (explorer := given.pop("eval_explorer", None)):
        given["eval_env"] = _Explored(given.get("eval_env") or given["env"], explorer)
    elif "explorer" not in names and (explorer := given.pop("explorer", None)):
        given["env"] = _Explored(given["env"], explorer)
