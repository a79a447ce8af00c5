"""Telling which runs are repeats of one experiment."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chainerdqn.recipes import RECIPES
from chainerdqn.training.config import Config, read_config


def group_runs(folders: Sequence[Path]) -> dict[str, list[Path]]:
    """By a label: the recipe, the environment, and what tells the group from others that share those two."""
    configs = [read_config(folder) for folder in folders]
    experiments = [(_title(config), _defining(config)) for config in configs]
    groups: dict[str, list[Path]] = {}
    seeds: set[tuple[str, str]] = set()
    for folder, config, (title, defining) in zip(folders, configs, experiments, strict=True):
        peers = [other for other_title, other in experiments if other_title == title]
        differing = [name for name, value in defining.items() if any(peer.get(name) != value for peer in peers)]
        label = " ".join([title, *(f"{name}={json.dumps(defining[name])}" for name in differing)])
        seed = str(config.settings.get("seed"))
        # Only names are stored of the user's own objects. A seed that comes twice shows that they were not alike.
        if (config.own or not config.settings.get("env")) and (label, seed) in seeds:
            label = f"{label} ({folder})"
        seeds.add((label, seed))
        groups.setdefault(label, []).append(folder)
    return groups


def _title(config: Config) -> str:
    return f"{config.recipe} on {config.settings.get('env') or config.own.get('env', 'own environment')}"


def _defining(config: Config) -> dict[str, Any]:
    rules = RECIPES[config.recipe].rules() if config.recipe in RECIPES else {}
    settings = {name: value for name, value in config.settings.items() if name in rules and not rules[name].incidental}
    return settings | {argument: name for argument, name in config.own.items() if argument != "env"}
