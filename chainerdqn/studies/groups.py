"""Finding runs, and telling which are repeats of one experiment."""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn.recipes import RECIPES
from chainerdqn.training.folder import CONFIG, Config, read_config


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
