"""A grid of settings: from what the user gave as `vary` to the arguments and the folder of each cell."""

import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import MOST_VALUES, Kind, Rule, convert, require_known
from chainerdqn.recipes import find_recipe
from chainerdqn.recipes.fitting import CHOSEN_AMONG
from chainerdqn.recipes.groups.run import LENGTHS
from chainerdqn.studies.objects import among, is_own, name_of
from chainerdqn.training.folder import Config, read_config

MOST_CELLS = 256
_FORM = "write NAME=VALUE,VALUE, as in --vary learning-rate=1e-3,1e-4"
# Incidental settings by which `compare` tells runs apart all the same.
_COMPARED = (*LENGTHS, "eval_epsilon")
_ENV_ARGUMENT = re.compile(r"env[-_]args?[.=](\w+)")

# Values by the name of their setting, or the texts of `--vary`.
Vary = Mapping[str, Any] | Sequence[str] | str
# The types and rules of one setting, in each recipe that the study may use.
Declarations = list[tuple[Kind, Rule]]


class Cell(NamedTuple):
    """One combination of the varied values."""

    # Within the study, with a level for each varied setting.
    folder: Path
    # All that `train` takes but the seed and `out`.
    arguments: dict[str, Any]


def cells(vary: Vary | None, fixed: Mapping[str, Any]) -> list[Cell]:
    """Every combination, on top of the `fixed` arguments of `train`. With nothing to vary, there is one."""
    given, stored = by_name(vary), Config() if fixed.get("config") is None else read_config(fixed["config"])
    named = _values("recipe", given["recipe"]) if "recipe" in given else [fixed.get("recipe") or stored.recipe]
    declared: dict[str, Declarations] = {"recipe": [(str, Rule())]}
    for recipe in CHOSEN_AMONG if named == [None] else map(find_recipe, named):
        for group in recipe.groups().values():
            for name, declaration in group.schema().items():
                declared.setdefault(name, []).append(declaration)
    for name in given:
        if name != "env_args" and fixed.get(name) is not None:
            raise InputError(f"{name} is both set and varied", "leave one out")
    axes = [_axis(name, values, declared) for name, values in given.items()]
    if (count := math.prod(map(len, axes))) > MOST_CELLS:
        raise InputError(f"the grid has {count:,} cells, over the limit of {MOST_CELLS}", "vary fewer values at a time")
    found = []
    for labels in itertools.product(*axes):
        arguments = dict(fixed)
        for axis, label in zip(axes, labels, strict=True):
            change = axis[label]
            if "env_args" in change:
                others = _env_args(arguments.get("env_args", stored.settings.get("env_args")))
                change = {"env_args": others | change["env_args"]}
            arguments |= change
        found.append(Cell(Path(*labels), arguments))
    return found


def varied_objects(vary: Vary | None) -> dict[str, dict[str, Any]]:
    """The user's own objects among the values, as arguments of `train`, by the name of their cells' folder."""
    axes = [_labelled(name, _values(name, values), []) for name, values in by_name(vary).items() if is_own(name)]
    return {label: change for axis in axes for label, change in axis.items() if among(change)}


def by_name(vary: Vary | None) -> dict[str, Any]:
    """Each setting's values as they were given. One argument of the environment is called `env_args.KEY`."""
    if isinstance(vary, Mapping):
        pairs = [(_name(str(name)), values) for name, values in vary.items()]
        if len(dict(pairs)) < len(pairs):
            raise InputError(f"vary has two spellings of one setting among {list(vary)!r:.200}", "leave one out")
        return {name: _values(name, values) if isinstance(values, Iterator) else values for name, values in pairs}
    texts: dict[str, str] = {}
    name = None
    words: Sequence[Any] = vary if isinstance(vary, list | tuple) else [] if vary is None else [vary]
    for word in words:
        head = isinstance(word, str) and re.match(rf"\s*({_ENV_ARGUMENT.pattern}|[\w-]+)\s*=", word)
        if head:
            name = _name(head[1])
            # A name comes again where a shell has expanded NAME={A,B}.
            texts[name] = (f"{texts[name]};" if name in texts else "") + word[head.end() :]
        elif name and isinstance(word, str):
            texts[name] += f" {word}"
        else:
            raise InputError(f"cannot vary {word!r:.80}", _FORM)
    return texts


def _name(text: str) -> str:
    if argument := _ENV_ARGUMENT.fullmatch(text):
        return f"env_args.{argument[1]}"
    return text.lstrip("-").replace("-", "_")


