"""The whole `mspacman` training loop in its steady state, in a fresh process with its own peak memory."""

import json
import re
import resource
import subprocess
import sys
import time
from pathlib import Path

from chainerdqn import ops
from chainerdqn.bench.update_cases import built
from chainerdqn.errors import RunError
from chainerdqn.loops.base import Limit
from chainerdqn.recipes.mspacman import MsPacman


def measure_loop(kernels: bool, threads: int, seconds: float) -> dict[str, float]:
    command = [sys.executable, "-m", __name__, json.dumps([kernels, threads, seconds])]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    if child.returncode:
        cause = child.stderr.strip().rpartition("\n")[2] or f"exit status {child.returncode}"
        raise RunError(f"the training loop's benchmark failed: {cause}")
    return json.loads(child.stdout)


def _train(kernels: bool, threads: int, seconds: float) -> dict[str, float]:
    ops.set_kernels(kernels)
    ops.set_threads(threads)
    # Greedy from the first pass on, as late in a run: a random action would not need the network.
    recipe = MsPacman(explore_steps=0, epsilon_drop=1.0)
    endless = Limit(float("inf"), float("inf"))
    with built(recipe) as loop:
        while loop.steps < recipe.capacity:
            loop.advance(endless)
        start = time.perf_counter()
        while True:
            for _ in range(recipe.sweep_every):
                loop.advance(endless)
            if (elapsed := time.perf_counter() - start) >= seconds:
                return {
                    "steps_per_second": (loop.steps - recipe.capacity) / elapsed,
                    "peak_mb": _peak_bytes() / 1e6,
                }


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Here getrusage would count the parent's memory from before the exec.
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


if __name__ == "__main__":
    print(json.dumps(_train(*json.loads(sys.argv[1]))))
