"""The replay benchmark's results as a Markdown table and as a chart."""

import statistics
from pathlib import Path
from typing import Any

from chainerdqn._support.files import StrPath, atomic_write
from chainerdqn._support.messages import markdown, rounded
from chainerdqn.bench.replay.contenders import COMPRESSED, RAW


def table(result: dict[str, Any]) -> str:
    scaling = [["4 floats, sample + update 32", *result["scaling"][0]["microseconds"]]] + [
        [f"{row['items']:,} items", *map(rounded, row["microseconds"].values())] for row in result["scaling"]
    ]
    vectors, screens = ([case for case in result["cases"] if case["name"].startswith(kind)] for kind in ("4", "Atari"))
    parts = [
        f"{result['hardware']['cpu']}, one thread; " + ", ".join(map(" ".join, result["versions"].items())),
        "Times are microseconds per call, and bytes are resident memory.",
        _contenders(screens, result["bytes_per_step"]),
        _contenders(vectors, {}),
        "SB3 and the deque have no priorities. The deque and the Python sum-tree store references, not copies.",
        _games(result["games"]),
        markdown(scaling),
    ]
    return "\n\n".join(parts + [f"Skipped {reason}." for reason in result["skipped"]])


def _contenders(cases: list[dict[str, Any]], sizes: dict[str, float]) -> str:
    columns = {case["name"].partition(", ")[2]: case["microseconds"] for case in cases}
    if sizes:
        columns["bytes a step"] = sizes
    rows = [[f"{cases[0]['name'].partition(',')[0]}, {cases[0]['items']:,} items", *columns]]
    for name in cases[0]["microseconds"]:
        rows.append([name, *(rounded(column[name]) if name in column else "-" for column in columns.values())])
    return markdown(rows)


def _games(results: list[dict[str, Any]]) -> str:
    figures: dict[str, list[float]] = {}
    for row in results:
        times = row["microseconds"]
        figures.setdefault(row["game"], []).extend([row["bytes_per_step"], times[COMPRESSED] / times[RAW]])
    figures["median"] = [statistics.median(column) for column in zip(*figures.values(), strict=True)]
    title = f"compressed, {results[0]['items']:,} items"
    rows = [[title, "bytes a step", "time against raw", "bytes, background subtracted", "time against raw"]]
    for game, (size, ratio, bare_size, bare_ratio) in figures.items():
        rows.append([game, f"{size:,.0f}", f"{ratio:.2f}x", f"{bare_size:,.0f}", f"{bare_ratio:.2f}x"])
    return markdown(rows)


def chart(result: dict[str, Any], path: StrPath) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(18, 7), layout="constrained")
    figure.suptitle(f"Replay: microseconds per call and bytes, lower is better ({result['hardware']['cpu']})")
    *panels, growth = figure.subplots(2, 4).flat
    games = {row["game"]: row["bytes_per_step"] for row in result["games"] if not row["subtract_background"]}
    figures = {case["name"]: case["microseconds"] for case in result["cases"]}
    figures |= {"Atari, bytes a step": result["bytes_per_step"], "compressed, bytes a step": games}
    for axes, (title, values) in zip(panels, figures.items(), strict=True):
        colors = ["tab:blue" if values is games or RAW in name or "ours" in name else "silver" for name in values]
        lengths = [max(value, 0.01) for value in values.values()]  # a tiny buffer may add no page at all
        bars = axes.barh(list(values), lengths, color=colors, log=True)
        axes.bar_label(bars, list(map(rounded, values.values())), padding=3)
        axes.set(title=title, xlim=(min(lengths) / 3, max(lengths) * 5))
        axes.invert_yaxis()
    items = [row["items"] for row in result["scaling"]]
    for name in result["scaling"][0]["microseconds"]:
        curve = [row["microseconds"][name] for row in result["scaling"]]
        growth.semilogx(items, curve, "o-", label=name, color="tab:blue" if name == RAW else "silver")
    growth.set(title="4 floats, sample + update 32", xlabel="items", ylim=(0, None))
    growth.legend(frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.minorticks_off()
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower() or "png", dpi=110)
