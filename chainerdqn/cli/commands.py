"""One function a command. Each imports what it needs, so that `--help` answers at once."""

import argparse
import contextlib
import dataclasses
import json
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import chainerdqn
from chainerdqn._support.bootstrap import require_chainer
from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.schema import convert
from chainerdqn.cli.parsing import Parser


def run(parser: Parser, argv: list[str]) -> None:
    """Run an old Chainer, ChainerRL or Gym program, unedited."""
    parser.usage = "chainerdqn run SCRIPT [ARG...]\n       chainerdqn run -m MODULE [ARG...]"
    parser.add_argument("script", metavar="SCRIPT", nargs="?", help="the program's file, followed by its arguments")
    parser.add_argument("-m", dest="module", metavar="MODULE", help="run a module, as python -m does")
    arguments = parser.parse(argv[: 2 if argv[:1] == ["-m"] else 1])
    if not arguments:
        parser.error("name the program to run")
    script = arguments.get("script", "-")
    if script != "-" and not Path(script).exists():
        remedy = "give the program's path, or -m and a module's name; a recipe is started by `chainerdqn train`"
        raise InputError(f"there is no file {script}", remedy)
    if script.endswith(".ipynb"):
        raise InputError(
            "a notebook is no script; put `import chainerdqn; chainerdqn.compat.enable()` in its first cell"
        )
    from chainerdqn.compat import launch

    launch.become_python(argv)


def train(parser: Parser, argv: list[str]) -> None:
    """Train an agent by a recipe."""
    require_chainer()
    from chainerdqn.recipes import RECIPES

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
    from chainerdqn.recipes import find_recipe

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
    from chainerdqn.recipes import RECIPES
    from chainerdqn.recipes.choosing import CHOSEN_AMONG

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
    from chainerdqn.training.folder import read_config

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


def resume(parser: Parser, argv: list[str]) -> None:
    """Continue a run exactly where it stopped, or extend a finished one."""
    parser.add_argument("run", metavar="RUN", help="the run's folder, or a study's")
    parser.add_argument("--steps", metavar="N", help="the new total of agent steps")
    parser.add_argument("--episodes", metavar="N", help="the new total of episodes")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N (default: as before)")
    parser.add_argument("--threads", metavar="N", help="CPU threads for the networks (default: as before)")
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    arguments = parser.parse(argv)
    require_chainer()
    from chainerdqn.studies.comparison import runs_within

    if runs_within(as_path(arguments["run"])):
        report_study(chainerdqn.resume_seeds(arguments.pop("run"), **arguments))
    else:
        print(chainerdqn.resume(**arguments))


def evaluate(parser: Parser, argv: list[str]) -> None:
    """Score a model over whole games."""
    _add_game_arguments(parser)
    parser.add_argument("--episodes", metavar="N", help="games to play (default: 30)")
    parser.add_argument("--protocol", metavar="sticky|nature", help="for Atari games (default: the model's own)")
    parser.add_argument("--video", metavar="FILE", help="record the first game as .mp4 or .gif")
    parser.add_argument("--json", action="store_true", default=False, help="print the result as JSON")
    arguments = parser.parse(argv)
    as_json = arguments.pop("json")
    result = chainerdqn.evaluate(**arguments)
    print(json.dumps(dataclasses.asdict(result)) if as_json else result)


def play(parser: Parser, argv: list[str]) -> None:
    """Watch a model play, in a window or as a video."""
    _add_game_arguments(parser)
    parser.add_argument("--video", metavar="FILE", help="write an .mp4 or .gif instead of opening a window")
    parser.add_argument("--steps", metavar="N", help="stop after this many steps (default: the whole game)")
    parser.add_argument("--q-values", action="store_true", help="draw the Q-values beside the screen")
    arguments = parser.parse(argv)
    print(chainerdqn.play(**arguments))


def _add_game_arguments(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="an .npz or a run (default: the shipped agent)")
    parser.add_argument("--env", metavar="ID", help="an Atari game or a Gymnasium id (default: the model's own)")
    parser.add_argument(
        "--env-arg", dest="env_args", action="append", metavar="KEY=VALUE", help="add to or change the model's own"
    )
    parser.add_argument("--seed", metavar="N", help="the same seed gives the same games (default: 0)")
    parser.add_argument("--epsilon", metavar="X", help="the share of random actions (default: the model's own)")
    parser.add_argument("--device", help="auto, cpu, cuda or cuda:N (default: cpu)")


