"""Updates and whole training loops on a GPU, beside stock Chainer and eager PyTorch.

All three run in the same loop, with the same emulator and replay. Only the learner and the acting network differ.
"""

import contextlib
import copy
import importlib.util
import math
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import chainer
import chainer.functions as F
import numpy as np
from chainer.backends import cuda

from chainerdqn.bench.reporting import markdown, rounded
from chainerdqn.bench.update.cases import built, kernels_switched, random_batch
from chainerdqn.bench.update.report import OURS, STOCK, TORCH
from chainerdqn.loops.base import Limit
from chainerdqn.networks.inference import inference
from chainerdqn.ops.devices import Device, select_device, working_on
from chainerdqn.recipes import RECIPES
from chainerdqn.replay import Batch

# Greedy and learning from early on, as late in a run.
_GREEDY_REPLAY = {"capacity": 10_000, "warmup": 100, "epsilon_start": 0, "epsilon_end": 0}
_SETTINGS: dict[str, dict[str, Any]] = {
    "mspacman": {"explore_steps": 0, "epsilon_drop": 1},
    "nature": _GREEDY_REPLAY,
    "quick": _GREEDY_REPLAY,
}
_TINY_REPLAY = {"warmup": 8, "batch_size": 2, "n_step": 1, "envs": 1, "emulator_processes": 0}
_REHEARSAL: dict[str, dict[str, Any]] = {
    "mspacman": {"capacity": 2, "batch_size": 2, "sweep_every": 4},
    "nature": _TINY_REPLAY,
    "quick": _TINY_REPLAY,
}


class _StockLearner:
    """As Chainer programs do it: float32 batches made on the host, the loss as a graph, and read at once."""

    def __init__(self, learner: Any) -> None:
        self._model, self._optimizer, self._objective = learner.model, learner.optimizer, learner._objective
        self.set_learning_rate = learner.set_learning_rate
        self.copy_target()

    def copy_target(self) -> None:
        self._target = copy.deepcopy(self._model)

    def values(self, observations: np.ndarray) -> np.ndarray:
        with inference():
            return cuda.to_cpu(self._model(self._upload(observations)).array)

    def update(self, batch: Batch) -> float:
        now, following = self._upload(batch.observations), self._upload(batch.next_observations)
        actions, returns = self._upload(batch.actions, np.int32), self._upload(batch.returns)
        values = self._model(now)
        with inference():
            next_values = self._target(following)
            if temperature := self._objective.munchausen:
                log_policy = temperature * F.select_item(F.log_softmax(values.array / temperature), actions)
                returns = returns + 0.9 * F.clip(log_policy, -1.0, 0.0)
                future = temperature * F.logsumexp(next_values / temperature, axis=1)
            else:
                best = F.argmax(self._model(following) if self._objective.double else next_values, axis=1)
                future = F.select_item(next_values, best)
            targets = returns + self._upload(batch.discounts) * future
        taken = F.select_item(values, actions)
        if self._objective.huber:
            loss = F.mean(F.huber_loss(taken, targets, self._objective.huber, reduce="no"))
        else:
            loss = F.mean_squared_error(taken, targets)
        self._model.cleargrads()
        loss.backward()
        self._optimizer.update()
        return float(loss.array)

    def _upload(self, array: np.ndarray, dtype: type = np.float32) -> Any:
        return self._model.device.send(array.astype(dtype))


def run(device: str = "cuda", seconds: float = 4.0, rehearse: bool = False) -> dict[str, Any]:
    """`rehearse` shrinks the work to a few steps, and lets PyTorch use the CPU: it tries the code, not the speed."""
    gpu = select_device(device)
    torch_device, skipped = _torch_device(gpu, rehearse)
    result: dict[str, Any] = {"device": gpu.description, "skipped": skipped, "cases": []}
    result["versions"] = {"chainer": chainer.__version__, "cupy": cuda.cupy.__version__}
    for name, settings in _SETTINGS.items():
        recipe = RECIPES[name](**settings | (_REHEARSAL[name] if rehearse else {}))
        case: dict[str, Any] = {"recipe": name, "update_ms": {}, "steps_per_second": {}}
        for contender in (OURS, STOCK, *([TORCH] if torch_device else [])):
            print(f"{name}: {contender}", file=sys.stderr, flush=True)
            with working_on(gpu.chainer), _loop_of(contender, recipe, gpu, torch_device) as (loop, model):
                figures = _measure(loop, model, recipe, 0 if rehearse else seconds)
            case["update_ms"][contender], case["steps_per_second"][contender] = figures
        result["cases"].append(case)
    return result


def _torch_device(gpu: Device, rehearse: bool) -> tuple[str | None, list[str]]:
    if importlib.util.find_spec("torch") is None:
        return None, [f"{TORCH}: not installed; the extra `bench` brings it"]
    import torch

    if torch.cuda.is_available():
        return f"cuda:{gpu.gpu}", []
    return ("cpu", []) if rehearse else (None, [f"{TORCH}: this build cannot use the GPU"])


@contextlib.contextmanager
def _loop_of(contender: str, recipe: Any, gpu: Device, torch_device: str | None) -> Iterator[tuple[Any, Any]]:
    # PyTorch's twin copies its weights from a network on the host.
    with kernels_switched(contender != TORCH), built(recipe, Device() if contender == TORCH else gpu) as loop:
        ours = loop._learner
        peer: Any = None
        if contender == STOCK:
            peer = _StockLearner(ours)
        elif contender == TORCH:
            from chainerdqn.bench.peers.torch_twin import Agent

            assert torch_device
            peer = Agent(ours.model, ours.optimizer, ours._objective, channels_last=False, device=torch_device)
        if peer:
            loop._learner, peer.sample, peer.sweep = peer, ours.sample, ours.sweep
            loop._actor.values = lambda streams: peer.values(np.array([stream.observation for stream in streams]))
        yield loop, ours.model


def _measure(loop: Any, model: Any, recipe: Any, seconds: float) -> tuple[float, float]:
    endless, batch = Limit(math.inf, math.inf), random_batch(model, recipe.batch_size)
    cycle = getattr(recipe, "sweep_every", 16)

    def steps() -> None:
        for _ in range(cycle):
            loop.advance(endless)

    while loop.steps < getattr(recipe, "warmup", recipe.capacity):
        steps()
    step_seconds = _median_seconds(steps, seconds) / cycle
    return 1e3 * _median_seconds(lambda: loop._learner.update(batch), seconds / 2), 1 / step_seconds


def _median_seconds(call: Callable[[], object], seconds: float) -> float:
    """The first call, which compiles kernels, is not counted."""
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < seconds:
        start = time.perf_counter()
        call()
        cuda.Device().synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def table(result: dict[str, Any]) -> str:
    """Markdown."""
    names = list(result["cases"][0]["update_ms"])
    header = ["recipe", *(f"{name}: {unit}" for unit in ("ms an update", "steps/s") for name in names)]
    rows = [header]
    for case in result["cases"]:
        figures = [case[kind][name] for kind in ("update_ms", "steps_per_second") for name in names]
        rows.append([case["recipe"], *map(rounded, figures)])
    return "\n\n".join([markdown(rows), *(f"Skipped {why}" for why in result["skipped"])])
