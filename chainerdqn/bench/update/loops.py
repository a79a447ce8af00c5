"""Whole training loops: `mspacman` beside stock Chainer, and `nature` beside Stable-Baselines3's DQN."""

import json
import math
import re
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from chainerdqn import ops
from chainerdqn._support.errors import RunError
from chainerdqn.bench.peers import plain_program
from chainerdqn.bench.reporting import calls_per_second
from chainerdqn.bench.update.cases import built
from chainerdqn.bench.update.report import OURS, SB3, STOCK
from chainerdqn.loops.base import Limit
from chainerdqn.recipes.mspacman import MsPacman
from chainerdqn.recipes.nature import Nature

ROUNDS, STEPS_PER_CALL = 5, 100

# As late in a run, with the Adam and the gradient clipping that Stable-Baselines3 has.
NATURE = Nature(capacity=20_000, warmup=STEPS_PER_CALL, epsilon_start=0.1, method="adam", clip_norm=10)
SETTINGS = NATURE.settings


def measure_mspacman(contender: str, threads: int, seconds: float) -> dict[str, float]:
    """The loop's speed in its steady state, and its peak memory, in a fresh process."""
    command = [sys.executable, "-m", __name__, json.dumps([contender, threads, seconds])]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise RunError(f"the training loop's benchmark failed: {cause}")
    return json.loads(child.stdout)


def _train(contender: str, threads: int, seconds: float) -> dict[str, float]:
    ops.set_kernels(contender == OURS)
    ops.set_threads(threads)
    # Greedy from the first pass on, as late in a run: a random action would not need the network.
    recipe = MsPacman(explore_steps=0, epsilon_drop=1.0)
    steps = plain_program.steps(recipe) if contender == STOCK else _our_steps(recipe)
    for _ in range(recipe.replay.capacity + 1 if contender == OURS else recipe.replay.capacity):
        next(steps)
    # Ours has a quick pass and a slow one for each copy of the target.
    cycle = recipe.replay.target_every if contender == OURS else recipe.replay.sweep_every
    start, count = time.perf_counter(), 0
    while count % cycle or time.perf_counter() - start < seconds or not count:
        next(steps)
        count += 1
    return {"steps_per_second": count / (time.perf_counter() - start), "peak_mb": _peak_bytes() / 1e6}


def _our_steps(recipe: MsPacman) -> Iterator[object]:
    with built(recipe) as loop:
        while True:
            yield loop.advance(Limit(math.inf, math.inf))


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Here getrusage would count the parent's memory from before the exec.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_nature(threads: int, seconds: float) -> dict[str, float]:
    """Each library's steps per second with the same settings, in turns."""
    import torch

    torch.set_num_threads(threads)
    with built(NATURE) as loop:

        def ours() -> None:
            for _ in range(STEPS_PER_CALL):
                loop.advance(Limit(math.inf, math.inf))

        contenders = {OURS: ours, SB3: _stable_baselines()}
        rates: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(1 + ROUNDS):
            for name, call in contenders.items():
                rates[name].append(STEPS_PER_CALL * calls_per_second(call, seconds / ROUNDS))
    return {name: statistics.median(measured[1:]) for name, measured in rates.items()}


def _stable_baselines() -> Callable[[], object]:
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import VecFrameStack

    games = make_atari_env(
        f"ALE/{SETTINGS['env']}-v5",
        seed=SETTINGS["seed"],
        env_kwargs={"frameskip": 1, "repeat_action_probability": SETTINGS["sticky"]},
    )
    agent = DQN(
        "CnnPolicy",
        VecFrameStack(games, SETTINGS["stack"]),
        learning_rate=SETTINGS["learning_rate"],
        buffer_size=SETTINGS["capacity"],
        learning_starts=SETTINGS["warmup"],
        batch_size=SETTINGS["batch_size"],
        train_freq=SETTINGS["update_every"],
        target_update_interval=SETTINGS["target_every"],
        exploration_initial_eps=SETTINGS["epsilon_start"],
        exploration_final_eps=SETTINGS["epsilon_end"],
        max_grad_norm=SETTINGS["clip_norm"],
        device="cpu",
    )
    agent.set_logger(Logger(None, []))
    return lambda: agent.learn(STEPS_PER_CALL, reset_num_timesteps=False)


if __name__ == "__main__":
    print(json.dumps(_train(*json.loads(sys.argv[1]))))
