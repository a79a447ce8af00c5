import os
import subprocess
import textwrap
from pathlib import Path

from ..support import COMMAND

RUN = [*COMMAND, "run"]


def run(*arguments, input="", cwd=None, **environment):
    """With no GPU, wherever the tests run."""
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | environment
    command = [*RUN, *map(str, arguments)]
    return subprocess.run(command, input=input, capture_output=True, text=True, env=environment, cwd=cwd, timeout=300)


def write(source, name="program.py"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(textwrap.dedent(source))
    return name


def passes(source, **options):
    """Run a program that makes its own assertions."""
    result = run(write(source), **options)
    assert result.returncode == 0, result.stderr
    return result
