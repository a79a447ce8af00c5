"""`compare`: which settings did best, and whether the games and the seeds suffice to tell."""

import collections
import itertools
import json
import math
import os
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import format_score, markdown, printable, rounded
from chainerdqn.evaluation.estimates import CONFIDENCE, student
from chainerdqn.loops.base import Record
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.studies.spread import Score, Spread
from chainerdqn.training.checkpoints import saved_step
from chainerdqn.training.folder import CONFIG, Config, read_config
from chainerdqn.training.metrics import METRICS, read_metrics

# Fewer may well all miss a kind of run, such as one that never learns.
ENOUGH_SEEDS = 5
ALL = "all, normalised"
_LOG = "the log "
_TRAINING = "the mean of the last tenth of its training episodes, and of at most 100"

Settings = dict[str, Any]
# Scores by their run's folder.
Scores = dict[str, Score]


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
    # The standard deviation of a run's score that its games' luck causes, and that which the seeds add to it.
    game_noise: float | None
    seed_noise: float | None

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
        rows = [["environment", "settings", "runs", "IQM", f"{CONFIDENCE:.0%} interval", "game noise", "seed noise"]]
        for each in self.groups:
            interval = f"{format_score(each.low)} to {format_score(each.high)}" if len(each.runs) > 1 else "-"
            noises = ["-" if noise is None else rounded(noise) for noise in (each.game_noise, each.seed_noise)]
            rows.append([each.environment, each.label, str(len(each.runs)), format_score(each.iqm), interval, *noises])
        return "\n".join([markdown(rows), "", f"A run's score is {self.measure}.", *map(printable, self.notes)])


Ranked = tuple[Group, Spread]


@dataclass(frozen=True)
class _Run:
    folder: Path
    environment: str
    seed: str
    # As JSON with sorted keys, so that equal settings are one key of a dict.
    settings: str
    has_own_objects: bool
    is_finished: bool
    training_score: Score | None
    final_evaluation: Score | None


