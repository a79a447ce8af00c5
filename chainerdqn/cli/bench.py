"""The bench command."""

from types import ModuleType
from typing import Any

from chainerdqn._support.bootstrap import require_chainer
from chainerdqn._support.errors import InputError
from chainerdqn._support.files import json_text
from chainerdqn._support.messages import show
from chainerdqn._support.schema import Rule, convert
from chainerdqn.cli.parsing import Parser

_SECONDS = Rule(low=0.001, high=3600)
_NUMBERS = {"seconds": (float, _SECONDS), "cap": (float, _SECONDS), "steps": (int, Rule(low=1))}


def bench_command(parser: Parser, argv: list[str]) -> None:
    benchmarks = {"replay": _replay, "update": _update, "chains": _chains, "learning": _learning, "loop": _loop}
    if not argv or argv[0] not in benchmarks:
        parser.usage = "chainerdqn bench replay|update|chains|learning|loop [--help] ..."
        parser.list_choices("benchmarks", {name: run.__doc__ or "" for name, run in benchmarks.items()})
        parser.parse_known_args(argv)
        raise InputError("name a benchmark right after `bench`: replay, update, chains, learning or loop")
    run = benchmarks[argv[0]]
    parser.prog, parser.description = f"{parser.prog} {argv[0]}", run.__doc__
    printed = "a line of JSON as each run ends," if run is _learning else "JSON"
    parser.add_argument("--json", action="store_true", default=False, help=f"print {printed} instead of the table")
    run(parser, argv[1:])


def _replay(parser: Parser, argv: list[str]) -> None:
    """The replay buffer's speed and memory beside cpprb, Stable-Baselines3, a Python sum-tree and a deque."""
    parser.add_path("--out", metavar="FILE", help="also write the JSON to this file")
    parser.add_path("--chart", metavar="FILE", help="draw the results as .png, .svg or .pdf")
    parser.add_argument("--scale", metavar="X", type=float, help="multiplies the buffers' sizes (default: 1, 4 GB)")
    parser.add_argument("--seconds", metavar="X", type=float, help="time for each figure (default: 0.5)")
    arguments = parser.parse(argv)
    from chainerdqn.bench import replay

    replay.main(**arguments)


def _update(parser: Parser, argv: list[str]) -> None:
    """Updates, actions and whole loops beside stock Chainer, PyTorch and Stable-Baselines3."""
    parser.add_argument("--networks", metavar="RECIPE", nargs="+", help="whose networks to time (default: all)")
    parser.add_argument("--threads", metavar="N", nargs="+", type=int, help="thread counts (default: 1 2)")
    parser.add_argument("--seconds", metavar="X", help="time for each figure")
    parser.add_argument("--noise", action="store_true", help="learn from random pixels in place of a game's screens")
    arguments = _checked(parser, argv)
    from chainerdqn.bench import update

    _report(update, **arguments)


def _chains(parser: Parser, argv: list[str]) -> None:
    """Plain chains and old programs, on the kernels and on stock Chainer."""
    parser.add_argument(
        "--scripts", metavar="'SCRIPT [ARG...]'", nargs="+", help="old programs to time too, in a temporary folder"
    )
    parser.add_argument("--chains", nargs="*", choices=["nature", "residual"], help="which to time (default: both)")
    parser.add_argument("--seconds", metavar="X", help="CPU time for each figure (default: 10)")
    arguments = _checked(parser, argv)
    from chainerdqn.bench import chains as benchmark

    _report(benchmark, **arguments)


def _learning(parser: Parser, argv: list[str]) -> None:
    """Scores of `train --env ID` on small tasks, and the CPU time to a target score."""
    parser.add_argument("--tasks", metavar="ID", nargs="+", help="which to learn (default: all; a peer has four)")
    parser.add_argument("--seeds", metavar="N", nargs="+", type=int, help="a run for each (default: 1 2 3 4 5)")
    parser.add_argument("--steps", metavar="N", help="the length of each run (default: its own)")
    parser.add_argument(
        "--peer", nargs="?", const="sb3", choices=["sb3", "sbx"], help="time Stable-Baselines3's tuned DQN, or SBX's"
    )
    parser.add_argument("--cap", metavar="X", help="the most CPU seconds for a run of the peer (default: no limit)")
    arguments = _checked(parser, argv)
    from chainerdqn.bench import learning

    as_json, results = arguments.pop("json"), learning.run(**arguments)
    if as_json:
        for result in results:
            show(json_text(result))
    else:
        show(learning.table(list(results)))


def _loop(parser: Parser, argv: list[str]) -> None:
    """An Atari step beside the bare emulator's, and the whole loop of quick."""
    parser.add_argument("--games", metavar="GAME", nargs="+", help="whose steps to time; the loop plays the first")
    parser.add_argument("--processes", metavar="N", nargs="+", type=int, help="emulator processes (default: 0 1)")
    parser.add_argument("--seconds", metavar="X", help="time for each loop, and a fifth for each game (default: 10)")
    arguments = _checked(parser, argv)
    from chainerdqn.bench import loop

    _report(loop, **arguments)


def _checked(parser: Parser, argv: list[str]) -> dict[str, Any]:
    arguments = parser.parse(argv)
    require_chainer()
    return arguments | {name: convert(name, arguments[name], *_NUMBERS[name]) for name in _NUMBERS.keys() & arguments}


def _report(benchmark: ModuleType, json: bool, **arguments: object) -> None:
    result = benchmark.run(**arguments)
    show(json_text(result, indent=2) if json else benchmark.table(result))
