"""What the benchmarks share: the machine's description, and the ways to time a call."""

import os
import platform
import re
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import psutil

from chainerdqn._support.messages import tell

Name = TypeVar("Name")


def hardware() -> dict[str, Any]:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "cpu": model[1] if model else platform.processor() or platform.machine(),
        "cores": os.cpu_count(),
        "memory_gb": round(psutil.virtual_memory().total / 1e9, 1),
        "system": f"{platform.system()} {platform.machine()}",
    }


def calls_per_second(call: Callable[[], object], seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while not calls or time.perf_counter() - start < seconds:
        call()
        calls += 1
    return calls / (time.perf_counter() - start)


def seconds_in_turns(
    calls: Mapping[Name, Callable[[], object]], seconds: float, rounds: int, clock: Callable[[], float]
) -> dict[Name, float]:
    """The seconds that each call takes: its median over rounds, which take turns and last about `seconds` in all."""

    def timed(name: Name, repeats: int) -> float:
        call, start = calls[name], clock()
        for _ in range(repeats):
            call()
        return clock() - start

    repeats = dict.fromkeys(calls, 1)
    for name in calls:  # which also warms it up
        while seconds and timed(name, repeats[name]) < 0.7 * seconds / rounds:
            repeats[name] *= 2
    times = [{name: timed(name, repeats[name]) / repeats[name] for name in calls} for _ in range(rounds)]
    return {name: statistics.median(each[name] for each in times) for name in calls}


def progress(message: str) -> None:
    tell(message)
