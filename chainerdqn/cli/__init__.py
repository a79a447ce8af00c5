"""The command line: arguments in, messages and exit codes out."""

import os
import sys
from collections.abc import Callable, Sequence

import chainerdqn
from chainerdqn._support.errors import InputError, RunError, nearest
from chainerdqn.cli import commands, run
from chainerdqn.cli.parsing import Parser

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130

COMMANDS = {
    "run": run.run,
    "train": commands.train,
    "resume": commands.resume,
    "eval": commands.evaluate,
    "play": commands.play,
    "plot": commands.plot,
    "bench": commands.bench,
    "info": commands.info,
}


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def exit_status(program: Callable[[], object]) -> int:
    """Run `program`, turning what a user can mend into one line on standard error."""
    try:
        program()
        sys.stdout.flush()
    except (InputError, ImportError) as error:
        return _report(f"error: {error}", BAD_INPUT)
    except RunError as error:
        return _report(f"error: {error}", FAILED)
    except KeyboardInterrupt as interruption:
        return _report(str(interruption) or "Interrupted.", INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except OSError as error:
        return _report(
            f"error: {error.filename or 'a file'}: {error.strerror or error}; check the path and the disk", BAD_INPUT
        )
    except MemoryError:
        return _report("error: out of memory; lower --capacity or --batch-size", FAILED)
    return 0


def _report(message: str, status: int) -> int:
    # A file's name or content must not break the line or drive the terminal.
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in message), file=sys.stderr)
    return status


def _dispatch(argv: list[str]) -> None:
    if argv and argv[0] in COMMANDS:
        command = COMMANDS[argv[0]]
        command(Parser(f"chainerdqn {argv[0]}", command.__doc__), argv[1:])
        return
    if argv and not argv[0].startswith("-"):
        raise InputError(f"unknown command {argv[0]!r:.80}; did you mean {nearest(argv[0], COMMANDS)!r}?")
    listing = {name: command.__doc__ or "" for name, command in COMMANDS.items()}
    parser = Parser("chainerdqn", chainerdqn.__doc__, usage="chainerdqn COMMAND [--help] ...")
    parser.list_choices("commands", listing)
    parser.add_argument("--version", action="version", version=f"chainerdqn {chainerdqn.__version__}")
    parser.parse(argv)
    parser.print_help()
