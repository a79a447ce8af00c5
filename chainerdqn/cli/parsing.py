"""An argparse parser whose errors are one line, and whose flags can come from a Checked dataclass."""

import argparse
import typing
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NoReturn

from chainerdqn._support.errors import InputError, did_you_mean
from chainerdqn._support.files import as_path
from chainerdqn._support.schema import Checked, Kind, is_path

_METAVARS = {int: "N", float: "X", str: "TEXT"}
# What the same flag is called in Chainer's examples.
_KNOWN_ELSEWHERE = {"--gpu": "--device", "--outdir": "--out"}


class Parser(argparse.ArgumentParser):
    """A parser that leaves all values but paths as text, for the library to check as it does those from Python."""

    def __init__(self, prog: str, description: str | None, **options: Any) -> None:
        super().__init__(
            prog,
            description=description,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}", f"see `{self.prog} --help`")

    def parse(self, argv: Sequence[str]) -> dict[str, Any]:
        """The arguments that were given, by name."""
        found, others = self.parse_known_args([_with_dashes(word) for word in argv])
        for word in others:
            flag = word.partition("=")[0]
            if flag.startswith("--"):
                meant = did_you_mean(_KNOWN_ELSEWHERE.get(flag, flag), self._option_string_actions)
                raise InputError(f"unknown flag {flag!r:.80}", f"{meant or ''} `{self.prog} --help` lists all".strip())
            self.error(f"unexpected argument {word!r:.80}")
        return vars(found)

    def add_path(self, *names: str, metavar: str, **options: Any) -> None:
        """Add an argument that names a file or a folder."""
        self.add_argument(*names, metavar=metavar, type=_path_if_given, **options)

    def list_choices(self, title: str, choices: Mapping[str, str]) -> None:
        self.epilog = "\n".join([f"{title}:", *(f"  {name:10}{text}" for name, text in choices.items())])

    def add_settings(self, title: str, defaults: Checked, aliases: bool = False) -> None:
        """Add a flag for each field of `defaults`. With `aliases`, also under its name in the original program."""
        group = self.add_argument_group(title)
        for name, (kind, rule) in defaults.schema().items():
            flags = [
                _with_dashes(f"--{each}") for each in (name, rule.synonym, rule.alias if aliases else None) if each
            ]
            text = f"{rule.help} (default: {_as_typed(getattr(defaults, name))})".replace("%", "%%")
            if kind is bool:
                group.add_argument(*flags, nargs="?", const=True, metavar="BOOL", help=text)
                negations = [flags[0].replace("--", prefix, 1) for prefix in ("--no-", "--no")]
                group.add_argument(*negations, dest=name, action="store_false", help=argparse.SUPPRESS)
            elif kind == dict[str, Any] | None:  # given once for each entry, so its flag may be singular
                group.add_argument(
                    flags[0][:-1], *flags, dest=name, action="append", metavar="KEY=VALUE", help=rule.help
                )
            elif typing.get_origin(kind) is tuple:
                group.add_argument(*flags, nargs="+", action=_Joined, metavar="N", help=text)
            else:
                group.add_argument(*flags, metavar=_metavar(kind), help=text)


class _Joined(argparse.Action):
    """Keeps several words as one text, which `convert` splits at spaces and commas alike."""

    def __call__(
        self, parser: object, namespace: argparse.Namespace, values: Any, option_string: object = None
    ) -> None:
        setattr(namespace, self.dest, " ".join(values))


def _path_if_given(word: str) -> object:
    # argparse converts the default of an optional positional too.
    return word if word is argparse.SUPPRESS else as_path(word)


def _with_dashes(word: str) -> str:
    flag, equals, value = word.partition("=")
    return flag.replace("_", "-") + equals + value if word.startswith("--") else word


def _metavar(kind: Kind) -> str:
    if is_path(kind):
        return "PATH"
    if typing.get_origin(kind) is Literal:
        return "|".join(typing.get_args(kind))
    return _METAVARS.get(kind) or _metavar(typing.get_args(kind)[0])


def _as_typed(value: object) -> str:
    if isinstance(value, tuple):
        return " ".join(map(_as_typed, value))
    return value if isinstance(value, str) else f"{value:_}" if type(value) is int else str(value).lower()
