import os
import re
import sys

import pytest
from gymnasium.wrappers import TransformReward

import chainerdqn
from chainerdqn.agent import Learner

from ..support import SHORT_RUNS
from .known import Coins


class StopAt(chainerdqn.Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, run):
        if run.steps == self.step:
            run.stop()


@pytest.mark.parametrize(("columns", "shown"), [(60, " left"), (120, " steps/s")])
def test_the_line_fits_a_terminal_and_keeps_the_time_left(monkeypatch, columns, shown):
    termios = pytest.importorskip("termios")
    screen, terminal = os.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    with open(screen, "rb", buffering=0) as output, open(terminal, "w") as stderr:  # noqa: PTH123
        monkeypatch.setattr(sys, "stderr", stderr)
        chainerdqn.train("mlp", steps=50_000_000, callbacks=StopAt(100), **SHORT_RUNS["mlp"] | {"quiet": False})
        print("end", file=stderr, flush=True)
        text = b""
        while not text.endswith(b"end\r\n"):
            text += output.read(4096)
    line = [each for each in text.decode().splitlines() if "100/50,000,000 steps" in each][-1]
    assert re.search(r"\d:\d\d left", line) and shown in line
    assert len(line) <= columns


class Clock:
    """Time that passes only in the environment's steps and in the updates."""

    def __init__(self, monkeypatch, step_seconds, update_seconds):
        self.now, update = 0.0, Learner.update
        monkeypatch.setattr("chainerdqn.training.progress.time", self)
        monkeypatch.setattr(Learner, "update", lambda *arguments: self.wait(update_seconds, update(*arguments)))
        self.make = lambda: TransformReward(Coins(length=5), lambda reward: self.wait(step_seconds, reward))

    def monotonic(self):
        return self.now

    def wait(self, seconds, result):
        self.now += seconds
        return result


@pytest.mark.parametrize(
    ("step_seconds", "changes", "expected"),
    [
        (0.01, {}, [("about", 100_000 * 0.05 / 60, "minutes")]),
        (0.01, {"steps": None, "episodes": 2000}, [("about", 10_000 * 0.05 / 60, "minutes")]),
        (0.07, {"warmup": 500, "envs": 16}, [("at least", 7000 / 3600, "hours"), ("about", 11_000 / 3600, "hours")]),
    ],
)
def test_the_run_says_early_how_long_it_will_take(monkeypatch, capsys, step_seconds, changes, expected):
    clock = Clock(monkeypatch, step_seconds, update_seconds=0.16)
    settings = SHORT_RUNS["mlp"] | {"quiet": False, "steps": 100_000} | changes
    chainerdqn.train("mlp", env=clock.make, callbacks=StopAt(settings["warmup"] + 150), **settings)
    said = re.findall(r"the run will take (about|at least) ([\d.]+) (\w+) more", capsys.readouterr().err)
    assert [(how, pytest.approx(float(time), rel=0.1), unit) for how, time, unit in said] == expected
