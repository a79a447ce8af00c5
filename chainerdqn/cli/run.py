"""`chainerdqn run`. All that follows the script's name is the script's, so argparse sees only what comes before."""

from pathlib import Path

from chainerdqn._support.errors import InputError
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
