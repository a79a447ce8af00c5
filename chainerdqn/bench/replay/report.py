"""The replay benchmark's results as a Markdown table and as a chart."""

from pathlib import Path
from typing import Any

from chainerdqn._support.files import StrPath, atomic_write
from chainerdqn.bench.reporting import markdown, rounded

OURS = "chainerdqn"


def table(result: dict[str, Any]) -> str:
    hardware, memory = result["hardware"], result["memory"]
    names = list(result["cases"][0]["microseconds"])
    cases = [["microseconds per call", "items", *names, "best cpprb / ours"]]
    for case in result["cases"]:
        times = case["microseconds"]
        peer = [time for name, time in times.items() if name.startswith("cpprb")]
        ratio = f"{min(peer) / times[OURS]:.1f}x" if peer else "-"
        cases.append([case["name"], f"{case['items']:,}", *(rounded(times[name]) for name in names), ratio])
    scaling = [["4 floats, sample + update 32", *result["scaling"][0]["microseconds"]]] + [
        [f"{row['items']:,} items", *map(rounded, row["microseconds"].values())] for row in result["scaling"]
    ]
    parts = [
        f"{hardware['cpu']}, one thread; " + ", ".join(map(" ".join, result["versions"].items())),
        markdown(cases),
        "The deque has no priorities. It and the Python sum-tree store references, not copies.",
        markdown(scaling),
    ]
    if memory:
        parts.append(
            f"Resident memory: {memory['bytes_per_step']:,.0f} bytes per Atari step "
            f"at {memory['items']:,} steps, in episodes of {memory['episode_steps']}."
        )
    return "\n\n".join(parts + [f"Skipped {reason}." for reason in result["skipped"]])


def chart(result: dict[str, Any], path: StrPath) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 6), layout="constrained")
    figure.suptitle(f"Replay: microseconds per call, lower is better ({result['hardware']['cpu']})")
    *panels, growth = figure.subplots(2, 3).flat
    for axes, case in zip(panels, result["cases"], strict=True):
        times = case["microseconds"]
        colors = ["tab:blue" if name == OURS else "silver" for name in times]
        bars = axes.barh(list(times), list(times.values()), color=colors, log=True)
        axes.bar_label(bars, list(map(rounded, times.values())), padding=3)
        axes.set(title=case["name"], xlim=(min(times.values()) / 3, max(times.values()) * 5))
        axes.invert_yaxis()
    items = [row["items"] for row in result["scaling"]]
    for name in result["scaling"][0]["microseconds"]:
        curve = [row["microseconds"][name] for row in result["scaling"]]
        growth.semilogx(items, curve, "o-", label=name, color="tab:blue" if name == OURS else "silver")
    growth.set(title="4 floats, sample + update 32", xlabel="items", ylim=(0, None))
    growth.legend(frameon=False)
    for axes in figure.axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.minorticks_off()
    with atomic_write(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:].lower() or "png", dpi=110)
