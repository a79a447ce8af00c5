"""Starting Python processes in which `enable()` has been called before their first line."""

import os
import sys
from pathlib import Path
from typing import NoReturn

STARTUP = str(Path(__file__).with_name("startup"))


def include_children() -> None:
    """Python imports `sitecustomize` from PYTHONPATH as it starts, and ours calls `enable()`."""
    entries = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", STARTUP)]
    os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP, *entries])
    os.environ["CHAINERDQN_COMPAT_PREFIX"] = sys.prefix


def become_python(arguments: list[str]) -> NoReturn:
    """Replace this process, so that signals, streams, tracebacks and the exit status are Python's own."""
    include_children()
    os.execv(sys.executable, [sys.executable, *arguments])
