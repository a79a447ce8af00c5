"""`compare` and `plot`: which settings did best, and whether the seeds suffice to tell, in figures and pictures."""

import collections
import itertools
import json
import math
import os
import statistics
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import format_score, markdown, printable
from chainerdqn._support.schema import LARGEST, Rule, convert
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.training import curves
from chainerdqn.training.checkpoints import saved_step
from chainerdqn.training.folder import CONFIG, Config, read_config
from chainerdqn.training.metrics import METRICS, read_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With fewer, a bootstrap interval is far narrower than it should be.
ENOUGH_SEEDS = 5
ALL = "all, normalised"
CONFIDENCE = 0.95
_RESAMPLES = 10_000
_FORMATS = (".png", ".svg", ".pdf")
_TRAINING = "the mean of the last tenth of its training episodes, and of at most 100"

Settings = dict[str, Any]
# Scores by their run's folder.
Scores = dict[str, float]


@dataclass(frozen=True)
class Group:
    """Runs that differ only in their seed. `settings` holds those in which the groups differ."""

    environment: str
    settings: Settings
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
    """What `compare` found. Within each environment, the best group comes first."""

    measure: str
    groups: list[Group]
    notes: list[str]

    def __str__(self) -> str:
        rows = [["environment", "settings", "runs", "IQM", f"{CONFIDENCE:.0%} interval"]]
        for each in self.groups:
            interval = f"{format_score(each.low)} to {format_score(each.high)}" if len(each.runs) > 1 else "-"
            rows.append([each.environment, each.label, str(len(each.runs)), format_score(each.iqm), interval])
        return "\n".join([markdown(rows), "", f"A run's score is {self.measure}.", *map(printable, self.notes)])


@dataclass(frozen=True)
class _Run:
    folder: Path
    environment: str
    seed: str
    # As JSON with sorted keys, so that equal settings are one key of a dict.
    settings: str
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
    by_environment: dict[str, dict[str, Scores]] = {}
    for run in found:
        score = run.final_evaluation if evaluated else run.training_score
        assert score is not None
        by_environment.setdefault(run.environment, {}).setdefault(run.settings, {})[str(run.folder)] = score
    groups = []
    for environment, by_settings in by_environment.items():
        groups += _ranked(environment, {settings: [scores] for settings, scores in by_settings.items()})
    if overall := _ranked(ALL, _normalised(list(by_environment.values()))):
        notes.append("In the normalised rows, 0 is each environment's worst run and 1 is its best.")
    fewest_seeds = min(len(group.runs) for group in groups)
    notes += _verdicts(groups + overall, fewest_seeds, {str(run.folder) for run in found if not run.is_finished})
    return Comparison("its last evaluation" if evaluated else _TRAINING, groups + overall, notes)


