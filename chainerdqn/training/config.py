"""config.json: all that is stored about how a run was asked for."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, atomic_write, home_path, open_regular
from chainerdqn._support.schema import convert
from chainerdqn._support.versions import parse_versioned
from chainerdqn.recipes import RECIPES
from chainerdqn.recipes.own import Own

CONFIG = "config.json"
VERSION = 1
MAX_BYTES = 2**20


@dataclasses.dataclass(frozen=True)
class Config:
    recipe: str | None = None
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)
    # What the user's own objects were called, by the argument that took them.
    own: dict[str, Any] = dataclasses.field(default_factory=dict)
    # What `--device auto` settled on, so that a resume can do the same.
    chosen_device: str | None = None

    def write(self, folder: Path) -> None:
        values = {"version": VERSION, "recipe": self.recipe, **self.settings}
        values |= {f"own_{argument}": name for argument, name in self.own.items()}
        values |= {"chosen_device": self.chosen_device} if self.chosen_device else {}
        with atomic_write(folder / CONFIG) as file:
            file.write(json.dumps(values, indent=2).encode() + b"\n")


def read_config(path: StrPath) -> Config:
    """From a config file, or from the one in a run folder."""
    path = home_path(path)
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on a name that is too long)
        if not (path / CONFIG).exists():
            raise InputError(f"{path} has no {CONFIG}, so no run began there", "start one with `chainerdqn train`")
        path /= CONFIG
    with open_regular(path) as file:
        content = file.read(MAX_BYTES + 1)
    try:
        if len(content) > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES:,} bytes")
        return _parsed(parse_versioned(content, VERSION, assume=1)[1])
    except InputError as error:
        raise InputError(f"{path}: {error.cause}", error.remedy or f"give a run's {CONFIG}, or mend it") from None


def _parsed(values: dict[str, Any]) -> Config:
    recipe, device = values.pop("recipe", None), convert("chosen_device", values.pop("chosen_device", None), str | None)
    if not isinstance(recipe, str | None):
        raise InputError("the recipe is not named")
    own = {field.name: name for field in dataclasses.fields(Own) if (name := values.pop(f"own_{field.name}", None))}
    if recipe in RECIPES:
        rules = RECIPES[recipe].rules()
        later = {name: rule.formerly for name, rule in rules.items() if rule.formerly is not dataclasses.MISSING}
        # A run lists every setting of its day. A file written by hand lists a few, and means today's defaults.
        if rules.keys() - later.keys() <= values.keys():
            values = later | values
    return Config(recipe, values, own, device)
