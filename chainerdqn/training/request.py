"""What a call of `train` or `resume` asks for, checked against what the run has stored."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn.recipes import Recipe, find_recipe
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.recipes.own import UserObjects
from chainerdqn.training.callbacks import Callback
from chainerdqn.training.folder import Config, resume_command


@dataclass(frozen=True)
class Request:
    name: str
    recipe: Recipe
    folder: Path
    own: UserObjects
    callbacks: dict[str, Callback]
    quiet: bool
    # The config that it continues or repeats.
    stored: Config

    @property
    def how_to_resume(self) -> str:
        arguments = [f"{name}=..." for name in [*self.own.names(), *(["callbacks"] if self.callbacks else [])]]
        if not arguments:
            return resume_command(self.folder)
        return f"chainerdqn.resume({str(self.folder)!r}, {', '.join(arguments)})"

    def edits_since(self, began: Mapping[str, Any]) -> list[str]:
        """The settings that differ from those in a checkpoint. Refuses an edit of one that is fixed."""
        now, rules = json.loads(json.dumps(self.recipe.settings)), self.recipe.rules()
        edits = [name for name, value in began.items() if now.get(name, value) != value]
        for name in edits:
            if rules[name].fixed:
                raise InputError(
                    f"the run began with {name} {json.dumps(began[name]):.80}", "put that back in config.json"
                )
        return edits


def recipe_of(stored: Config, changes: Mapping[str, Any], own: UserObjects) -> Recipe:
    """The stored settings with the caller's changes, provided that the user's objects are there again."""
    settings = stored.settings | (dict.fromkeys(LENGTHS) if changes.keys() & LENGTHS else {}) | dict(changes)
    recipe = find_recipe(stored.recipe)(**settings | ({} if own.env is None else {"env": None}))
    needed = {argument: name for argument, name in stored.own.items() if argument != "env"}
    if recipe.environment.env is None:
        needed["env"] = stored.own.get("env")
    if missing := [argument for argument in needed if getattr(own, argument) is None]:
        described = [each + (f" ({needed[each]:.60})" if isinstance(needed[each], str) else "") for each in missing]
        raise InputError(
            f"this run needs your own {' and '.join(described)}, since no code is stored",
            f"call chainerdqn.resume or train in Python, with {', '.join(f'{each}=' for each in missing)}",
        )
    return recipe
