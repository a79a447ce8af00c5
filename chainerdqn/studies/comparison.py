"""`compare`: which settings did best, and whether the seeds suffice to tell."""

import itertools
import json
import math
import os
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import markdown
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.training.folder import CONFIG, Config, read_config
from chainerdqn.training.metrics import METRICS, read_metrics

# With fewer, a bootstrap interval is far narrower than it should be.
ENOUGH_SEEDS = 5
ALL = "all, normalised"
_TRAINING = "the mean of the last tenth of its training episodes, and of at most 100"


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed. `settings` holds those in which the groups differ."""

    environment: str
    settings: dict[str, Any]
    runs: list[str]
    scores: list[float]
    iqm: float
    low: float
    high: float

    @property
    def label(self) -> str:
        words = (
            f"{name}={value if isinstance(value, str) else json.dumps(value)}" for name, value in self.settings.items()
        )
        return " ".join(words) or "(alike)"


@dataclass(frozen=True)
class Comparison:
    """Within each environment, the best group comes first."""

    measure: str
    groups: list[Group]
    notes: list[str]

    def __str__(self) -> str:
        rows = [["environment", "settings", "runs", "IQM", f"{CONFIDENCE:.0%} interval"]]
        for each in self.groups:
            interval = f"{_figure(each.low)} to {_figure(each.high)}" if len(each.runs) > 1 else "-"
            rows.append([each.environment, each.label, str(len(each.runs)), _figure(each.iqm), interval])
        return "\n".join([markdown(rows), "", f"A run's score is {self.measure}.", *self.notes])


def _figure(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 1000 else f"{score:.4g}"


@dataclass(frozen=True)
class _Run:
    folder: Path
    environment: str
    seed: Any
    settings: dict[str, Any]
    has_own_objects: bool
    is_finished: bool
    training_score: float | None
    final_evaluation: float | None


def compare(runs: StrPath | Iterable[StrPath]) -> Comparison:
    """Group runs by their settings, and give each group's interquartile mean score with a bootstrap interval.

    A folder of runs stands for all of them.
    """
    found, notes = _distinct([_read(folder) for folder in find_runs(runs)])
    if not found:
        raise InputError("none of these runs has finished an episode", "train them for longer")
    if any(run.has_own_objects for run in found):
        notes.append("Your own objects are told apart only by name, so give different ones different names.")
    evaluated = all(run.final_evaluation is not None for run in found)
    cells: dict[tuple[str, str], dict[str, float]] = {}
    for run in found:
        score = run.final_evaluation if evaluated else run.training_score
        assert score is not None
        cells.setdefault((run.environment, json.dumps(run.settings, sort_keys=True)), {})[str(run.folder)] = score
    groups = []
    for environment in dict.fromkeys(run.environment for run in found):
        here = {settings: [scores] for (where, settings), scores in cells.items() if where == environment}
        groups += _ranked(environment, here)
    if overall := _ranked(ALL, _normalised(cells)):
        notes.append("In the normalised rows, 0 is each environment's worst run and 1 is its best.")
    groups += overall
    notes += _verdicts(groups, min(map(len, cells.values())))
    return Comparison("its last evaluation" if evaluated else _TRAINING, groups, notes)


def _read(folder: Path) -> _Run:
    config, episodes, evaluation, steps = read_config(folder), [], None, 0
    for record in read_metrics(folder) if (folder / METRICS).exists() else ():
        steps = max(steps, record["step"])
        if isinstance(score := record.get("score"), int | float) and math.isfinite(score):
            episodes += [score] if record["kind"] == "episode" else []
            evaluation = record if record["kind"] == "evaluation" else evaluation
    lengths = {name: length for name in LENGTHS if isinstance(length := config.settings.get(name), int)}
    made = {"steps": steps, "episodes": len(episodes)}
    return _Run(
        folder,
        environment_of(config),
        config.settings.get("seed"),
        {"recipe": config.recipe, **defining(config), **lengths, "eval_epsilon": config.settings.get("eval_epsilon")},
        bool(config.own),
        any(made[name] >= 0.9 * length for name, length in lengths.items()),
        statistics.fmean(episodes[-min(max(len(episodes) // 10, 1), 100) :]) if episodes else None,
        evaluation["score"] if evaluation and evaluation["step"] >= 0.9 * steps else None,
    )


def _distinct(runs: Sequence[_Run]) -> tuple[list[_Run], list[str]]:
    kept: list[_Run] = []
    notes = []
    for run in runs:
        experiment = run.environment, run.seed, run.settings
        twin = next((each for each in kept if (each.environment, each.seed, each.settings) == experiment), None)
        if run.training_score is None:
            notes.append(f"{run.folder} is left out, since it has finished no episode.")
        elif twin:
            notes.append(f"{run.folder} is left out, since it has the settings and the seed of {twin.folder}.")
        else:
            kept.append(run)
            notes += [] if run.is_finished else [f"{run.folder} has not reached its length."]
    return kept, notes


def _normalised(cells: dict[tuple[str, str], dict[str, float]]) -> dict[str, list[dict[str, float]]]:
    """The scores of those settings that ran in every one of several environments."""
    environments = dict.fromkeys(environment for environment, _ in cells)
    everywhere = [each for _, each in cells if all((where, each) in cells for where in environments)]
    strata: dict[str, list[dict[str, float]]] = {settings: [] for settings in everywhere if len(environments) > 1}
    for environment in environments if strata else ():
        scores = [score for settings in strata for score in cells[environment, settings].values()]
        low, spread = min(scores), max(scores) - min(scores) or 1
        for settings, each in strata.items():
            each.append({run: (score - low) / spread for run, score in cells[environment, settings].items()})
    return strata


def _ranked(environment: str, strata_by_settings: dict[str, list[dict[str, float]]]) -> list[Group]:
    all_settings, groups = [json.loads(text) for text in strata_by_settings], []
    for settings, strata in zip(all_settings, strata_by_settings.values(), strict=True):
        # Another recipe differs in most of its settings, and its name says that best.
        peers = [each for each in all_settings if each["recipe"] == settings["recipe"]]
        names = dict.fromkeys(name for peer in peers for name in peer)
        differing = {
            name: settings.get(name) for name in names if any(p.get(name) != settings.get(name) for p in peers)
        }
        scores = {run: score for stratum in strata for run, score in stratum.items()}
        figures = estimate([list(stratum.values()) for stratum in strata])
        groups.append(
            Group(environment, {"recipe": settings["recipe"], **differing}, [*scores], [*scores.values()], *figures)
        )
    return sorted(groups, key=lambda group: -group.iqm)


def _verdicts(groups: Sequence[Group], fewest_seeds: int) -> list[str]:
    if fewest_seeds < ENOUGH_SEEDS:
        return [
            f"The seeds are too few to tell: a group has {fewest_seeds}, and an interval needs {ENOUGH_SEEDS} or more."
        ]
    verdicts = []
    for environment, ranked in itertools.groupby(groups, lambda group: group.environment):
        best, *others = ranked
        if others and best.low > max(other.high for other in others):
            verdicts.append(f"{environment}: {best.label} is clearly ahead.")
        elif others:
            verdicts.append(f"{environment}: the best intervals overlap, so the seeds are too few to tell them apart.")
    return verdicts


CONFIDENCE = 0.95
_RESAMPLES = 10_000


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """Along the last axis: the mean without the lowest and the highest quarter, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def estimate(strata: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The mean of all runs, and the ends of its interval. Runs are drawn anew within each stratum, or environment."""
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(sorted(runs), (_RESAMPLES, len(runs))) for runs in strata])
    low, high = np.quantile(interquartile_mean(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(interquartile_mean(np.concatenate(strata))), float(low), float(high)


def find_runs(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """A folder of runs, or of studies, stands for all of them. A run that is named twice counts once."""
    found: dict[str, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = as_path(given)
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            raise InputError(f"{path} is a file", "give the folder of a run, or a folder of runs")
        for run in runs_within(path) or [path]:
            found.setdefault(os.path.realpath(run), run)
    return list(found.values())


def runs_within(folder: Path) -> list[Path]:
    """Nothing, if the folder is a run itself."""
    if not os.path.isdir(folder) or (folder / CONFIG).exists():  # noqa: PTH112
        return []
    runs = []
    for parent, children, files in os.walk(folder):
        if CONFIG in files:
            runs.append(Path(parent))
        # Other programs keep files of that name too, in hidden folders.
        children[:] = [] if CONFIG in files else [name for name in children if not name.startswith(".")]
    return sorted(runs, key=lambda run: (run.parent, len(run.name), run.name))


def group_runs(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """By a label: the recipe, the environment, and what tells the group from others that share those two."""
    configs = [read_config(folder) for folder in folders]
    experiments = [(_title(config), defining(config)) for config in configs]
    groups: dict[str, list[Path]] = {}
    seeds: set[tuple[str, str]] = set()
    for folder, config, (title, settings) in zip(folders, configs, experiments, strict=True):
        peers = [other for other_title, other in experiments if other_title == title]
        differing = [name for name, value in settings.items() if any(peer.get(name) != value for peer in peers)]
        label = " ".join([title, *(f"{name}={json.dumps(settings[name])}" for name in differing)])
        seed = str(config.settings.get("seed"))
        # Only names are stored of the user's own objects. A seed that comes twice shows that they were not alike.
        if (config.own or not config.settings.get("env")) and (label, seed) in seeds:
            label = f"{label} ({folder})"
        seeds.add((label, seed))
        groups.setdefault(label, []).append(folder)
    return groups


def _title(config: Config) -> str:
    return f"{config.recipe} on {environment_of(config)}"


def environment_of(config: Config) -> str:
    return str(config.settings.get("env") or config.own.get("env", "own environment"))


def defining(config: Config) -> dict[str, Any]:
    """The settings that make one experiment differ from another, apart from the environment."""
    rules = RECIPES[config.recipe].rules() if config.recipe in RECIPES else {}
    settings = {name: value for name, value in config.settings.items() if name in rules and not rules[name].incidental}
    return {name: value for name, value in (settings | config.own).items() if name != "env"}
