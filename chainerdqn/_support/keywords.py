"""An environment's arguments as JSON, which by itself would turn tuples into lists and all keys into text."""

from typing import Any

_TUPLE, _DICT = "$tuple", "$dict"


def as_stored(value: Any) -> Any:
    """A value that is in this form already stays as it is."""
    if isinstance(value, tuple):
        return {_TUPLE: as_stored(list(value))}
    if isinstance(value, list):
        return [as_stored(each) for each in value]
    if not isinstance(value, dict):
        return value
    if all(isinstance(key, str) for key in value):
        return {key: as_stored(each) for key, each in value.items()}
    return {_DICT: as_stored([list(pair) for pair in value.items()])}


def as_given(stored: Any) -> Any:
    """Lists and dicts are new ones, so an environment may change them."""
    if isinstance(stored, list):
        return [as_given(each) for each in stored]
    if not isinstance(stored, dict):
        return stored
    if stored.keys() == {_TUPLE}:
        return tuple(as_given(stored[_TUPLE]))
    if stored.keys() == {_DICT}:
        return dict(as_given(stored[_DICT]))
    return {key: as_given(each) for key, each in stored.items()}
