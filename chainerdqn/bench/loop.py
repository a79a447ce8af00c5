"""An Atari step beside the bare emulator's, and the whole loop of `quick` with its time in each process."""

import dataclasses
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import psutil
from ale_py import Action

from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn._support.messages import markdown, rounded
from chainerdqn.bench.cases import built
from chainerdqn.bench.reporting import hardware
from chainerdqn.loops.base import Limit
from chainerdqn.recipes.quick import Quick

GAMES = ("MsPacman", "Pong", "Breakout", "Seaquest", "BattleZone")
_STEPS_PER_TURN = 50
# A game's colours are learnt once, as they first appear.
_UNTIMED_STEPS = 1000
_ENDLESS = Limit(math.inf, math.inf)


def run(games: Sequence[str] = GAMES, processes: Sequence[int] = (0, 1), seconds: float = 10) -> dict[str, Any]:
    return {
        "hardware": hardware(),
        "steps": [atari_step(game, seconds / 5) for game in games],
        "loops": [whole_loop(games[0], count, seconds) for count in processes],
    }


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
                loop.advance(_ENDLESS)
            before = _clocks(emulators)
            while loop.steps == recipe.timing.warmup or time.perf_counter() < before[0] + seconds:
                loop.advance(_ENDLESS)
            wall, here, there = (_clocks(emulators) - before) / (loop.steps - recipe.timing.warmup)
    finally:
        ops.set_threads(threads)
    return {"game": game, "processes": processes, "rate": 1 / wall, "learner": here, "emulators": there}


def _clocks(children: Sequence[psutil.Process]) -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time(), sum(sum(each.cpu_times()[:2]) for each in children)])


def table(result: dict[str, Any]) -> str:
    steps = [["Atari steps per CPU second", "with preprocessing", "bare `ale.act`", "share"]]
    for row in result["steps"]:
        steps.append([row["game"], rounded(row["ours"]), rounded(row["bare"]), f"{row['ours'] / row['bare']:.0%}"])
    loops = [["quick's loop", "emulator processes", "steps/s", "learner's CPU µs per step", "emulators'"]]
    for row in result["loops"]:
        figures = row["rate"], row["learner"] * 1e6, row["emulators"] * 1e6
        loops.append([row["game"], str(row["processes"]), *map(rounded, figures)])
    return f"{markdown(steps)}\n\n{markdown(loops)}"
