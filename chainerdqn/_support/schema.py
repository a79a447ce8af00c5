"""Dataclasses whose fields check themselves, whether a value comes from Python, a flag or a JSON file."""

import ast
import contextlib
import dataclasses
import decimal
import functools
import json
import math
import numbers
import os
import reprlib
import types
import typing
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, NamedTuple, Self

from chainerdqn._support.errors import InputError, did_you_mean
from chainerdqn._support.files import StrPath, as_path

# A field's annotation, such as `int` or `tuple[int, ...] | None`, for which Python has no type.
Kind = Any

LARGEST = 10**15
MOST_VALUES = 64
_TUPLE, _DICT, _FLOAT = "$tuple", "$dict", "$float"
_SUFFIXES = {"k": 10**3, "m": 10**6}
_BOOLEANS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Rule(NamedTuple):
    """All that a field declares about itself, besides its type and its default."""

    help: str = ""
    low: float = 0
    high: float = LARGEST
    # The flag's name in the program that the recipe ports.
    alias: str | None = None
    # A second spelling of the setting, wherever it can be given.
    synonym: str | None = None
    # The setting that this one may not exceed.
    at_most: str | None = None
    # In a recipe that adapts, the default keeps its share of a run of another length, but no less of itself than this.
    scales_down_to: float | None = None
    # There, too, the default is no more than this share of the run.
    most_of_run: float | None = None
    # A resume cannot change it: the stored state would no longer fit, or no longer mean the same.
    fixed: bool = False
    # Runs that differ only in such settings are repeats of one experiment.
    incidental: bool = False
    atari_only: bool = False
    # What stored files that lack the setting get: the value that keeps the behaviour from before it existed.
    formerly: object = dataclasses.MISSING


def option(default: object = dataclasses.MISSING, help: str = "", **rule: Any) -> Any:
    """Declare a setting: a dataclass field with a Rule. A subclass that only changes the default keeps the rule."""
    return dataclasses.field(default=default, metadata={"rule": Rule(help, **rule)})


