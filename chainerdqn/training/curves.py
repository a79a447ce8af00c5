"""Learning curves."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import atomic_write
from chainerdqn._support.messages import printable
from chainerdqn.training.metrics import read_metrics

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Axis = Literal["steps", "minutes"]
Curve = tuple[np.ndarray, np.ndarray]


class NoEpisode(InputError):
    """A run has nothing to draw yet."""


def save(figure: "Figure", path: Path) -> None:
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # such letters show as boxes
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)


def draw(groups: Mapping[str, Sequence[Path]], axis: Axis = "steps") -> "Figure":
    """A Matplotlib figure with a line for each labelled group of run folders, and a band where it has several."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for label, folders in groups.items():
        curves = [_scores(folder, axis) for folder in folders]
        x, rows = _on_one_grid([_smoothed(curve) for curve in curves])
        seeds = f" ({len(folders)} seeds: mean and range)" if len(folders) > 1 else ""
        (line,) = axes.plot(
            x, np.nanmean(rows, axis=0), label=printable(label) + seeds, marker="o" if x[0] == x[-1] else None
        )
        if len(folders) > 1:
            low, high = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)
            axes.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        elif len(groups) == 1:
            axes.plot(*curves[0], ".", color=line.get_color(), alpha=0.25, markersize=3, rasterized=True)
    axes.set(xlabel=axis, ylabel="score of training episodes")
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
    axes.grid(alpha=0.3)
    # Given by hand, since Matplotlib hides labels that start with "_" and reads "$" as mathematics.
    lines = [line for line in axes.lines if line.get_linestyle() != "None"]
    for text in axes.legend(lines, [str(line.get_label()) for line in lines]).get_texts():
        text.set_parse_math(False)
    return figure


def _scores(folder: Path, axis: Axis) -> Curve:
    points = [
        (record["step"] if axis == "steps" else record["seconds"] / 60, record["score"])
        for record in read_metrics(folder)
        if record["kind"] == "episode" and all(isinstance(record.get(key), int | float) for key in ("score", "seconds"))
    ]
    if not points:
        raise NoEpisode(f"{folder} has no finished episode to plot", "train it for longer")
    x, y = np.array(points, float).T
    return x, y


def _smoothed(curve: Curve) -> Curve:
    """The mean of the last tenth of the run's episodes, but of no more than 100."""
    x, y = curve
    window = min(max(len(y) // 10, 1), 100)
    return x, np.convolve(y, np.ones(window))[: len(y)] / np.minimum(np.arange(1, len(y) + 1), window)


def _on_one_grid(curves: list[Curve]) -> Curve:
    """The curves at shared points, as x [points] and y [runs, points]. A shorter run is NaN after its end."""
    grid = np.linspace(min(x[0] for x, _ in curves), max(x[-1] for x, _ in curves), 400)
    return grid, np.array([np.interp(grid, x, y, right=np.nan) for x, y in curves])
