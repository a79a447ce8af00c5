"""A study: one run for each of several seeds, each in a process and a folder of its own.

The runs' own files are all of its state, so any folder of runs can be resumed as a study.
"""

import contextlib
import dataclasses
import itertools
import math
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import psutil

from chainerdqn._support.errors import InputError, RunError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import printable, tell
from chainerdqn._support.schema import MOST_VALUES, convert
from chainerdqn._support.system import free_memory, on_signals, usable_cores
from chainerdqn.models.files import read_model
from chainerdqn.studies.comparison import find_runs
from chainerdqn.training import Callback, Interrupted, train
from chainerdqn.training.callbacks import LiveRun
from chainerdqn.training.folder import CONFIG, default_folder, read_config, require_unused, resume_command, writing_to

_OWN = ("model", "loss", "explorer", "optimizer", "callbacks")


class _StopAtOnce(Callback):
    def on_start(self, run: LiveRun) -> None:
        run.stop()


def train_seeds(
    recipe: str | None = None, *, seeds: Iterable[int], out: StrPath | None = None, quiet: bool = False, **settings: Any
) -> Path:
    """`train` once for each seed, into `out`/seed-N, as many at a time as the cores and the memory allow.

    Returns the study's folder, which `compare` and `resume_seeds` take.
    """
    if isinstance(seeds, Iterable) and not isinstance(seeds, str):
        seeds = list(itertools.islice(seeds, MOST_VALUES + 1))  # it may be endless
    try:
        numbers = convert("seeds", seeds, tuple[int, ...])
    except InputError as error:
        raise InputError(error, "list each seed, as in --seeds 1 2 3") from None
    if not 0 < len(set(numbers)) == len(numbers):
        raise InputError(f"the seeds are {list(numbers)}", "give one or more, each once")
    if "seed" in settings:
        raise InputError("both seed and seeds are given", "leave one out")
    if settings.keys() & _OWN or not isinstance(settings.get("env", ""), str):
        raise InputError("objects of your own cannot go to other processes", "call train once for each seed")
    if len(numbers) == 1 and not quiet:
        tell(f"warning: this study has the one seed {numbers[0]}; for several, list each, as in --seeds 1 2 3")
    folder = default_folder(recipe or "study") if out is None else as_path(out)
    require_unused(folder)
    # Setting the first run up refuses what is wrong, and settles what is chosen, once for all.
    first = folder / f"seed-{numbers[0]}"
    train(recipe, out=first, seed=numbers[0], callbacks=_StopAtOnce(), quiet=True, **settings)
    config = read_config(first)
    if recipe is None and "config" not in settings and not quiet:
        tell(f"Chose the recipe {config.recipe}, with the settings in {first / CONFIG}")
    for seed in numbers[1:]:
        with writing_to(run := folder / f"seed-{seed}"):
            run.mkdir()
            dataclasses.replace(config, settings=config.settings | {"seed": seed}).write(run)
    return resume_seeds(folder, quiet=quiet)


def resume_seeds(study: StrPath, *, quiet: bool = False, **changes: Any) -> Path:
    """Finish every run in a folder. `changes` are those of `resume`: steps, episodes, device and threads."""
    folder, runs = as_path(study), find_runs(study)
    width = min(len(runs), *(_runs_that_fit(run) for run in runs))
    workers = _Workers([f"--{name}={value}" for name, value in changes.items()], max(usable_cores() // width, 1), quiet)
    if not quiet:
        tell(f"runs in {printable(folder)}: {len(runs)}, {width} at a time")
    with on_signals(workers.stop), ThreadPoolExecutor(width) as pool:
        failures = [failure for failure in pool.map(workers.finish, runs) if failure]
    if workers.is_stopping:
        raise Interrupted(f"The runs are saved. To continue: {resume_command(folder)}")
    if failures:
        cause = f"{len(failures)} of {len(runs)} runs failed, the first with {failures[0]}"
        raise RunError(cause, f"mend that, then go on with: {resume_command(folder)}")
    return folder


def _runs_that_fit(run: Path) -> int:
    """How many runs like this one the cores and the memory hold, each with a full replay and no compression."""
    settings, observation = read_config(run).settings, tuple[int, ...]()
    with contextlib.suppress(InputError):  # it has not started, or the network is the user's
        observation = read_model(run)[0].build().observation_shape or ()
    frame = math.prod(observation) * (4 if len(observation) == 1 else 1) // settings.get("stack", 1)
    memory = psutil.Process().memory_info().rss + settings.get("capacity", 0) * (frame + 64)
    cores = max(settings.get("actors", 1), settings.get("threads") or 1, settings.get("env_processes") or 1)
    return max(min(usable_cores() // cores, free_memory() // memory), 1)


class _Workers:
    """The processes of a study, each of which resumes one run on so many cores."""

    def __init__(self, flags: Sequence[str], cores: int, quiet: bool) -> None:
        self._flags, self._quiet, self.is_stopping = ["--quiet", f"--parent={os.getpid()}", *flags], quiet, False
        # A run imports what we would: the module of an environment, say, that lies beside the user's script.
        path = os.pathsep.join(map(os.path.abspath, sys.path))
        self._variables = os.environ | {"PYTHONPATH": path, "PYTHON_CPU_COUNT": str(cores)}
        self._processes: list[subprocess.Popen[bytes]] = []
        self._starting = threading.RLock()

    def finish(self, run: Path) -> str | None:
        """Train `run` to its end, and return what went wrong, if anything did."""
        command = [sys.executable, "-P", "-m", "chainerdqn", "resume", *self._flags, "--", str(run)]
        # Unlike a pipe, a file still takes the output of a run that saves itself after our death.
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with self._starting:
                if self.is_stopping:
                    return None
                # In a session of its own, a run hears of a Ctrl-C only once, from us.
                process = subprocess.Popen(
                    command, env=self._variables, stdout=output, stderr=output, start_new_session=True
                )
                self._processes.append(process)
            process.wait()
            output.seek(0)
            lines = output.read().splitlines() or [f"exit status {process.returncode}"]
        if not self._quiet:
            for line in [line for line in lines[:-1] if line.startswith("warning")] + lines[-1:]:
                tell(printable(f"{run.name}: {line}"))
        return f"{run}: {lines[-1]}" if process.returncode else None

    def stop(self) -> None:
        with self._starting:
            self.is_stopping = True
            for process in self._processes:
                process.terminate()
