"""Steps per CPU second of training, on one thread, with the contenders in turns."""

import contextlib
import math
import shlex
import statistics
import sys
import time
from collections.abc import Sequence
from typing import Any

from chainerdqn import ops
from chainerdqn._support.messages import markdown, rounded
from chainerdqn.bench.chains import script
from chainerdqn.bench.chains.networks import NatureChain, ResidualChain
from chainerdqn.bench.reporting import hardware
from chainerdqn.bench.update.cases import built
from chainerdqn.loops.base import Limit
from chainerdqn.ops.dispatch import kernels_switched
from chainerdqn.recipes.nature import Nature

ROUTED, STOCK, BUILT_IN = "on the kernels", "stock Chainer", "built-in network"
CHAINS = {"nature": NatureChain, "residual": ResidualChain}
ROUNDS = 3

# As late in a run, when most actions are the network's.
RECIPE = Nature(capacity=20_000, warmup=1_000, epsilon_start=0.1)
_ACTIONS, _STEPS_PER_UPDATE = 9, RECIPE.settings["update_every"]


def run(scripts: Sequence[str] = (), chains: Sequence[str] = tuple(CHAINS), seconds: float = 10.0) -> dict[str, Any]:
    """Each of `scripts` is a path and its arguments, quoted as in a shell. A figure is the median of its turns."""
    commands = [script.command_of(line) for line in scripts]
    rows = {}
    for name in chains:
        print(f"the {name} chain", file=sys.stderr, flush=True)
        rows[f"{name} chain"] = _chain_rates(name, seconds / ROUNDS)
    for path, *arguments in commands:
        print(path, file=sys.stderr, flush=True)
        routed, stock = script.rates([path, *arguments], ROUNDS, seconds / ROUNDS)
        rows[shlex.join([path.rpartition("/")[2], *arguments])] = {ROUTED: routed, STOCK: stock}
    return {
        "hardware": {**hardware(), "instruction_set": ops.instruction_set()},
        "steps_per_cpu_second": {
            work: {name: statistics.median(turns) for name, turns in rates.items()} for work, rates in rows.items()
        },
    }


def _chain_rates(name: str, seconds: float) -> dict[str, list[float]]:
    with contextlib.ExitStack() as stack:
        stack.callback(ops.set_threads, ops.get_threads())
        ops.set_threads(1)
        models = {ROUTED: CHAINS[name](_ACTIONS), STOCK: CHAINS[name](_ACTIONS)}
        if name == "nature":
            models[BUILT_IN] = None
        loops = {contender: stack.enter_context(built(RECIPE, model=model)) for contender, model in models.items()}
        rates: dict[str, list[float]] = {contender: [] for contender in loops}
        for turn in range(1 + ROUNDS):
            for contender, loop in loops.items():
                with kernels_switched(contender != STOCK):
                    if turn:
                        rates[contender].append(_take_turn(loop, seconds))
                    else:
                        _advance(loop, RECIPE.settings["warmup"] + _STEPS_PER_UPDATE)
    return rates


def _take_turn(loop: Any, seconds: float) -> float:
    start, steps = time.process_time(), 0
    while not steps or time.process_time() - start < seconds:
        _advance(loop, _STEPS_PER_UPDATE)
        steps += _STEPS_PER_UPDATE
    return steps / (time.process_time() - start)


def _advance(loop: Any, steps: int) -> None:
    for _ in range(steps):
        loop.advance(Limit(math.inf, math.inf))


def table(result: dict[str, Any]) -> str:
    rows = [["steps per CPU second", ROUTED, STOCK, BUILT_IN, "kernels / stock", "kernels / built-in"]]
    for work, rates in result["steps_per_cpu_second"].items():
        ours, stock, built_in = rates[ROUTED], rates[STOCK], rates.get(BUILT_IN)
        own, share = (rounded(built_in), f"{ours / built_in:.2f}") if built_in else ("-", "-")
        rows.append([work, rounded(ours), rounded(stock), own, f"{ours / stock:.1f}x", share])
    return "{cpu}, {instruction_set}; one thread\n\n".format_map(result["hardware"]) + markdown(rows)
