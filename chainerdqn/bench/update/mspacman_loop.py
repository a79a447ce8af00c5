"""The whole `mspacman` training loop in its steady state, in a fresh process with its own peak memory."""

import json
import math
import re
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from chainerdqn import ops
from chainerdqn._support.errors import RunError
from chainerdqn.bench.peers import plain_program
from chainerdqn.bench.update.cases import built
from chainerdqn.bench.update.report import OURS, STOCK
from chainerdqn.loops.base import Limit
from chainerdqn.recipes.mspacman import MsPacman


def measure_loop(contender: str, threads: int, seconds: float) -> dict[str, float]:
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


if __name__ == "__main__":
    print(json.dumps(_train(*json.loads(sys.argv[1]))))
