"""How well and how soon `chainerdqn train --env ID` learns, beside Stable-Baselines3's DQN with tuned settings."""

import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import chainerdqn
from chainerdqn._support.errors import InputError
from chainerdqn._support.messages import markdown

TARGETS = {
    "CartPole-v1": 475,
    "Acrobot-v1": -90,
    "MountainCar-v0": -120,
    "LunarLander-v3": 200,
    "Taxi-v4": 7,
    "MiniGrid-Empty-8x8-v0": 0.9,
    "MinAtar/Breakout-v1": 10,
}
GAMES = 20
TEST_EVERY = 5000
# A test ends early if none of its first games reaches the target.
_FIRST_GAMES = 3

# The scores of so many greedy games, from this seed.
Play = Callable[[int, int], Sequence[float]]


class Stopwatch:
    """CPU time until a model first has the target as its mean over `GAMES` games. These tests are not timed."""

    def __init__(self, target: float) -> None:
        self._target, self._start = target, time.process_time()
        self._reached: dict[str, Any] = {"seconds_to_target": None, "steps_to_target": None}

    @property
    def seconds(self) -> float:
        return time.process_time() - self._start

    @property
    def has_reached(self) -> bool:
        return self._reached["steps_to_target"] is not None

    def step(self, steps: int, play: Play) -> None:
        if self.has_reached or steps % TEST_EVERY:
            return
        seconds = self.seconds
        if max(play(_FIRST_GAMES, steps)) >= self._target and statistics.fmean(play(GAMES, steps)) >= self._target:
            self._reached = {"seconds_to_target": round(seconds, 1), "steps_to_target": steps}
        self._start = time.process_time() - seconds

    def result(self, steps: int, play: Play, seed: int) -> dict[str, Any]:
        seconds = round(self.seconds, 1)
        return {**self._reached, "seconds": seconds, "steps": steps, "score": statistics.fmean(play(GAMES, seed))}


def time_ours(task: str, seed: int, steps: int | None = None) -> dict[str, Any]:
    def play(model: Any) -> Play:
        return lambda games, seed: chainerdqn.evaluate(model, games, seed=seed).scores

    class Tests(chainerdqn.Callback):
        def on_step(self, run: Any) -> None:
            watch.step(run.steps, play(run.model))

    train = chainerdqn.train  # imported before the watch starts, as the peer is
    with tempfile.TemporaryDirectory() as folder:
        watch = Stopwatch(TARGETS[task])
        out = Path(folder, "run")
        run = train(env=task, seed=seed, steps=steps, device="cpu", out=out, callbacks=Tests(), quiet=True)
        return watch.result(run.steps, play(run.model), seed)


def time_peer(task: str, seed: int, steps: int | None = None, cap: float = math.inf) -> dict[str, Any]:
    """It stops at the target, or after `cap` seconds."""
    from chainerdqn.bench.peers.zoo import ZooDqn

    peer, watch = ZooDqn(task, seed), Stopwatch(TARGETS[task])

    def goes_on(steps: int) -> bool:
        watch.step(steps, peer.play)
        return not watch.has_reached and watch.seconds < cap

    return watch.result(peer.learn(goes_on, steps), peer.play, seed)


def run(
    tasks: Sequence[str] = tuple(TARGETS),
    seeds: Sequence[int] = (1, 2, 3, 4, 5),
    steps: int | None = None,
    peer: bool = False,
    cap: float = math.inf,
) -> Iterator[dict[str, Any]]:
    """A result for each task and seed, as soon as it is known."""
    for task in tasks:
        if task not in TARGETS:
            raise InputError(f"{task!r:.80} has no target", f"choose among {', '.join(TARGETS)}")
    for task in tasks:
        for seed in seeds:
            result = time_peer(task, seed, steps, cap) if peer else time_ours(task, seed, steps)
            yield {"task": task, "seed": seed, "target": TARGETS[task], **result}


def table(results: Sequence[dict[str, Any]]) -> str:
    rows = [["task", "seed", "target", "CPU seconds to it", "steps to it", "CPU seconds", "steps", "final score"]]
    for result in results:
        figures = [result[name] for name in ("target", "seconds_to_target", "steps_to_target", "seconds", "steps")]
        cells = ["never" if figure is None else f"{figure:,}" for figure in figures]
        rows.append([result["task"], str(result["seed"]), *cells, f"{result['score']:.2f}"])
    return markdown(rows)
