"""What the loop costs: a step beside the bare environment's, and the whole of `quick` with its time in each process."""

import dataclasses
import functools
import math
import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
import numpy as np
import psutil
from ale_py import Action

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.messages import markdown, rounded
from chainerdqn.bench.cases import ENDLESS, built
from chainerdqn.bench.reporting import hardware, seconds_in_turns
from chainerdqn.recipes.quick import Quick
from chainerdqn.training import train

GAMES = ("MsPacman", "Pong", "Breakout", "Seaquest", "BattleZone")
_STEPS_PER_TURN = 50
# A game's colours are learnt once, as they first appear.
_UNTIMED_STEPS = 1000


class Idle(gymnasium.Env):
    """An environment that costs as little as one can."""

    observation_space, action_space = gymnasium.spaces.Box(-1, 1, (8,)), gymnasium.spaces.Discrete(4)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._steps, self._observation = 0, np.zeros(8, np.float32)
        return self._observation, {}

    def step(self, action: Any) -> Any:
        self._steps += 1
        return self._observation, 1.0, False, self._steps == 500, {}


def _native() -> Any:
    return gymnasium.make_vec("CartPole-v1", 256, vectorization_mode="vector_entry_point")


# What `general` is given, and the vector that it is compared with.
_VECTORS: dict[str, tuple[Callable[[], Any], Callable[[], Any]]] = {
    "16 idle environments": (Idle, lambda: gymnasium.vector.SyncVectorEnv([Idle] * 16)),
    "CartPole's native vector of 256": (_native, _native),
}


def run(games: Sequence[str] = GAMES, processes: Sequence[int] = (0, 1), seconds: float = 10) -> dict[str, Any]:
    return {
        "hardware": hardware(),
        "overheads": [overhead(name, seconds) for name in _VECTORS],
        "steps": [atari_step(game, seconds / 5) for game in games],
        "loops": [whole_loop(games[0], count, seconds) for count in processes],
    }


def overhead(name: str, seconds: float) -> dict[str, Any]:
    """A step of a whole run with no updates, with its share of the metrics, the checkpoint and the curve."""
    env, vector = _VECTORS[name][0], _VECTORS[name][1]()
    steps, actions = 256 * math.ceil(100 * seconds), np.zeros(vector.num_envs, int)

    def trained(steps: int) -> None:
        with tempfile.TemporaryDirectory() as folder:
            train("general", env=env, steps=steps, warmup=10**9, eval_every=0, device="cpu", quiet=True, out=folder)

    def bare() -> None:
        vector.reset(seed=0)
        for _ in range(steps // vector.num_envs):
            vector.step(actions)

    calls = {"short": lambda: trained(8192), "long": lambda: trained(8192 + steps), "bare": bare}
    times = seconds_in_turns(calls, 0, math.ceil(seconds / 2), time.process_time)
    return {"environment": name, "ours": (times["long"] - times["short"]) / steps, "bare": times["bare"] / steps}


def atari_step(game: str, seconds: float) -> dict[str, Any]:
    """Both play the same frames, in turns. Sticky actions would part them, and cost the same when off."""
    spec = Quick(env=game).spec()
    if not spec.game:
        raise InputError(f"{game} is not an Atari game", "name one such as Pong")
    spec = dataclasses.replace(spec, atari=dataclasses.replace(spec.atari, sticky=0.0))
    ours, bare, rng = spec.make_game(), spec.make_game(), np.random.default_rng(0)
    moves, skip = [getattr(Action, name) for name in ours.action_names], spec.atari.skip[0]
    ours.reset(seed=0)
    for action in rng.integers(len(moves), size=_UNTIMED_STEPS).tolist():
        if ours.step(action)[2]:
            ours.reset(seed=0)
    our_time, bare_time, steps = 0.0, 0.0, 0
    while our_time + bare_time < seconds:
        if not steps or ours.ale.game_over():
            ours.reset(seed=0)
            bare.reset(seed=0)
        actions = rng.integers(len(moves), size=_STEPS_PER_TURN).tolist()
        frames = [moves[action] for action in actions for _ in range(skip)]
        start = time.thread_time()
        for action in actions:
            ours.step(action)
        middle = time.thread_time()
        for move in frames:
            bare.ale.act(move)
        our_time, bare_time = our_time + middle - start, bare_time + time.thread_time() - middle
        steps += len(actions)
    return {"game": game, "ours": steps / our_time, "bare": steps / bare_time}


def whole_loop(game: str, processes: int, seconds: float) -> dict[str, Any]:
    """As late in a run, when the network chooses almost every action."""
    recipe = Quick(env=game, env_processes=processes, warmup=1000, epsilon_steps=1000, capacity=100_000)
    threads, others = ops.get_threads(), psutil.Process().children()
    ops.set_threads(recipe.run.threads or threads)
    try:
        with built(recipe) as loop:
            emulators = [child for child in psutil.Process().children() if child not in others]
            while loop.steps < recipe.timing.warmup:
                loop.advance(ENDLESS)
            in_network = _timing((loop.learner, "update"), (loop.actor.policy, "values"))
            before = _clocks(emulators)
            while loop.steps == recipe.timing.warmup or time.perf_counter() < before[0] + seconds:
                loop.advance(ENDLESS)
            wall, here, there, network = np.append(_clocks(emulators) - before, in_network) / (
                loop.steps - recipe.timing.warmup
            )
    finally:
        ops.set_threads(threads)
    times = {"network": network, "rest": here - network, "emulators": there}
    return {"game": game, "processes": processes, "rate": 1 / wall, **times}


def _timing(*methods: tuple[object, str]) -> np.ndarray:
    """An array in which the CPU seconds of these methods add up from now on."""
    total = np.zeros(1)

    def timed(method: Callable[..., Any], *arguments: Any) -> Any:
        start, result = time.process_time(), method(*arguments)
        total[0] += time.process_time() - start
        return result

    for owner, name in methods:
        setattr(owner, name, functools.partial(timed, getattr(owner, name)))
    return total


def _clocks(children: Sequence[psutil.Process]) -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time(), sum(sum(each.cpu_times()[:2]) for each in children)])


def table(result: dict[str, Any]) -> str:
    steps = [["Atari steps per CPU second", "with preprocessing", "bare `ale.act`", "share"]]
    for row in result["steps"]:
        steps.append([row["game"], rounded(row["ours"]), rounded(row["bare"]), f"{row['ours'] / row['bare']:.0%}"])
    loops = [
        ["quick's loop", "emulator processes", "steps/s", "CPU µs a step in the network", "in the rest", "in emulators"]
    ]
    for row in result["loops"]:
        figures = row["rate"], *(row[name] * 1e6 for name in ("network", "rest", "emulators"))
        loops.append([row["game"], str(row["processes"]), *map(rounded, figures)])
    overheads = [["CPU µs a step, with no updates", "general", "the bare vector", "ratio"]]
    for row in result["overheads"]:
        figures = row["ours"] * 1e6, row["bare"] * 1e6, row["ours"] / row["bare"]
        overheads.append([row["environment"], *map(rounded, figures)])
    return "\n\n".join(map(markdown, (overheads, steps, loops)))
