"""The train command, whose flags depend on the recipe."""

import argparse
import contextlib
from pathlib import Path
from typing import Any

import chainerdqn
from chainerdqn._support.errors import InputError
from chainerdqn._support.schema import convert
from chainerdqn.cli.parsing import Parser
from chainerdqn.recipes import RECIPES, find_recipe
from chainerdqn.recipes.choosing import CHOSEN_AMONG
from chainerdqn.training.folder import read_config


def train_command(parser: Parser, argv: list[str]) -> None:
    named = argv[0] if argv and not argv[0].startswith("-") else None
    flags = argv[1:] if named else argv
    name = named or _recipe_in_config(flags)
    parser.usage = f"chainerdqn train {name or '[RECIPE]'} [--env ID] [--out RUN] [--SETTING VALUE ...]"
    parser.add_argument("--out", metavar="RUN", help="a new folder for the run (default: runs/RECIPE-TIME)")
    parser.add_argument("--config", metavar="FILE", help="repeat a run from its config.json; flags override it")
    parser.add_argument("--seeds", metavar="N", nargs="+", help="a study: one run for each seed, in RUN/seed-N")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    if name is None:
        parser.list_choices("recipes (each has its own --help)", {key: r.__doc__ or "" for key, r in RECIPES.items()})
        _add_flags_of_any_choice(parser, flags)
    else:
        _add_flags_of(name, parser)
    arguments = parser.parse(flags)
    if convert("testing", arguments.pop("testing", False), bool):
        _test_as_the_original_did(arguments)
    elif "seeds" in arguments:
        arguments["seeds"] = " ".join(arguments["seeds"])
        report_study(chainerdqn.train_seeds(name, **_with_original_folders(arguments)))
    else:
        print(chainerdqn.train(name, **_with_original_folders(arguments)))


def _add_flags_of(name: str, parser: Parser) -> None:
    recipe = find_recipe(name)
    parser.prog, parser.description = f"{parser.prog} {name}", recipe.__doc__
    parser.epilog = "Counts may be written 100k, 1e6 or 1_000_000."
    for title, defaults in recipe.groups().items():
        parser.add_settings(title, defaults, aliases=name == "async")
    for setting in recipe.retired:
        parser.add_argument(f"--{setting}", help=argparse.SUPPRESS)
    if name == "async":
        _add_original_async_flags(parser)


def _add_flags_of_any_choice(parser: Parser, flags: list[str]) -> None:
    """Only after --help has been answered, since their defaults are yet to be chosen."""
    parser.add_argument("--env", metavar="ID", help="with no RECIPE: choose one and its settings for this")
    if not vars(parser.parse_known_args(flags)[0]).keys() & {"env", "config"}:
        raise InputError("give --env ID, or name a recipe right after `train`: one of " + ", ".join(RECIPES))
    parser.conflict_handler = "resolve"
    for recipe in CHOSEN_AMONG:
        for title, defaults in recipe.groups().items():
            parser.add_settings(title, defaults, aliases=False)


def report_study(folder: Path) -> None:
    with contextlib.suppress(InputError):  # no episode has ended
        print(chainerdqn.compare(folder))
    print(f"the runs are in {folder}")


def _recipe_in_config(flags: list[str]) -> str | None:
    scout = Parser("chainerdqn train", None, add_help=False)
    scout.add_argument("--config", default=None)
    config = scout.parse_known_args(flags)[0].config
    return read_config(config).recipe if config else None


def _add_original_async_flags(parser: Parser) -> None:
    group = parser.add_argument_group("the original program's other flags")
    group.add_argument("--experiment", metavar="NAME", help="the run's name in the folders below (default: async)")
    group.add_argument("--checkpoint-dir", metavar="DIR", help="the run goes into DIR/NAME (default: runs)")
    group.add_argument("--summary-dir", metavar="DIR", help="the TensorBoard events go into DIR/NAME")
    group.add_argument("--testing", nargs="?", const=True, metavar="BOOL", help="evaluate a model instead of training")
    group.add_argument("--checkpoint-path", metavar="MODEL", help="the model or run to evaluate")
    group.add_argument("--num-eval-episodes", metavar="N", help="games to evaluate it on (default: 100)")
    group.add_argument("--eval-dir", metavar="DIR", help="the first is recorded in DIR/NAME/eval.mp4 (default: runs)")


def _with_original_folders(arguments: dict[str, Any]) -> dict[str, Any]:
    experiment, parent = arguments.pop("experiment", None), arguments.pop("checkpoint_dir", None)
    if experiment or parent:
        arguments.setdefault("out", Path(parent or "runs", experiment or "async"))
    if "summary_dir" in arguments:
        arguments["tensorboard_dir"] = Path(arguments.pop("summary_dir"), experiment or "async").absolute()
    # The original took these on a training run too, and did nothing with them.
    for name in ("checkpoint_path", "num_eval_episodes", "eval_dir"):
        arguments.pop(name, None)
    return arguments


def _test_as_the_original_did(arguments: dict[str, Any]) -> None:
    if "checkpoint_path" not in arguments:
        raise InputError("--testing needs a model", "add --checkpoint-path MODEL")
    video = Path(arguments.get("eval_dir", "runs"), arguments.get("experiment", "async"), "eval.mp4")
    shared = {name: arguments[name] for name in ("env", "seed", "device") if name in arguments}
    episodes = arguments.get("num_eval_episodes", 100)
    print(chainerdqn.evaluate(arguments["checkpoint_path"], episodes, video=video, **shared))
    print(f"video in {video}")
