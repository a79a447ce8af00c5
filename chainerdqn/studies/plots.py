"""`plot`, and the picture of a comparison."""

import itertools
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path
from chainerdqn._support.messages import printable
from chainerdqn._support.schema import LARGEST, Rule, convert
from chainerdqn.evaluation.estimates import CONFIDENCE
from chainerdqn.studies.comparison import Comparison, find_runs, group_runs
from chainerdqn.training import curves

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_FORMATS = (".png", ".svg", ".pdf")


def plot(
    runs: StrPath | Iterable[StrPath],
    out: StrPath | None = None,
    *,
    panels: str | Sequence[str] = (),
    axis: curves.Axis = "steps",
    marks: str | Sequence[str] = (),
) -> "Figure":
    """Learning curves as a Matplotlib figure, which is also written to `out` if that is given.

    One run gets its main panels. Several get their scores, and those that differ only in their seed share a line.
    `panels` chooses others, by the keys of the metrics. Each of `marks` is NAME=SCORE, and adds a level line.
    """
    path = None if out is None else _picture_path(out)
    if not (groups := group_runs(find_runs(runs))):
        raise InputError("there are no runs to plot", "give a run, or a folder of runs")
    figure = curves.draw(groups, convert("axis", axis, curves.Axis), _listed(panels))
    for mark in _listed(marks):
        _draw_mark(figure.axes[0], mark)
    if path:
        curves.save(figure, path)
    return figure


def _listed(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [str(name) for name in names or ()]


def plot_comparison(comparison: Comparison, out: StrPath) -> None:
    """A panel for each environment, with each group's interval, its mean and its runs."""
    from matplotlib.figure import Figure

    panels = [list(groups) for _, groups in itertools.groupby(comparison.groups, lambda group: group.environment)]
    heights = [len(groups) + 1 for groups in panels]
    figure = Figure((8, 0.5 + min(0.55 * sum(heights), 100)), layout="constrained")
    for (axes,), groups in zip(figure.subplots(len(panels), squeeze=False, height_ratios=heights), panels, strict=True):
        axes.use_sticky_edges = False  # or the lowest run lies on the frame
        for row, group in enumerate(groups):
            axes.barh(row, group.high - group.low, 0.6, group.low, color="C0", alpha=0.35)
            axes.vlines(group.iqm, row - 0.3, row + 0.3, color="C0", linewidth=2.5)
            axes.plot(group.scores, [row] * len(group.scores), ".", color="dimgrey")
        axes.set_yticks(
            range(len(groups)), [textwrap.fill(printable(group.label), 36) for group in groups], parse_math=False
        )
        axes.set_title(printable(groups[0].environment), parse_math=False)
        axes.invert_yaxis()
        axes.grid(axis="x", alpha=0.3)
    axes.set_xlabel(f"score: each run, the interquartile mean, and its {CONFIDENCE:.0%} interval")
    curves.save(figure, _picture_path(out))


def _picture_path(out: StrPath) -> Path:
    if Path(out).suffix.lower() not in _FORMATS:
        raise InputError(f"cannot write a picture named {out}", f"end the name in {', '.join(_FORMATS)}")
    return as_path(out)


def _draw_mark(axes: "Axes", mark: str) -> None:
    name, _, text = mark.rpartition("=")
    score = convert("the score after --mark NAME=", text, float, Rule(low=-LARGEST))
    axes.axhline(score, color="grey", linestyle="--", linewidth=0.8)
    axes.annotate(
        printable(name),
        (0.99, score),
        (0, 2),
        ("axes fraction", "data"),
        "offset points",
        ha="right",
        color="dimgrey",
        fontsize=8,
        parse_math=False,
    )
