"""An old program, unedited, in a process of its own, with the kernels switched on and off in turns.

A turn starts and ends at the first update after a step, so it holds whole cycles of playing and learning.
"""

import importlib
import json
import os
import runpy
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import chainer

from chainerdqn import compat, ops
from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import as_path


def command_of(line: str) -> list[str]:
    """The script's absolute path, and its arguments."""
    try:
        path, *arguments = [line] if os.path.isfile(as_path(line)) else shlex.split(line)  # noqa: PTH113
    except ValueError:
        raise InputError(f"cannot read {line!r} as a script and its arguments; quote them as in a shell") from None
    if not os.path.isfile(path := str(as_path(path))):  # noqa: PTH113
        raise InputError(f"there is no script {path}; give its path, and any arguments, in one pair of quotes")
    return [str(Path(path).resolve()), *arguments]


def rates(command: list[str], rounds: int, seconds: float) -> tuple[list[float], list[float]]:
    """Steps per CPU second in each turn, with the kernels and without. The script runs in a temporary folder."""
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "rates.json")
        child = subprocess.run(
            [sys.executable, "-m", __name__, str(result), str(rounds), str(seconds), *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
        if not result.exists():
            last_line = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            cause = last_line if child.returncode else "it must train for longer"
            raise RunError(f"{command[0]} ended before it was timed: {cause or f'exit status {child.returncode}'}")
        turns = json.loads(result.read_text())
    return turns[0::2], turns[1::2]


class Turns:
    def __init__(self, result: Path, rounds: int, seconds: float) -> None:
        self._result, self._rounds, self._seconds = result, rounds, seconds
        self._steps = self._steps_at_update = self._steps_at_start = 0
        self._start: float | None = None
        self._rates: list[float] = []

    def watch(self, gym: Any) -> None:
        make, update = gym.make, chainer.GradientMethod.update

        def watched_make(*arguments: Any, **options: Any) -> Any:
            env = make(*arguments, **options)
            # Programs take wrappers off.
            step = env.unwrapped.step

            def counted_step(action: Any) -> Any:
                self._steps += 1
                return step(action)

            env.unwrapped.step = counted_step
            return env

        def watched_update(*arguments: Any, **options: Any) -> None:
            if not self._steps:
                raise SystemExit("it learns without a step in an environment from gym.make")
            if self._steps > self._steps_at_update:
                self._steps_at_update = self._steps
                self._begin_cycle()
            update(*arguments, **options)

        gym.make, chainer.GradientMethod.update = watched_make, watched_update

    def _begin_cycle(self) -> None:
        now = time.process_time()
        if self._start is not None:
            if now - self._start < self._seconds:
                return
            self._rates.append((self._steps - self._steps_at_start) / (now - self._start))
            ops.set_kernels(not ops.kernels_enabled())
        if len(self._rates) == 2 * self._rounds:
            self._result.write_text(json.dumps(self._rates))
            raise SystemExit
        self._start, self._steps_at_start = now, self._steps


def _main(result: str, rounds: str, seconds: str, *command: str) -> None:
    compat.enable()
    ops.set_threads(1)
    ops.set_kernels(True)
    Turns(Path(result), int(rounds), float(seconds)).watch(importlib.import_module("gym"))
    sys.argv, sys.path[0] = list(command), str(Path(command[0]).parent)
    runpy.run_path(command[0], run_name="__main__")


if __name__ == "__main__":
    _main(*sys.argv[1:])