def compare(runs: StrPath | Iterable[StrPath]) -> Comparison:
    """Group runs by their settings, and give each group's interquartile mean final score with its interval.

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
        if score := run.final_evaluation if evaluated else run.training_score:
            by_environment.setdefault(run.environment, {}).setdefault(run.settings, {})[str(run.folder)] = score
        else:
            notes.append(f"{run.folder} is left out, since it has finished no episode.")
    rankings = [
        _ranked(environment, {settings: [scores] for settings, scores in by_settings.items()})
        for environment, by_settings in by_environment.items()
    ]
    fewest_seeds = min(len(group.runs) for ranking in rankings for group, _ in ranking)
    if overall := _ranked(ALL, _normalised(list(by_environment.values()))):
        notes.append("In the normalised rows, 0 is each environment's worst run and 1 is its best.")
        rankings.append(overall)
    notes += _verdicts(rankings, fewest_seeds, {str(run.folder) for run in found if not run.is_finished})
    groups = [group for ranking in rankings for group, _ in ranking]
    measure = "its final evaluation" if evaluated else _TRAINING
    if any(run.environment.startswith(_LOG) for run in found):
        notes.append("A run with only a log has no score. Its figure is its agreement with the held-out actions.")
    return Comparison(measure, groups, notes)


def _read(folder: Path) -> _Run:
    config, scores, evaluation, saved = read_config(folder), [], None, saved_step(folder)
    made = {"steps": saved or 0, "episodes": 0}
    for record in read_metrics(folder) if (folder / METRICS).exists() else ():
        made["steps"] = max(made["steps"], record["step"])
        made["episodes"] += record["kind"] == "episode"
        if isinstance(agreement := record.get("agreement"), float) and environment_of(config).startswith(_LOG):
            evaluation = {"step": record["step"], "score": agreement}
        if isinstance(score := record.get("score"), int | float) and math.isfinite(score):
            scores += [score] if record["kind"] == "episode" else []
            # Runs of earlier releases have no final record, nor has one that is under way.
            evaluation = record if record["kind"] in ("evaluation", "final") else evaluation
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
        _mean_of(scores[-min(max(len(scores) // 10, 1), 100) :]) if scores else None,
        _score_in(evaluation) if evaluation and evaluation["step"] >= 0.9 * made["steps"] else None,
    )


def _mean_of(scores: list[float]) -> Score:
    error = statistics.stdev(scores) / math.sqrt(len(scores)) if len(scores) > 1 else math.nan
    return Score(statistics.fmean(scores), error, len(scores))


def _score_in(evaluation: Record) -> Score:
    error, low, high, games = figures = [evaluation.get(key, math.nan) for key in ("error", "low", "high", "games")]
    if not all(isinstance(each, int | float) and abs(each) < 1e150 for each in figures) or games < 2:
        return Score(evaluation["score"])
    # Games that happen to agree have no error, but their interval may still have a width.
    return Score(evaluation["score"], abs(error or (high - low) / 2 / student(games - 1)), int(games))


def _distinct(runs: Sequence[_Run]) -> tuple[list[_Run], list[str]]:
    """The runs that count, and notes on those that do not or are unfinished. Of two repeats, a finished one counts."""
    kept: dict[tuple[str, str, str], _Run] = {}
    notes = []
    for run in sorted(runs, key=lambda run: not run.is_finished):
        if not (run.training_score or run.final_evaluation):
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
        scores = [score.mean for settings in strata for score in by_settings[settings].values()]
        low, spread = min(scores), max(scores) - min(scores) or 1
        for settings, each in strata.items():
            runs = by_settings[settings].items()
            each.append(
                {run: Score((mean - low) / spread, error / spread, games) for run, (mean, error, games) in runs}
            )
    return strata


def _ranked(environment: str, strata_by_settings: dict[str, list[Scores]]) -> list[Ranked]:
    all_settings, groups = [json.loads(text) for text in strata_by_settings], []
    # Another recipe differs in most of its settings, and its name says that best.
    differing = _differing((settings["recipe"], settings) for settings in all_settings)
    for settings, strata in zip(all_settings, strata_by_settings.values(), strict=True):
        shown = {name: settings.get(name) for name in ("recipe", *differing[settings["recipe"]])}
        scores = {run: score for stratum in strata for run, score in stratum.items()}
        spread, means = Spread([list(stratum.values()) for stratum in strata]), [each.mean for each in scores.values()]
        figures = spread.iqm, *spread.interval(), spread.game_noise, spread.seed_noise
        groups.append((Group(environment, shown, [*scores], means, *figures), spread))
    return sorted(groups, key=lambda ranked: -ranked[0].iqm)


def _differing(members: Iterable[tuple[str, Settings]]) -> Mapping[str, list[str]]:
    """For each family, the settings in which its members differ, other than schedules that follow their lengths."""
    families = collections.defaultdict(list)
    for family, settings in members:
        families[family].append(settings)
    differing = {}
    for family, peers in families.items():
        first, names = peers[0], dict.fromkeys(itertools.chain(*peers))
        kind = RECIPES.get(first["recipe"])
        pairs = [(peer, first | kind.stretched(first, peer.get("steps")) if kind else first) for peer in peers]
        differing[family] = [name for name in names if any(peer.get(name) != like.get(name) for peer, like in pairs)]
    return differing


def _verdicts(rankings: Sequence[list[Ranked]], fewest_seeds: int, unfinished: set[str]) -> list[str]:
    verdicts = []
    for ranking in rankings:
        (best, ours), *others = ranking
        if not others:
            continue
        rivals = [theirs for _, theirs in others if not ours.is_ahead_of(theirs)]
        if any(run in unfinished for group, _ in ranking for run in group.runs):
            verdict = "there is no verdict until every run has reached its length."
        elif not rivals and fewest_seeds >= ENOUGH_SEEDS:
            verdict = f"{best.label} is clearly ahead."
        else:
            verdict = _why_unclear(best, ours, rivals or [others[0][1]])
        verdicts += [f"{best.environment}: {verdict}"] if verdict else []
    if fewest_seeds < ENOUGH_SEEDS:
        needed = f"a verdict needs {ENOUGH_SEEDS} or more"
        verdicts.append(f"The seeds are too few to tell: a group has {fewest_seeds}, and {needed}.")
    return verdicts


def _why_unclear(best: Group, ours: Spread, rivals: list[Spread]) -> str:
    if all(theirs.iqm == ours.iqm and theirs.error == ours.error == 0 for theirs in rivals):
        return "the best groups score the same."
    lead_is_real = [ours.outplays(theirs) for theirs in rivals]
    if all(lead_is_real):
        return f"the models of {best.label} play best, beyond their games' luck, but other seeds may not."
    if None in lead_is_real:  # the runs do not tell their games' noise
        return "the lead is within the noise, so the seeds are too few to tell the best apart."
    return "the lead is within the games' luck, so the games are too few to tell the best apart. Add seeds or games."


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
    experiments = []
    for config in configs:
        # Where no schedule follows the length, a short run is the beginning of a long one.
        adapts = config.recipe in RECIPES and RECIPES[config.recipe].adapts
        length = {"steps": config.settings.get("steps")} if adapts else {}
        settings = {"recipe": config.recipe, **length, **defining_settings(config)}
        experiments.append((f"{config.recipe} on {environment_of(config)}", settings))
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
    data = config.settings.get("data")
    other = _LOG + Path(str(data)).name if data else "own environment"
    return str(config.settings.get("env") or config.own.get("env", other))


def defining_settings(config: Config) -> Settings:
    """The settings that make one experiment differ from another, apart from the environment."""
    rules = RECIPES[config.recipe].rules() if config.recipe in RECIPES else {}
    settings = {name: value for name, value in config.settings.items() if name in rules and not rules[name].incidental}
    return {name: value for name, value in (settings | config.own).items() if name != "env"}