@dataclasses.dataclass(frozen=True, kw_only=True)
class Checked:
    """A dataclass that converts each field to its annotated type, or raises InputError."""

    def __post_init__(self) -> None:
        for name, (kind, rule) in self.schema().items():
            object.__setattr__(self, name, convert(name, getattr(self, name), kind, rule))

    @classmethod
    @functools.cache
    def schema(cls) -> dict[str, tuple[Kind, Rule]]:
        bases, kinds = filter(dataclasses.is_dataclass, reversed(cls.__mro__)), typing.get_type_hints(cls)
        rules = {each.name: each.metadata["rule"] for base in bases for each in fields(base) if each.metadata}
        return {each.name: (kinds[each.name], rules.get(each.name, Rule())) for each in fields(cls)}

    @classmethod
    def from_mapping(cls, values: object) -> Self:
        if not isinstance(values, Mapping):
            raise InputError(f"expected settings by name, not {reprlib.repr(values)}")
        require_known(values, cls.schema())
        for field in fields(cls):
            if field.default is dataclasses.MISSING and field.name not in values:
                raise InputError(f"{field.name} is missing", "add it")
        return cls(**values)

    def to_mapping(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(Checked):
    """A group of a recipe's settings. Each field is a flag, a keyword of `train` and a key of config.json."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check()

    def check(self) -> None:
        """Refuse settings that contradict each other."""

    def updated(self, changes: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, **changes)


def require_known(names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            remedy = did_you_mean(name, known) or "`chainerdqn train RECIPE --help` lists the settings"
            raise InputError(f"unknown setting {reprlib.repr(name)}", remedy)


def convert(name: str, value: object, kind: Kind, rule: Rule = Rule()) -> Any:  # noqa: B008
    """`value` as a `kind`. Text is parsed, so `100k`, `1e6`, `false`, `none` and `64,64` all work."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        if value is None or (isinstance(value, str) and value.lower() == "none"):
            return None
        value = convert(name, value, arguments[0], rule)
        return str(as_path(value)) if is_path(kind) else value
    if origin is tuple:
        return _tuple(name, value, arguments, rule)
    if origin is dict:
        return _env_args(name, value)
    if origin is Literal:
        if not isinstance(value, str) or value not in arguments:
            raise _refusal(name, value, "one of " + ", ".join(arguments))
        return value
    if kind is bool:
        if str(value).lower() not in _BOOLEANS:
            raise _refusal(name, value, "true or false")
        return _BOOLEANS[str(value).lower()]
    if kind is str:
        if not isinstance(value, str | os.PathLike) or "\0" in os.fspath(value):
            raise _refusal(name, value, "text")
        return os.fspath(value)
    if kind in (int, float):
        return _number(name, value, kind, rule)
    return value if isinstance(value, kind) else kind.from_mapping(value)


def is_path(kind: object) -> bool:
    """Whether a field's type is `StrPath | None`. Its value is then the text of `as_path`."""
    return kind == StrPath | None


def _tuple(name: str, value: object, kinds: tuple[Kind, ...], rule: Rule) -> tuple[object, ...]:
    if isinstance(value, str):
        value = value.replace(",", " ").split()
    elif isinstance(value, numbers.Real):
        value = [value]
    if not isinstance(value, list | tuple) or len(value) > MOST_VALUES:
        raise _refusal(name, value, f"a list of at most {MOST_VALUES} values, such as 64,64")
    if kinds[-1] is not Ellipsis and len(value) != len(kinds):
        raise _refusal(name, value, f"a list of {len(kinds)} values")
    return tuple(convert(name, item, kinds[0], rule) for item in value)


def _env_args(name: str, value: Any) -> dict[str, Any] | None:
    """An environment's arguments in their stored form, from a mapping or from texts of the form KEY=VALUE."""
    if isinstance(value, str | list | tuple):
        pairs = [str(each).partition("=") for each in ([value] if isinstance(value, str) else value)]
        for key, equals, text in pairs:
            if not (key.strip() and equals):
                raise _refusal(name, key + equals + text, "KEY=VALUE")
            if (word := text.strip()).lower() in ("yes", "no", "on", "off"):
                remedy = f"""write {str(_BOOLEANS[word.lower()]).lower()}, or '"{word}"' for the text"""
                raise InputError(f"{key.strip()}={word} may be a flag or text", remedy)
        value = {key.strip(): _literal(text.strip()) for key, _, text in pairs}
    try:
        stored = {key: as_stored(each) for key, each in {**value}.items()}
        stored = json.loads(json.dumps(stored, allow_nan=False))
        as_given(list(stored.values()))  # a damaged file fails here, and not where the values are used
        return stored or None
    except (TypeError, ValueError, AttributeError, RecursionError):
        raise _refusal(name, value, "a dict of numbers, text and lists, which can be stored") from None


def _literal(text: str) -> object:
    """The value that JSON or Python would read in `text`, or else the text itself."""
    if text.lower() in ("true", "false"):
        return _BOOLEANS[text.lower()]
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def _number(name: str, value: object, kind: type, rule: Rule) -> float:
    text = str(value).strip().lower()
    factor = _SUFFIXES.get(text[-1:], 1)
    try:
        number = decimal.Decimal(text if factor == 1 else text[:-1]) * factor
        # Text is compared as the float that it stands for: 0.1 is not below the limit 0.1.
        in_range = rule.low <= float(number) <= rule.high
    except (ArithmeticError, ValueError):
        raise _refusal(name, value, "a count such as 500, 100k or 1e6" if kind is int else "a number") from None
    if not in_range:
        too_high = float(number) > rule.high
        raise _refusal(name, value, f"at most {rule.high:,}" if too_high else f"at least {rule.low:,}")
    if kind is int and number != int(number):
        raise _refusal(name, value, "a whole number")
    return kind(number)


def _refusal(name: str, value: object, wanted: str) -> InputError:
    return InputError(f"{name} must be {wanted}, not {reprlib.repr(value)}")


def as_stored(value: object) -> object:
    """An environment's argument as JSON, which lacks tuples, infinities and keys that are not text.

    A value that is in this form already stays as it is.
    """
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {_FLOAT: str(value)}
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
    """The inverse of `as_stored`. Lists and dicts are new ones, so an environment may change them."""
    if isinstance(stored, list):
        return [as_given(each) for each in stored]
    if not isinstance(stored, dict):
        return stored
    if stored.keys() == {_FLOAT}:
        return float(stored[_FLOAT])
    if stored.keys() == {_TUPLE}:
        return tuple(as_given(stored[_TUPLE]))
    if stored.keys() == {_DICT}:
        return dict(as_given(stored[_DICT]))
    return {key: as_given(each) for key, each in stored.items()}
