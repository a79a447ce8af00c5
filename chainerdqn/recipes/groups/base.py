"""What every group of settings has."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import Checked


@dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    """Each field is a flag, a keyword of `train` and a key of config.json, all under the field's name."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()

    def check(self) -> None:
        """Refuse settings that contradict each other."""

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, **changes)


def require_order(values: Mapping[str, Any], lower: str, higher: str) -> None:
    if values[lower] > values[higher]:
        cause = f"{lower} ({values[lower]:,}) is more than {higher} ({values[higher]:,})"
        raise InputError(cause, "lower the first or raise the second")
