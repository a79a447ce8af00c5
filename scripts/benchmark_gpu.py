"""Updates and whole training loops on a GPU, beside stock Chainer and PyTorch, eager and with CUDA graphs.

All run in the same loop, with the same emulator and replay. Only the learner differs. check_gpu.py calls this.
"""

import contextlib
import importlib.util
import math
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import chainer
from chainer.backends import cuda

from chainerdqn._support.messages import markdown, rounded, tell
from chainerdqn.bench.cases import built, random_batch
from chainerdqn.bench.reporting import seconds_in_turns
from chainerdqn.bench.update import OURS, STOCK, TORCH
from chainerdqn.loops.base import Limit
from chainerdqn.ops.devices import Device, select_device, working_on
from chainerdqn.ops.dispatch import kernels_switched
from chainerdqn.recipes import RECIPES

TORCH_GRAPHS = f"{TORCH} with graphs"
MEASURES = {
    "update_ms": "Milliseconds for an update, with its batch drawn from the replay",
    "graph_ms": "Milliseconds for an update's graph alone, with its batch on the GPU already",
    "steps_per_second": "Steps per second of the whole training loop",
}

# Greedy and learning from early on, as late in a run.
_GREEDY_REPLAY = {"capacity": 10_000, "warmup": 256, "epsilon_start": 0, "epsilon_end": 0}
_SETTINGS: dict[str, dict[str, Any]] = {
    "mlp": _GREEDY_REPLAY,
    "nature": _GREEDY_REPLAY,
    "quick": _GREEDY_REPLAY,
    "mspacman": {"explore_steps": 0, "epsilon_drop": 1},
    "async": {"actors": 1},
    "dueling": _GREEDY_REPLAY,
    "rainbow": _GREEDY_REPLAY,
}
# The others write priorities back or run in threads, which the PyTorch twin does not.
_WHOLE_LOOPS = ("mlp", "nature", "quick", "mspacman")
_REHEARSAL: dict[str, dict[str, Any]] = {
    "mlp": {"warmup": 8, "batch_size": 2, "hidden": (8,)},
    "mspacman": {"capacity": 1, "batch_size": 1, "sweep_every": 1},
}
_ROUNDS = 5


def run(
    device: str = "cuda", seconds: float = 1.0, rehearse: bool = False, recipes: Sequence[str] = ()
) -> dict[str, Any]:
    """`rehearse` shrinks the work to a few steps, and lets PyTorch use the CPU: it tries the code, not the speed."""
    gpu = select_device(device)
    result: dict[str, Any] = {"device": gpu.description, "failures": [], **{measure: {} for measure in MEASURES}}
    result["versions"] = {"chainer": chainer.__version__, "cupy": cuda.cupy.__version__}
    peers = _torch_peers(gpu, rehearse, result)
    for name in recipes or (_REHEARSAL if rehearse else _SETTINGS):
        recipe = RECIPES[name](**_SETTINGS[name] | (_REHEARSAL[name] if rehearse else {}))
        tell(f"{name}...")
        with working_on(gpu.chainer), contextlib.ExitStack() as loops:
            works = {}
            for contender, peer in [(OURS, None), (STOCK, None), *peers]:
                try:
                    with kernels_switched(contender == OURS):
                        loop = loops.enter_context(_loop(recipe, gpu, peer))
                        works[contender, peer] = _works(loop, recipe, name in _WHOLE_LOOPS)
                except Exception:  # the others' figures are still worth having
                    result["failures"].append(f"{contender} failed on {name}:\n\n```\n{traceback.format_exc()}```")
            for measure, times in _in_turns(works, 0 if rehearse else seconds).items():
                result[measure][name] = {who: 1e3 * t if measure.endswith("ms") else 1 / t for who, t in times.items()}
    return result