def _axis(name: str, given: Any, declared: Mapping[str, Declarations]) -> dict[str, dict[str, Any]]:
    """For each value of one setting, the name of its folder and what it changes in the arguments."""
    if name in ("seed", "seeds"):
        raise InputError("the seed is not varied as a setting", "list the seeds, as in --seeds 1 2 3")
    if name.startswith("env_args."):
        key, values = name.partition(".")[2], _values(name, given)
        if isinstance(given, str):
            values = [_env_args(f"{key}={text.removeprefix(f'{key}=')}")[key] for text in values]
        labelled = _labelled(key, [_env_args({key: value})[key] for value in values], [], is_data=True)
        return {label: {"env_args": change} for label, change in labelled.items()}
    if not is_own(name):
        require_known([name], declared)
    elif name != "env" and isinstance(given, str):
        raise InputError(f"{name} is an object of your own", "vary it in Python, with chainerdqn.train_seeds")
    declarations = declared.get(name, [])
    if name not in _COMPARED and any(rule.incidental for _, rule in declarations):
        remedy = "give it one value, and vary a setting that changes what is learnt"
        raise InputError(f"runs that differ only in {name} count as repeats of one experiment", remedy)
    is_list = any(get_origin(each) is tuple for kind, _ in declarations for each in (kind, *get_args(kind)))
    values = _lists(name, given) if is_list and isinstance(given, str) else given
    values = _values(name, values)
    return _labelled(name, [_env_args(each) for each in values] if name == "env_args" else values, declarations)


def _labelled(
    name: str, values: list[Any], declarations: Declarations, is_data: bool = False
) -> dict[str, dict[str, Any]]:
    labelled: dict[str, dict[str, Any]] = {}
    words: list[str] = []
    for value in values:
        is_object = not is_data and is_own(name, value)
        word = name_of(name, value) if is_object else _as_word(_converted(name, value, declarations))
        if word in words and not is_object:
            lists = "; write a value of several numbers as 64x64" * any("tuple" in str(k) for k, _ in declarations)
            raise InputError(f"{name} is given the value {word:.80} twice", f"give each value once{lists}")
        words.append(word)
        label = re.sub(r"[^\w.=+-]+", "_", f"{name.replace('_', '-')}={word}", flags=re.ASCII)[:100].rstrip("_.")
        while label.lower() in map(str.lower, labelled):  # some file systems ignore the case
            label += f"-{len(words)}"
        labelled[label] = {name: value}
    return labelled


def _converted(name: str, value: object, declarations: Declarations) -> object:
    """The value as a setting has it, if any of the recipes takes it."""
    refusals = []
    for kind, rule in declarations:
        try:
            return convert(name, value, kind, rule)
        except InputError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    return value


def _as_word(value: object) -> str:
    if isinstance(value, tuple):
        return "x".join(map(_as_word, value))
    return value if isinstance(value, str) else "none" if value is None else json.dumps(value, default=repr)


def _env_args(value: object) -> dict[str, Any]:
    return convert("env_args", value, dict[str, Any] | None) or {}


def _values(name: str, given: Any) -> list[Any]:
    if isinstance(given, str):
        # Commas within brackets or quotes belong to one value. Spaces part values only where nothing else does.
        text = re.sub(r"^[\[({]([^\[\](){}]*)[\])}]$", r"\1", given.strip())
        values = _split(text, ",;") if re.search("[,;]", text) else _split(text, " ")
        if any(re.fullmatch(r"0\d\d", each) for each in values):
            raise InputError(f"a comma in {name}={given:.80} may part values or thousands", "write 10000 or 10k")
    elif isinstance(given, Iterable) and not isinstance(given, Mapping) and not callable(given):
        given = given.tolist() if hasattr(given, "tolist") else given
        values = list(itertools.islice(given, MOST_VALUES + 1))  # it may be endless
    else:
        raise InputError(f"vary has {given!r:.80} for {name}", "give a list of its values")
    if not 0 < len(values) <= MOST_VALUES:
        raise InputError(f"{name} is varied over {'too many' if values else 'no'} values", f"give 1 to {MOST_VALUES}")
    return values


def _split(text: str, separators: str) -> list[str]:
    pieces, depth, quote = [""], 0, ""
    for character in text:
        if character in "'\"" and quote in ("", character):
            quote = "" if quote else character
        elif not quote:
            depth += (character in "[({") - (character in "])}")
        if character in separators and not (depth or quote):
            pieces.append("")
        else:
            pieces[-1] += character
    return [piece.strip() for piece in pieces if piece.strip()]


def _lists(name: str, text: str) -> list[str]:
    """The values of a setting that is itself a list: `64x64,128`, `[64,64],[128]`, `64,64;128` or `64,64 32,32`."""
    text = re.sub(r"^[\[(](?=\s*[\[(])(.*[\])])\s*[\])]$", r"\1", text.strip())
    if ";" in text:
        values = _split(text, ";")
    elif re.search(r"[x\[(]", text):
        values = _split(text, ", ")
    else:
        # Both commas and spaces part the numbers of a plain flag, so only lists of one length tell which is meant.
        readings = {tuple(tuple(re.findall(r"[^,\s]+", each)) for each in _split(text, mark)) for mark in ", "}
        even = [each for each in readings if len(each) > 1 and len(set(map(len, each))) == 1]
        if len(readings) > 1 and len(even) != 1:
            raise InputError(f"{name}={text:.80} can be read in two ways", "write each value as in 64x64,128x128")
        values = [" ".join(each) for each in (even or list(readings))[0]]
    return [re.sub(r"[x\[\]()]", " ", each).strip() for each in values]
