import os
import re
import sys
import termios

import pytest

import chainerdqn

from ..support import SHORT_RUNS


class Stop(chainerdqn.Callback):
    def on_step(self, run):
        if run.steps == 100:
            run.stop()


@pytest.mark.parametrize(("columns", "shown"), [(60, " left"), (120, " steps/s")])
def test_the_line_fits_a_terminal_and_keeps_the_time_left(monkeypatch, no_curve, columns, shown):
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    with open(screen, "rb", buffering=0) as output, open(terminal, "w") as stderr:  # noqa: PTH123
        monkeypatch.setattr(sys, "stderr", stderr)
        chainerdqn.train("mlp", steps=50_000_000, callbacks=Stop(), **SHORT_RUNS["mlp"] | {"quiet": False})
        print("end", file=stderr, flush=True)
        text = b""
        while not text.endswith(b"end\r\n"):
            text += output.read(4096)
    line = [each for each in text.decode().splitlines() if "100/50,000,000 steps" in each][-1]
    assert re.search(r"\d:\d\d left", line) and shown in line
    assert len(line) <= columns
