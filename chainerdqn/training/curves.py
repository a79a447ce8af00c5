"""Learning curves. Runs that differ only in their seed share a line and a band."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, atomic_write
from chainerdqn._support.schema import LARGEST, Rule, convert
from chainerdqn.training.folder import read_config
from chainerdqn.training.metrics import read_metrics

Axis = Literal["steps", "minutes"]
Curve = tuple[np.ndarray, np.ndarray]

_FORMATS = (".png", ".svg", ".pdf")
# These do not change what a run learns.
_INCIDENTAL = {
    "seed",
    "steps",
    "episodes",
    "device",
    "threads",
    "checkpoint_seconds",
    "keep_checkpoints",
    "tensorboard_dir",
}


def plot(runs: Sequence[StrPath], out: StrPath, axis: Axis = "steps", marks: Sequence[str] = ()) -> None:
    suffix = Path(out).suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(f"cannot write a picture named {out}; end the name in {', '.join(_FORMATS)}")
    figure = draw(runs, axis)
    for mark in marks:
        _draw_mark(figure.axes[0], mark)
    with atomic_write(out) as file:
        figure.savefig(file, format=suffix[1:], dpi=110)


def draw(runs: Sequence[StrPath], axis: Axis = "steps") -> Any:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for label, folders in _groups([Path(run) for run in runs]).items():
        curves = [_scores(folder, axis) for folder in folders]
        x, rows = _on_one_grid([_smoothed(curve) for curve in curves])
        seeds = f" ({len(folders)} seeds: mean and range)" if len(folders) > 1 else ""
        (line,) = axes.plot(x, rows.mean(axis=0), label=label + seeds, marker="o" if x[0] == x[-1] else None)
        if len(folders) > 1:
            axes.fill_between(x, rows.min(axis=0), rows.max(axis=0), color=line.get_color(), alpha=0.2, linewidth=0)
        elif len(runs) == 1:
            axes.plot(*curves[0], ".", color=line.get_color(), alpha=0.25, markersize=3, rasterized=True)
    axes.set(xlabel=axis, ylabel="score of training episodes")
    axes.xaxis.set_major_formatter(EngFormatter(sep="") if axis == "steps" else "{x:g}")
    axes.grid(alpha=0.3)
    # Given by hand, since Matplotlib hides labels that start with "_" and reads "$" as mathematics.
    lines = [line for line in axes.lines if line.get_linestyle() != "None"]
    for text in axes.legend(lines, [str(line.get_label()) for line in lines]).get_texts():
        text.set_parse_math(False)
    return figure


def _draw_mark(axes: Any, mark: str) -> None:
    name, _, text = mark.rpartition("=")
    score = convert("the score after --mark NAME=", text, float, Rule(low=-LARGEST))
    axes.axhline(score, color="grey", linestyle="--", linewidth=0.8)
    place = {"xycoords": ("axes fraction", "data"), "xytext": (0, 2), "textcoords": "offset points"}
    axes.annotate(name, (0.99, score), ha="right", color="dimgrey", fontsize=8, parse_math=False, **place)


def _groups(folders: list[Path]) -> dict[str, list[Path]]:
    """By a label: the recipe, the environment, and the settings that tell the groups apart."""
    configs = [{k: v for k, v in read_config(folder).items() if k not in _INCIDENTAL} for folder in folders]
    groups: dict[str, list[Path]] = {}
    for folder, config in zip(folders, configs, strict=True):
        title = (config.get("recipe"), config.get("env"))
        peers = [other for other in configs if (other.get("recipe"), other.get("env")) == title]
        own = [f"{k}={json.dumps(v)}" for k, v in config.items() if any(p.get(k) != v for p in peers)]
        groups.setdefault(" ".join([f"{title[0]} on {title[1] or 'own environment'}", *own]), []).append(folder)
    return groups


def _scores(folder: Path, axis: Axis) -> Curve:
    points = [
        (record["step"] if axis == "steps" else record["seconds"] / 60, record["score"])
        for record in read_metrics(folder)
        if record["kind"] == "episode" and all(isinstance(record.get(key), int | float) for key in ("score", "seconds"))
    ]
    if not points:
        raise InputError(f"{folder} has no finished episode to plot; train it for longer")
    x, y = np.array(points, float).T
    return x, y


def _smoothed(curve: Curve) -> Curve:
    """The mean of the last tenth of the run's episodes, but of no more than 100."""
    x, y = curve
    window = min(max(len(y) // 10, 1), 100)
    return x, np.convolve(y, np.ones(window))[: len(y)] / np.minimum(np.arange(1, len(y) + 1), window)


def _on_one_grid(curves: list[Curve]) -> Curve:
    end = min(x[-1] for x, _ in curves)
    grid = np.linspace(min(max(x[0] for x, _ in curves), end), end, 400)
    return grid, np.array([np.interp(grid, x, y) for x, y in curves])