def _read(folder: Path) -> _Run:
    config, scores, evaluation, saved = read_config(folder), [], None, saved_step(folder)
    made = {"steps": saved or 0, "episodes": 0}
    for record in read_metrics(folder) if (folder / METRICS).exists() else ():
        made["steps"] = max(made["steps"], record["step"])
        made["episodes"] += record["kind"] == "episode"
        if isinstance(score := record.get("score"), int | float) and math.isfinite(score):
            scores += [score] if record["kind"] == "episode" else []
            evaluation = record if record["kind"] == "evaluation" else evaluation
    lengths = {name: length for name in LENGTHS if isinstance(length := config.settings.get(name), int)}
    # Only a checkpoint tells the very last step. The last record may come somewhat before it.
    share = 0.9 if saved is None else 1
    settings = {"recipe": config.recipe, **defining_settings(config), **lengths}
    return _Run(
        folder,
        environment_of(config),
        str(config.settings.get("seed")),
        json.dumps(settings | {"eval_epsilon": config.settings.get("eval_epsilon")}, sort_keys=True),
        bool(config.own),
        any(made[name] >= share * length for name, length in lengths.items()),
        statistics.fmean(scores[-min(max(len(scores) // 10, 1), 100) :]) if scores else None,
        evaluation["score"] if evaluation and evaluation["step"] >= 0.9 * made["steps"] else None,
    )


def _distinct(runs: Sequence[_Run]) -> tuple[list[_Run], list[str]]:
    """The runs that count, and notes on those that do not or are unfinished. Of two repeats, a finished one counts."""
    kept: dict[tuple[str, str, str], _Run] = {}
    notes = []
    for run in sorted(runs, key=lambda run: not run.is_finished):
        if run.training_score is None:
            notes.append(f"{run.folder} is left out, since it has finished no episode.")
        elif (twin := kept.setdefault((run.environment, run.seed, run.settings), run)) is not run:
            notes.append(f"{run.folder} is left out, since it has the settings and the seed of {twin.folder}.")
        elif not run.is_finished:
            notes.append(f"{run.folder} has not reached its length.")
    return list(kept.values()), notes


def _normalised(environments: list[dict[str, Scores]]) -> dict[str, list[Scores]]:
    """For settings that ran in every one of several environments, their scores in each, scaled from 0 to 1."""
    counts = collections.Counter(itertools.chain(*environments))
    strata: dict[str, list[Scores]] = {each: [] for each, count in counts.items() if count == len(environments) > 1}
    for by_settings in environments if strata else ():
        scores = [score for settings in strata for score in by_settings[settings].values()]
        low, spread = min(scores), max(scores) - min(scores) or 1
        for settings, each in strata.items():
            each.append({run: (score - low) / spread for run, score in by_settings[settings].items()})
    return strata


def _ranked(environment: str, strata_by_settings: dict[str, list[Scores]]) -> list[Group]:
    all_settings, groups = [json.loads(text) for text in strata_by_settings], []
    # Another recipe differs in most of its settings, and its name says that best.
    differing = _differing((settings["recipe"], settings) for settings in all_settings)
    for settings, strata in zip(all_settings, strata_by_settings.values(), strict=True):
        shown = {name: settings.get(name) for name in ("recipe", *differing[settings["recipe"]])}
        scores = {run: score for stratum in strata for run, score in stratum.items()}
        figures = estimate([list(stratum.values()) for stratum in strata])
        groups.append(Group(environment, shown, [*scores], [*scores.values()], *figures))
    return sorted(groups, key=lambda group: -group.iqm)


def _differing(members: Iterable[tuple[str, Settings]]) -> Mapping[str, list[str]]:
    """For each family, the names of the settings that are not the same in all of its members."""
    families = collections.defaultdict(list)
    for family, settings in members:
        families[family].append(settings)
    differing = {}
    for family, peers in families.items():
        names = dict.fromkeys(itertools.chain(*peers))
        differing[family] = [name for name in names if any(peer.get(name) != peers[0].get(name) for peer in peers)]
    return differing


def _verdicts(groups: Sequence[Group], fewest_seeds: int, unfinished: set[str]) -> list[str]:
    if fewest_seeds < ENOUGH_SEEDS:
        return [
            f"The seeds are too few to tell: a group has {fewest_seeds}, and an interval needs {ENOUGH_SEEDS} or more."
        ]
    verdicts = []
    for environment, ranked in itertools.groupby(groups, lambda group: group.environment):
        best, *others = ranked
        if others and any(run in unfinished for group in (best, *others) for run in group.runs):
            verdicts.append(f"{environment}: there is no verdict until every run has reached its length.")
        elif others and best.low > max(other.high for other in others):
            verdicts.append(f"{environment}: {best.label} is clearly ahead.")
        elif others:
            verdicts.append(f"{environment}: the best intervals overlap, so the seeds are too few to tell them apart.")
    return verdicts


def interquartile_mean(scores: np.ndarray) -> np.ndarray:
    """The mean along the last axis, without the lowest and the highest quarter, each rounded down."""
    cut = scores.shape[-1] // 4
    return np.sort(scores)[..., cut : scores.shape[-1] - cut].mean(axis=-1)


def estimate(strata: Sequence[Sequence[float]]) -> tuple[float, float, float]:
    """The interquartile mean of all runs, and the ends of its bootstrap interval (Agarwal et al. 2021).

    Runs are drawn anew within each stratum, which is an environment.
    """
    rng = np.random.default_rng(0)
    resampled = np.hstack([rng.choice(sorted(runs), (_RESAMPLES, len(runs))) for runs in strata])
    low, high = np.quantile(interquartile_mean(resampled), [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(interquartile_mean(np.concatenate(strata))), float(low), float(high)


def find_runs(paths: StrPath | Iterable[StrPath]) -> list[Path]:
    """The runs that `paths` name, each once. A folder of runs, or of studies, stands for all of them."""
    found: dict[str, Path] = {}
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = as_path(given)
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
            raise InputError(f"{path} is a file", "give the folder of a run, or a folder of runs")
        for run in runs_within(path) or [path]:
            found.setdefault(os.path.realpath(run), run)
    return list(found.values())


def runs_within(folder: Path) -> list[Path]:
    """The runs at any depth below `folder`; none if it is a run itself."""
    if not os.path.isdir(folder) or (folder / CONFIG).exists():  # noqa: PTH112
        return []
    runs = []
    for parent, children, files in os.walk(folder):
        if CONFIG in files:
            runs.append(as_path(parent))
        # Other programs keep files of that name too, in hidden folders.
        children[:] = [] if CONFIG in files else [name for name in children if not name.startswith(".")]
    return sorted(runs, key=lambda run: (run.parent, len(run.name), run.name))


def group_runs(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """Repeats of one experiment, under a label: the recipe, the environment, and what sets the group apart."""
    configs = [read_config(folder) for folder in folders]
    experiments = [(f"{config.recipe} on {environment_of(config)}", defining_settings(config)) for config in configs]
    differing = _differing(experiments)
    groups: dict[str, list[Path]] = {}
    seeds: set[tuple[str, str]] = set()
    for folder, config, (title, settings) in zip(folders, configs, experiments, strict=True):
        label = " ".join(
            [title, *(f"{name}={json.dumps(settings[name])}" for name in differing[title] if name in settings)]
        )
        seed = str(config.settings.get("seed"))
        # Only names are stored of the user's own objects. A seed that comes twice shows that they were not alike.
        if (config.own or not config.settings.get("env")) and (label, seed) in seeds:
            label = f"{label} ({folder})"
        seeds.add((label, seed))
        groups.setdefault(label, []).append(folder)
    return groups


def environment_of(config: Config) -> str:
    return str(config.settings.get("env") or config.own.get("env", "own environment"))


def defining_settings(config: Config) -> Settings:
    """The settings that make one experiment differ from another, apart from the environment."""
    rules = RECIPES[config.recipe].rules() if config.recipe in RECIPES else {}
    settings = {name: value for name, value in config.settings.items() if name in rules and not rules[name].incidental}
    return {name: value for name, value in (settings | config.own).items() if name != "env"}


# Pictures


def plot(runs: Sequence[StrPath], out: StrPath, axis: curves.Axis = "steps", marks: Sequence[str] = ()) -> None:
    """Draw learning curves. Runs that differ only in their seed share a line. Each of `marks` is NAME=SCORE."""
    path = _picture_path(out)
    figure = curves.draw(group_runs(find_runs(runs)), axis)
    for mark in marks:
        _draw_mark(figure.axes[0], mark)
    curves.save(figure, path)


def plot_comparison(comparison: Comparison, out: StrPath) -> None:
    """A panel for each environment, with each group's interval, its mean and its runs."""
    from matplotlib.figure import Figure

    panels = [list(groups) for _, groups in itertools.groupby(comparison.groups, lambda group: group.environment)]
    heights = [len(groups) + 1 for groups in panels]
    figure = Figure((8, 0.5 + min(0.55 * sum(heights), 100)), layout="constrained")
    for (axes,), groups in zip(figure.subplots(len(panels), squeeze=False, height_ratios=heights), panels, strict=True):
        axes.use_sticky_edges = False  # or the lowest run lies on the frame
        for row, group in enumerate(groups):
            axes.barh(row, group.high - group.low, 0.6, group.low, color="C0", alpha=0.35)
            axes.vlines(group.iqm, row - 0.3, row + 0.3, color="C0", linewidth=2.5)
            axes.plot(group.scores, [row] * len(group.scores), ".", color="dimgrey")
        axes.set_yticks(
            range(len(groups)), [textwrap.fill(printable(group.label), 36) for group in groups], parse_math=False
        )
        axes.set_title(printable(groups[0].environment), parse_math=False)
        axes.invert_yaxis()
        axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel(f"score: each run, the interquartile mean, and its {CONFIDENCE:.0%} interval")
    curves.save(figure, _picture_path(out))


def _picture_path(out: StrPath) -> Path:
    if Path(out).suffix.lower() not in _FORMATS:
        raise InputError(f"cannot write a picture named {out}", f"end the name in {', '.join(_FORMATS)}")
    return as_path(out)


def _draw_mark(axes: "Axes", mark: str) -> None:
    name, _, text = mark.rpartition("=")
    score = convert("the score after --mark NAME=", text, float, Rule(low=-LARGEST))
    axes.axhline(score, color="grey", linestyle="--", linewidth=0.8)
    axes.annotate(
        printable(name),
        (0.99, score),
        (0, 2),
        ("axes fraction", "data"),
        "offset points",
        ha="right",
        color="dimgrey",
        fontsize=8,
        parse_math=False,
    )
