"""A study: one run for each seed and each cell of a grid, each in a process and a folder of its own.

The runs' own files are all of its state, so any folder of runs can be resumed as a study.
"""

import contextlib
import dataclasses
import importlib.util
import io
import itertools
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError, RunError, install_command
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import printable, tell
from chainerdqn._support.schema import MOST_VALUES, convert, require_known
from chainerdqn._support.system import on_signals, shell_word
from chainerdqn.envs.maker import registration_of
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.studies import grid, objects
from chainerdqn.studies.comparison import compare, find_runs, runs_within
from chainerdqn.studies.workers import STOPPED, Job, LocalPool, Outcome, Pool
from chainerdqn.training import Callback, Interrupted, resume, train
from chainerdqn.training.callbacks import LiveRun, by_name
from chainerdqn.training.checkpoints import saved_step
from chainerdqn.training.folder import (
    CONFIG,
    Config,
    default_folder,
    read_config,
    require_unused,
    resume_command,
    writing_to,
)
from chainerdqn.training.metrics import METRICS, read_metrics

_CHANGES = ("steps", "episodes", "device", "threads")


def train_seeds(
    recipe: str | None = None,
    *,
    seeds: Iterable[int] | None = None,
    vary: grid.Vary | None = None,
    address: str | None = None,
    out: StrPath | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Path:
    """`train` once for each seed and each combination of the values in `vary`, as in `{"n_step": [1, 3]}`.

    `settings` are the arguments of `train`. Each run gets its own copy of your objects, and a model whose weights
    follow from its seed; `model` may also be a class, or a function that makes one. As many run at a time as the
    cores and the memory allow, here or on the Ray cluster at `address`.

    Returns the study's folder, which `compare` and `resume_seeds` take.
    """
    vary, callbacks = grid.by_name(vary), list(by_name(settings.pop("callbacks", None)).values())
    numbers = _seed_numbers(seeds, settings)
    cells, address = grid.cells(vary, {"recipe": recipe, **settings}), convert("address", address, str | None)
    folder = default_folder(recipe or "study") if out is None else as_path(out)
    if runs_within(folder):
        remedy = f"choose another --out, or go on with: {resume_command(folder)}"
        raise InputError(f"{folder} holds runs already", remedy)
    require_unused(folder)
    if address and all(_spreads_itself(_asked_of(cell)) for cell in cells):
        cells, address = [cell._replace(arguments=cell.arguments | {"address": address}) for cell in cells], None
    for cell in cells:
        objects.pack(objects.among(cell.arguments) | {"callbacks": callbacks})
        if address:
            _require_portable(_asked_of(cell))
    with _connection(address):
        # The study's folder appears only when every cell has been tried.
        with tempfile.TemporaryDirectory() as scratch:
            _lay_out(Path(scratch), cells, numbers, quiet)
            with writing_to(folder):
                for part in Path(scratch).iterdir():
                    shutil.copytree(part, folder / part.name, copy_function=shutil.copyfile)
        own = objects.among(settings)
        return resume_seeds(folder, vary=vary, address=address, quiet=quiet, callbacks=callbacks, **own)


def _seed_numbers(seeds: object, settings: Mapping[str, Any]) -> tuple[int, ...]:
    if seeds is None:
        stored = read_config(settings["config"]).settings if settings.get("config") else {}
        return (convert("seed", settings.get("seed", stored.get("seed", 0)), int),)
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
    return numbers


def _asked_of(cell: grid.Cell) -> Config:
    """What is known of a cell's runs before one is set up."""
    stored = read_config(cell.arguments["config"]) if cell.arguments.get("config") else Config()
    return Config(cell.arguments["recipe"] or stored.recipe, stored.settings | cell.arguments)


def _lay_out(study: Path, cells: Sequence[grid.Cell], seeds: Sequence[int], quiet: bool) -> None:
    """Setting a cell's first run up refuses what is wrong, and settles what is chosen, once for all its seeds."""
    if len(cells) > 1 and not quiet:
        tell(f"Trying each of {len(cells)} cells: " + ", ".join(cell.folder.as_posix() for cell in cells))
    configs: list[Config] = []
    told = set[str]()
    for cell in cells:
        first, notices = study / cell.folder / f"seed-{seeds[0]}", io.StringIO()
        try:
            with contextlib.redirect_stderr(notices):
                config = _set_up(first, cell.arguments | {"seed": seeds[0]})
        except InputError as error:
            if len(cells) == 1:
                raise
            raise InputError(f"with {' '.join(cell.folder.parts)}, {error.cause}", error.remedy) from error
        for line in notices.getvalue().splitlines():
            if line not in told:
                told.add(line)
                tell(line)
        if config in configs:
            twin = cells[configs.index(config)].folder
            remedy = "give each value once, and make each object of yours by a function or class with a name of its own"
            raise InputError(f"nothing would tell the runs of {twin} from those of {cell.folder}", remedy)
        configs.append(config)
        for seed in seeds[1:]:
            (run := first.with_name(f"seed-{seed}")).mkdir()
            dataclasses.replace(config, settings=config.settings | {"seed": seed}).write(run)
    if not (quiet or cells[0].arguments["recipe"] or "config" in cells[0].arguments):
        chosen = " and ".join(dict.fromkeys(str(config.recipe) for config in configs))
        tell(f"Chose the recipe {chosen}, with the settings in each run's {CONFIG}")
    if len(seeds) == 1 and not quiet:
        tell(f"warning: this study has the one seed {seeds[0]}; for several, list each, as in --seeds 1 2 3")


class _Ready(Exception):
    """The run could begin, and is saved at step 0."""


class _StopAtOnce(Callback):
    def on_start(self, run: LiveRun) -> None:
        raise _Ready


def _set_up(run: Path, arguments: dict[str, Any]) -> Config:
    own = objects.among(arguments)
    copies = objects.for_trial(own, arguments["seed"])
    with contextlib.suppress(_Ready):
        train(**arguments | copies, out=run, callbacks=_StopAtOnce(), quiet=True)
    objects.require_same_task_elsewhere(config := read_config(run), own.get("env"))
    return config


def resume_seeds(
    study: StrPath, *, vary: grid.Vary | None = None, address: str | None = None, quiet: bool = False, **changes: Any
) -> Path:
    """Finish every run in a folder, here or on the Ray cluster at `address`.

    `changes` are those of `resume`: steps, episodes, device and threads, and the objects of your own that the study
    began with. If it varied any of those, give `vary` again.
    """
    require_known(changes, [*_CHANGES, *objects.ARGUMENTS, "callbacks"])
    folder, address = as_path(study), convert("address", address, str | None)
    # Seed by seed, so that a study which is stopped early has run every cell.
    configs = {run: read_config(run) for run in sorted(find_runs(study), key=lambda run: (len(run.name), run.name))}
    varied, callbacks = grid.varied_objects(vary), list(by_name(changes.get("callbacks")).values())
    own = _objects_by_run(configs, objects.among(changes), varied)
    given = {name: changes[name] for name in _CHANGES if changes.get(name) is not None}
    configs = {run: config for run, config in configs.items() if not _is_finished(run, config, given)}
    jobs, pack = {}, _pack_once()
    for run, config in configs.items():
        registration = registration_of(str(config.settings.get("env")))
        jobs[run] = Job(given, pack(**own[run], callbacks=callbacks), pack(env=registration), sys.argv)
    names = [*objects.among(changes), *["callbacks"] * bool(callbacks), *["vary"] * bool(varied)]
    how = _how_to_resume(folder, given | ({"address": address} if address else {}), names)
    with _connection(address):
        pool = _cluster_pool(configs, own, given) if address else LocalPool(list(configs))
        failures = _finish(folder, jobs, pool, quiet)
    if failures:
        if len(failures) < len(own) and not quiet:
            with contextlib.suppress(InputError):  # one cell that diverges must not hide what the others found
                tell(str(compare(folder)))
        cause = f"{len(failures)} of {len(own)} runs failed, the first with {failures[0]}"
        raise RunError(cause, f"mend that, then go on with: {how}")
    if pool.is_stopping:
        raise Interrupted(f"The runs are saved. To continue: {how}")
    return folder


def _is_finished(run: Path, config: Config, changes: Mapping[str, Any]) -> bool:
    """Whether the run has its length and its final score. Resuming it would play those games again."""
    lengths, step = {name: config.settings.get(name) for name in LENGTHS}, saved_step(run)
    asked = {name: convert(name, changes.get(name), int | None) for name in LENGTHS}
    if (
        not step
        or not (run / METRICS).exists()
        or (any(each is not None for each in asked.values()) and asked != lengths)
    ):
        return False
    made, scored_at = {"steps": step, "episodes": 0}, None
    for record in read_metrics(run):
        made["episodes"] += record["kind"] == "episode"
        scored_at = record["step"] if record["kind"] == "final" else scored_at
    return scored_at == step and any(isinstance(end, int) and made[name] >= end for name, end in lengths.items())


def _objects_by_run(
    configs: Mapping[Path, Config], fixed: dict[str, Any], varied: Mapping[str, dict[str, Any]]
) -> dict[Path, dict[str, Any]]:
    """The user's objects for each run. A varied one goes to the runs in the folder that is named after it."""
    own = {run: dict(fixed) for run in configs}
    for run in configs:
        for part in run.absolute().parts:
            own[run] |= varied.get(part, {})
    for argument in fixed:
        began = sorted({str(config.own[argument]) for config in configs.values() if argument in config.own})
        if len(began) > 1:
            cause = f"these runs began with different objects as {argument}: {', '.join(began):.200}"
            raise InputError(cause, "give vary= as train_seeds had it, or resume each folder with its own")
    lacking = [sorted(config.own.keys() - own[run].keys()) for run, config in configs.items()]
    if all(lacking):
        cause = f"these runs need your own {' and '.join(lacking[0])}, since no code is stored"
        raise InputError(cause, "call chainerdqn.resume_seeds in Python, with the objects that train_seeds had")
    return own


def _pack_once() -> Callable[..., bytes]:
    """Runs that have the same objects share one pickle of them, which may be large."""
    known: dict[object, tuple[bytes, object]] = {}

    def pack(**own: Any) -> bytes:
        key = tuple((name, id(value)) for name, value in own.items())
        if key not in known:
            known[key] = objects.pack(own), own  # kept alive, so that no id comes again
        return known[key][0]

    return pack


def _how_to_resume(folder: Path, values: Mapping[str, Any], own: Sequence[str]) -> str:
    """Runs that have not begun know nothing of the changes, so the command repeats them."""
    if own:
        arguments = [f"{name}={value!r}" for name, value in values.items()] + [f"{name}=..." for name in own]
        return f"chainerdqn.resume_seeds({str(folder)!r}, {', '.join(arguments)})"
    flags = [f"--{name} {shell_word(str(value)) or value}" for name, value in values.items()]
    return " ".join([resume_command(folder), *flags])


def _finish(folder: Path, jobs: Mapping[Path, Job], pool: Pool, quiet: bool) -> list[str]:
    """Returns what went wrong, for each run that failed."""

    def finish(run: Path) -> str | None:
        try:
            outcome = pool.finish(run, jobs[run])
        except (InputError, RunError) as error:
            outcome = Outcome(1, [f"error: {error}"])
        if outcome is None or (pool.is_stopping and outcome.status in STOPPED):
            return None
        for line in [] if quiet else outcome.lines:
            tell(printable(f"{run.name if run == folder else run.relative_to(folder)}: {line}"))
        return f"{run}: {outcome.lines[-1]}" if outcome.status else None

    if jobs and not quiet:
        tell(f"runs to train in {printable(folder)}: {len(jobs)}, {pool.describe()}")
    with contextlib.closing(pool), on_signals(pool.stop), ThreadPoolExecutor(pool.width) as threads:
        endings = [threads.submit(finish, run) for run in jobs]
        try:
            for ending in endings:
                # On Windows, a notebook's interrupt is heard only between waits.
                while wait([ending], timeout=0.5).not_done:
                    pass
                ending.result()
        finally:
            threads.shutdown(cancel_futures=True)
        return [failure for ending in endings if (failure := ending.result())]


# On a cluster


def _connection(address: str | None) -> contextlib.AbstractContextManager[None]:
    if address is None:
        return contextlib.nullcontext()
    if importlib.util.find_spec("ray") is None:
        raise InputError("a study with an address needs Ray", f"run {install_command('ray')}")
    from chainerdqn.loops.apex.fleet import connection

    return connection(address, actors=0)


def _spreads_itself(config: Config) -> bool:
    """Whether the recipe has an address of its own. Its runs stay here, and send their actors there."""
    return config.recipe in RECIPES and "address" in RECIPES[config.recipe].rules()


def _require_portable(config: Config) -> None:
    if _spreads_itself(config):
        raise InputError(f"runs of {config.recipe} have their own address in {CONFIG}", "leave the address out")
    if config.settings.get("tensorboard_dir"):
        remedy = "leave it out: the events come back in each run's folder"
        raise InputError("tensorboard_dir would be a folder on another machine", remedy)


def _cluster_pool(configs: Mapping[Path, Config], own: Mapping[Path, dict[str, Any]], changes: dict[str, Any]) -> Pool:
    from chainerdqn.studies.cluster import ClusterPool

    for run, config in configs.items():
        _require_portable(config)
        if config.settings.get("init") and saved_step(run) is None:
            # The file of initial weights is on this machine alone, and a checkpoint takes them along.
            copies = objects.for_trial(own[run], config.settings["seed"])
            with contextlib.suppress(_Ready), contextlib.redirect_stderr(io.StringIO()):
                resume(run, **copies, callbacks=_StopAtOnce(), quiet=True)
    return ClusterPool(configs, changes)
