"""From what a user typed to an Atari game or a Gymnasium id."""

import functools
import importlib
import importlib.util
import re
from importlib import metadata

import gymnasium
from ale_py import roms

from chainerdqn._support.errors import InputError, did_you_mean
from chainerdqn.envs.players import game_id

_DECORATION = re.compile(r"^ale/|(-ram)?(noframeskip|deterministic)?(-v\d+)?$")
# Packages that Gymnasium does not find by itself, by how their ids begin. A model file may name any id, so no other
# module is ever imported for one.
_PACKAGES = {"minigrid-": "minigrid", "babyai-": "minigrid", "minatar/": "minatar"}


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


@functools.cache
def _games() -> dict[str, str]:
    return {_letters(rom): rom for rom in roms.get_all_rom_ids()}


def _gymnasium_ids() -> list[str]:
    return [name for name, spec in gymnasium.registry.items() if "ale_py" not in str(spec.entry_point)]


def atari_game(name: str) -> str | None:
    """The ROM that `name` means, however it is spelt: `ms_pacman`, `Ms. Pac-Man`, `ALE/MsPacman-v5`."""
    if name in _gymnasium_ids() or ":" in name:
        return None
    return _games().get(_letters(_DECORATION.sub("", name.strip().lower())))


def names_ram(name: str) -> bool:
    return "-ram" in name.lower()


def title(rom: str) -> str:
    return rom.title().replace("_", "")


def canonical_id(name: str) -> str:
    """A game's title or a Gymnasium id. `module:Name-v0` is left to Gymnasium."""
    if game := atari_game(name):
        return title(game) + ("-ram" if names_ram(name) else "")
    if name not in gymnasium.registry:
        _register_package_of(name)
    ids = _gymnasium_ids()
    if name in ids or ":" in name:
        return name
    versions = [known for known in ids if _letters(name) in (_letters(known), _letters(known.rpartition("-v")[0]))]
    if versions:
        return max(versions, key=lambda known: gymnasium.registry[known].version or 0)
    if game := game_id(name):
        return game
    remedy = did_you_mean(name, [*ids, *map(title, _games().values())])
    own = "if a package or a file on PYTHONPATH registers it, write package:ID, as in grid:Grid-v0 for grid.py"
    own += "; a class that is not registered goes to Python's chainerdqn.train(env=MyEnv)"
    own += "; PettingZoo's games need pip install pettingzoo" * (importlib.util.find_spec("pettingzoo") is None)
    raise InputError(f"unknown environment {name!r}", remedy or own)


def _register_package_of(name: str) -> None:
    for prefix, package in _PACKAGES.items():
        if name.lower().startswith(prefix):
            if importlib.util.find_spec(package) is None:
                raise InputError(f"{name} comes with the package {package}", f"run pip install {package}")
            importlib.import_module(package)
    # Gymnasium stopped loading these plug-ins in 1.0.
    namespace = name.rpartition("/")[0].lower()
    if namespace and not any(known.lower().startswith(f"{namespace}/") for known in gymnasium.registry):
        for plugin in metadata.entry_points(group="gymnasium.envs"):
            if plugin.name.lower() == namespace:
                plugin.load()()
