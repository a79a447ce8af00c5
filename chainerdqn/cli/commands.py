"""One function a command. Each imports what it needs, so that `--help` answers at once."""

import dataclasses
import json
from typing import Any

import chainerdqn
from chainerdqn._support.bootstrap import require_chainer
from chainerdqn._support.files import as_path
from chainerdqn.cli.parsing import Parser


def train(parser: Parser, argv: list[str]) -> None:
    """Train an agent by a recipe."""
    require_chainer()
    from chainerdqn.cli.train import train_command

    train_command(parser, argv)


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
    from chainerdqn.cli.train import report_study
    from chainerdqn.studies.groups import runs_within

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
    from chainerdqn.cli import info as about

    facts: dict[str, Any] = about.about_model(arguments["model"]) if arguments else about.about_installation()
    for name, value in facts.items():
        print(f"{name:14}{value}")
