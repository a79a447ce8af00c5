"""The JSON in every stored format starts with its version."""

import json
from typing import Any

from chainerdqn._support.errors import InputError, first_line


class NewerFormat(InputError):
    """The file is not damaged: a later release wrote it."""


def parse_versioned(text: str | bytes, newest: int, assume: int | None = None) -> tuple[int, dict[str, Any]]:
    """The version, and the object's other keys. Bytes may be UTF-8, -16 or -32, with or without a byte order mark."""
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({first_line(error)})") from None
    if not isinstance(values, dict):
        raise InputError("it is not a JSON object")
    version = values.pop("version", assume)
    if type(version) is not int or version < 1:
        raise InputError("it has no valid format version")
    if version > newest:
        raise NewerFormat(
            f"it has format version {version}, and this release reads up to {newest}", "upgrade chainerdqn"
        )
    return version, values
