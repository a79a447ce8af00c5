"""The learning curves of several runs in one picture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import LARGEST, Rule, convert
from chainerdqn.studies.groups import group_runs
from chainerdqn.training import curves

_FORMATS = (".png", ".svg", ".pdf")


def plot(runs: Sequence[StrPath], out: StrPath, axis: curves.Axis = "steps", marks: Sequence[str] = ()) -> None:
    """Runs that differ only in their seed share a line and a band. Each of `marks` is NAME=SCORE."""
    if Path(out).suffix.lower() not in _FORMATS:
        raise InputError(f"cannot write a picture named {out}", f"end the name in {', '.join(_FORMATS)}")
    figure = curves.draw(group_runs([Path(run) for run in runs]), axis)
    for mark in marks:
        _draw_mark(figure.axes[0], mark)
    curves.save(figure, Path(out))


def _draw_mark(axes: Any, mark: str) -> None:
    name, _, text = mark.rpartition("=")
    score = convert("the score after --mark NAME=", text, float, Rule(low=-LARGEST))
    axes.axhline(score, color="grey", linestyle="--", linewidth=0.8)
    place = {"xycoords": ("axes fraction", "data"), "xytext": (0, 2), "textcoords": "offset points"}
    axes.annotate(name, (0.99, score), ha="right", color="dimgrey", fontsize=8, parse_math=False, **place)