def _torch_peers(gpu: Device, rehearse: bool, result: dict[str, Any]) -> list[tuple[str, Any]]:
    """Each in both memory formats, of which the quicker counts."""
    if importlib.util.find_spec("torch") is None:
        result["skipped"] = f"{TORCH}: not installed; the extra `bench` brings it"
        return []
    import torch
    from torch_learners import EagerAgent, GraphAgent

    result["versions"]["torch"] = torch.__version__
    if not torch.cuda.is_available():
        result["skipped"] = f"{TORCH}: this build cannot use the GPU"
        return [(TORCH, (EagerAgent, False, "cpu"))] if rehearse else []
    torch.backends.cudnn.benchmark = True
    kinds = (TORCH, EagerAgent), (TORCH_GRAPHS, GraphAgent)
    return [(name, (kind, channels_last, f"cuda:{gpu.gpu}")) for name, kind in kinds for channels_last in (False, True)]


@contextlib.contextmanager
def _loop(recipe: Any, gpu: Device, peer: Any) -> Iterator[Any]:
    # PyTorch's twin copies its weights from a network on the host.
    with built(recipe, Device() if peer else gpu) as loop:
        if peer:
            ours, (kind, channels_last, device) = loop.learner, peer
            channels_last &= recipe.spec().game is not None
            twin = loop.learner = kind(ours.model, ours.optimizer, ours.objective, channels_last, device)
            twin.model, twin.sample, twin.sweep = ours.model, ours.sample, ours.sweep
            if hasattr(loop, "actor"):
                loop.actor.policy._predict = lambda observations, *_: twin.values(observations)
        yield loop


def _works(loop: Any, recipe: Any, whole_loop: bool) -> dict[str, tuple[Callable[[], object], int]]:
    """For each measure, a call and the number of updates or steps that it makes. Each has run, and is compiled."""
    learner, endless, cycle = loop.learner, Limit(math.inf, math.inf, True), recipe.settings.get("sweep_every", 16)
    if hasattr(loop, "buffer"):
        buffer = loop.buffer
        while loop.steps < recipe.settings.get("warmup", recipe.replay.capacity) - 1 or not len(buffer):
            loop.advance(endless)
        works = {"update_ms": (lambda: learner.update(learner.sample(buffer, recipe.replay.batch_size, 1.0)), 1)}
    else:
        batch = random_batch(learner.model, recipe.workers.update_every)
        works = {"update_ms": (lambda: learner.update(batch), 1)}
    if whole_loop:
        works["steps_per_second"] = (lambda: [loop.advance(endless) for _ in range(cycle)], cycle)
    for call, _ in [*works.values()] * 2:
        call()
    for recorded in getattr(learner, "updates", {}).values():
        if recorded.graph:
            works["graph_ms"] = (getattr(recorded.graph, "replay", None) or recorded.graph.launch, 1)
    return works


def _in_turns(works: dict[tuple[str, Any], dict[str, Any]], seconds: float) -> dict[str, dict[str, float]]:
    """For each measure and contender, the median seconds for one update or step."""
    medians: dict[str, dict[str, float]] = {}
    for measure in MEASURES:
        chosen = {key: each[measure] for key, each in works.items() if measure in each}
        calls = {key: kernels_switched(False)(call) if key[0] == STOCK else call for key, (call, _) in chosen.items()}
        with kernels_switched(True):
            times = seconds_in_turns(calls, seconds, _ROUNDS if seconds else 1, _when_the_device_is_done)
        for key, each in times.items():
            best = medians.setdefault(measure, {})
            best[key[0]] = min(best.get(key[0], math.inf), each / chosen[key][1])
    return medians


def _when_the_device_is_done() -> float:
    """The host may run ahead of the device, as it does in training, but the clock stops only when both are done."""
    cuda.Device().synchronize()
    return time.perf_counter()


def table(result: dict[str, Any]) -> str:
    """Markdown."""
    parts = []
    for measure, title in MEASURES.items():
        names = list(dict.fromkeys(name for figures in result[measure].values() for name in figures))
        rows = [["recipe", *names]]
        for recipe, figures in result[measure].items():
            rows.append([recipe, *(rounded(figures[name]) if name in figures else "-" for name in names)])
        parts += [f"{title}:", markdown(rows)]
    return "\n\n".join(
        [*parts, *result["failures"], *([f"Skipped {result['skipped']}"] if "skipped" in result else [])]
    )