def plot(parser: Parser, argv: list[str]) -> None:
    """Draw learning curves. Runs that differ only in their seed get one line with a band."""
    parser.add_argument("runs", metavar="RUN", nargs="+", help="runs, or folders of runs")
    parser.add_argument("--out", metavar="FILE", default="curves.png", help=".png, .svg or .pdf (default: curves.png)")
    parser.add_argument("--axis", choices=("steps", "minutes"), help="what runs left to right (default: steps)")
    parser.add_argument("--mark", dest="marks", metavar="NAME=SCORE", action="append", help="add a named level line")
    arguments = parser.parse(argv)
    require_chainer()
    from chainerdqn.studies import plots

    plots.plot(**arguments)
    print(arguments["out"])


def compare(parser: Parser, argv: list[str]) -> None:
    """Group runs by their settings, and tell which group scored best."""
    parser.add_argument("runs", metavar="RUN", nargs="+", help="runs, or folders of runs")
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument("--plot", metavar="FILE", help="also draw it, as .png, .svg or .pdf")
    arguments = parser.parse(argv)
    comparison = chainerdqn.compare(arguments["runs"])
    if "plot" in arguments:
        from chainerdqn.studies.plots import plot_comparison

        plot_comparison(comparison, arguments["plot"])
    print(json.dumps(dataclasses.asdict(comparison)) if "json" in arguments else comparison)


def export(parser: Parser, argv: list[str]) -> None:
    """Write a model as an ONNX file."""
    parser.add_argument("model", metavar="MODEL", nargs="?", help="an .npz or a run (default: the shipped agent)")
    parser.add_argument("--out", metavar="FILE.onnx", required=True, help="the file to write")
    arguments = parser.parse(argv)
    print(chainerdqn.export_onnx(arguments.get("model"), arguments["out"]))


def bench(parser: Parser, argv: list[str]) -> None:
    """Measure the replay buffer or the network updates beside their peers."""
    from chainerdqn.cli.bench import bench_command

    bench_command(parser, argv)


def info(parser: Parser, argv: list[str]) -> None:
    """Show the versions, device and kernels in use, or what a model file holds."""
    parser.add_argument("model", metavar="MODEL", nargs="?", help="an .npz file or a run folder")
    arguments = parser.parse(argv)
    require_chainer()
    facts: dict[str, Any] = about_model(arguments["model"]) if arguments else about_installation()
    for name, value in facts.items():
        print(f"{name:14}{value}")


def about_installation() -> dict[str, str]:
    import chainer

    from chainerdqn import ops
    from chainerdqn.ops.devices import select_device

    home = "bundled" if "_bundled" in Path(chainer.__file__).parts else "separately installed"
    return {
        "chainerdqn": chainerdqn.__version__,
        "python": platform.python_version(),
        "chainer": f"{chainer.__version__} ({home})",
        **{name: metadata.version(name) for name in ("numpy", "gymnasium", "ale-py")},
        "device": select_device("auto").description,
        "kernels": ops.instruction_set() if ops.kernels_enabled() else "off (stock Chainer)",
        "threads": str(ops.get_threads()),
    }


def about_model(path: StrPath) -> dict[str, str]:
    from chainerdqn.models.reading import load_model, model_file, read_model

    description, arrays = read_model(path)
    name = f"your own class {description.custom}"
    facts = {"file": str(model_file(path)), "network": name, "parameters": f"{sum(a.size for a in arrays.values()):,}"}
    if description.layout:
        model = load_model(path)
        network = model[0] if description.agents else model
        facts["network"], facts["parameters"] = type(network).__name__, f"{model.count_params():,}"
        facts |= {"observations": str(network.observation_shape), "actions": str(network.layout.actions)}
        arrays = {name[1:]: parameter for name, parameter in network.namedparams()}
    if description.agents:
        facts["network"] += f", one for each of {description.agents} goals"
    facts["layers"] = ", ".join(f"{name[:-2]} {array.shape}" for name, array in arrays.items() if name.endswith("/W"))
    if spec := description.environment:
        facts |= {"environment": spec.describe(), "input": spec.describe_observations()}
    return facts
