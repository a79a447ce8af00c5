"""Times an update and a greedy action of each recipe's network, beside stock Chainer, PyTorch and JAX."""

import contextlib
import functools
import importlib.metadata
import importlib.util
import platform
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import chainer
import numpy as np

import chainerdqn
from chainerdqn import ops
from chainerdqn._support.errors import InputError
from chainerdqn.agent.learner import Learner
from chainerdqn.bench.reporting import hardware
from chainerdqn.bench.update import loops
from chainerdqn.bench.update.cases import learner_and_batch, operations_per_update
from chainerdqn.bench.update.report import JAX, LOOPS, OURS, SB3, STOCK, TORCH, table
from chainerdqn.networks.inference import predict
from chainerdqn.ops.dispatch import kernels_switched
from chainerdqn.recipes import find_recipe
from chainerdqn.replay import Batch

__all__ = ["NETWORKS", "run", "table"]

NETWORKS = ("mspacman", "dueling", "async", "mlp", "nature", "rainbow", "quick")
JAX_NETWORKS = ("async", "mlp", "nature", "quick")
ROUNDS = 7
# Long enough for the threads of BLAS and OpenMP to stop spinning.
PAUSE = 0.05


class Contender(NamedTuple):
    update: Callable[[], object]
    action: Callable[[], object]
    setting: Callable[[], contextlib.AbstractContextManager[None]]


def run(
    networks: Sequence[str] | None = None, threads: Sequence[int] = (1, 2), seconds: float = 1.0, noise: bool = False
) -> dict[str, Any]:
    """Each time is a median, in milliseconds, over about `seconds` of calls made in turns with the others.

    With `noise`, batches hold random pixels: the worst case for kernels that skip what screens have in common.
    """
    networks = networks or NETWORKS
    for name in networks:
        find_recipe(name)
        if name not in NETWORKS:
            raise InputError(f"{name} has no network of its own; choose from {', '.join(NETWORKS)}")
    if not threads or not all(1 <= count <= 64 for count in threads) or not 0 < seconds <= 60:
        raise InputError("threads must be from 1 to 64, and seconds above 0 and at most 60")
    peers = {TORCH: "torch", JAX: "optax"} | ({SB3: "stable_baselines3"} if "nature" in networks else {})
    missing = [peer for peer, module in peers.items() if importlib.util.find_spec(module) is None]
    present = peers.keys() - missing
    result: dict[str, Any] = {
        "hardware": {**hardware(), "instruction_set": ops.instruction_set()},
        "versions": _versions(present),
        "screens": "random pixels" if noise else "MsPacman",
        "cases": [],
        "loops": [],
        "nature_loops": [],
        "skipped": [f"{peer}: not installed; the extra `bench` brings it" for peer in missing],
    }
    with contextlib.ExitStack() as stack:
        stack.callback(ops.set_threads, ops.get_threads())
        for count in threads:
            ops.set_threads(count)
            peak = _peak_gflops(seconds)
            result["cases"] += [_compare(name, count, peak, present, seconds, noise) for name in networks]
            if SB3 in present:
                print(f"nature's training loop, threads: {count}", file=sys.stderr, flush=True)
                result["nature_loops"].append({"threads": count} | loops.measure_nature(count, 10 * seconds))
    if "mspacman" in networks:
        result["loops"] = [_compare_loops(count, 10 * seconds) for count in threads]
    return result


def _compare(name: str, threads: int, peak: float, peers: set[str], seconds: float, noise: bool) -> dict[str, Any]:
    print(f"{name}, threads: {threads}", file=sys.stderr, flush=True)
    case = functools.partial(learner_and_batch, name, noise)
    learner, batch = case()
    contenders = {OURS: _chainer(*case(), kernels=True), STOCK: _chainer(*case(), kernels=False)}
    if JAX in peers and name in JAX_NETWORKS:
        contenders[JAX] = _jax(*case())
    if TORCH in peers:
        contenders[TORCH] = _torch(*case(), threads, channels_last=False)
        if batch.observations.ndim == 4:
            contenders[f"{TORCH} channels-last"] = _torch(*case(), threads, channels_last=True)
    updates, actions = (_time_in_turns(contenders, job, seconds) for job in ("update", "action"))
    return {
        "network": name,
        "threads": threads,
        "batch": len(batch.actions),
        "update_ms": updates,
        "action_ms": actions,
        "gflops": operations_per_update(learner, batch) / updates[OURS] / 1e6,
        "peak_gflops": peak,
    }


def _chainer(learner: Learner, batch: Batch, kernels: bool) -> Contender:
    state, noise = batch.observations[:1], np.random.default_rng(0)
    return Contender(
        lambda: learner.update(batch),
        lambda: int(predict(learner.model, state, None, noise).argmax()),
        lambda: kernels_switched(kernels),
    )


def _torch(learner: Learner, batch: Batch, threads: int, channels_last: bool) -> Contender:
    import torch

    from chainerdqn.bench.peers.torch_twin import Agent

    @contextlib.contextmanager
    def setting() -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)  # as the kernels do
        try:
            yield
        finally:
            torch.set_flush_denormal(False)
            torch.set_num_threads(before)

    agent, state = (Agent(learner.model, learner.optimizer, learner.objective, channels_last), batch.observations[:1])
    return Contender(lambda: agent.update(batch), lambda: int(agent.values(state).argmax()), setting)


def _jax(learner: Any, batch: Batch) -> Contender:
    """JAX cannot change its threads once it runs, so it always has every core."""
    from chainerdqn.bench.peers.jax_twin import Agent

    agent, state = Agent(learner.model, learner.optimizer, learner.objective), batch.observations[:1]
    return Contender(lambda: agent.update(batch), lambda: int(agent.values(state).argmax()), contextlib.nullcontext)


def _time_in_turns(contenders: dict[str, Contender], job: str, seconds: float) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for turn in range(1 + ROUNDS):
        for name, contender in contenders.items():
            if len(times[name]) >= 3 and sum(times[name]) > 5 * seconds:
                continue  # Stock Chainer can take seconds for one call.
            if ops.get_threads() > 1:
                time.sleep(PAUSE)
            with contender.setting():
                measured = _time_calls(getattr(contender, job), seconds / ROUNDS)
            if turn:  # The first is a warm-up.
                times[name] += measured
    return {name: 1e3 * statistics.median(measured) for name, measured in times.items()}


def _time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    moments = [time.perf_counter()]
    while len(moments) < 2 or moments[-1] - moments[0] < seconds:
        call()
        moments.append(time.perf_counter())
    return np.diff(moments).tolist()


def _peak_gflops(seconds: float, size: int = 1024) -> float:
    """The best that NumPy's BLAS does on large square matrices."""
    matrix, other, out = np.ones((3, size, size), np.float32)
    return 2 * size**3 / min(_time_calls(lambda: np.matmul(matrix, other, out=out), seconds)) / 1e9


def _compare_loops(threads: int, seconds: float) -> dict[str, Any]:
    print(f"mspacman's training loop, threads: {threads}", file=sys.stderr, flush=True)
    return {"threads": threads} | {name: loops.measure_mspacman(name, threads, seconds) for name in LOOPS}


def _versions(peers: set[str]) -> dict[str, str]:
    versions = {module.__name__: module.__version__ for module in (chainerdqn, chainer, np)}
    versions["python"] = platform.python_version()
    packages = [package for peer, package in ((TORCH, "torch"), (JAX, "jax")) if peer in peers]
    return versions | {package: importlib.metadata.version(package) for package in packages}
