"""Times the replay buffer beside its peers, on one thread and through public interfaces."""

import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import atomic_write, json_text
from chainerdqn._support.messages import markdown, rounded, show, tell
from chainerdqn._support.system import require_memory
from chainerdqn.bench.peers.replays import COMPRESSED, CONTENDERS, FOR_FRAMES_ONLY, PEERS, RAW, Contender, Workload
from chainerdqn.bench.reporting import hardware, in_new_process, missing_peers, seconds_in_turns, versions

ROUNDS = 9
GAMES = (
    "ms_pacman", "asterix", "beam_rider", "boxing", "breakout", "freeway", "frostbite", "pong", "qbert", "road_runner",
    "seaquest", "space_invaders", "battle_zone", "enduro", "riverraid", "up_n_down",
)  # fmt: skip
SMALL = (COMPRESSED, "SB3 with ours", "SB3 with ours, stack=4")  # need more steps, as pages may be of 2 MB


def main(
    *, json: bool = False, out: Path | None = None, chart: Path | None = None, scale: float = 1.0, seconds: float = 0.5
) -> None:
    """`chainerdqn bench replay`, with its flags."""
    if chart is not None and chart.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"cannot draw a chart into {chart}", "end its name with .png, .svg or .pdf")
    for path in (out, chart):
        if path is not None and not path.parent.is_dir():
            raise InputError(f"the folder of {path} does not exist", "create it first")
    result = run(scale=scale, seconds=seconds)
    show(json_text(result, indent=2) if json else table(result))
    if out is not None:
        with atomic_write(out) as file:
            file.write(json_text(result, indent=2).encode() + b"\n")
    if chart is not None:
        _draw_chart(result, chart)


def run(scale: float = 1.0, seconds: float = 0.5) -> dict[str, Any]:
    """Measure everything. Times are CPU microseconds per call: the median of rounds taken in turns."""
    if not (0 < scale <= 100 and 0 < seconds <= 60):
        raise InputError(f"scale {scale} or seconds {seconds} is out of range", "use up to 100 and up to 60")

    def vectors(items: int) -> Workload:
        return Workload(max(1000, round(items * scale)), (4,), "float32")

    def screens(items: int, game: str = GAMES[0], subtract_background: bool = False) -> Workload:
        return Workload(max(100, round(items * scale)), (84, 84), "uint8", 4, game, subtract_background)

    small, atari = vectors(1_000_000), screens(20_000)
    require_memory(max(small.items * 1200, atari.items * 200_000), "the benchmark", "lower --scale")
    missing = missing_peers(PEERS)
    names = [name for name in CONTENDERS if not name.startswith(tuple(missing))]
    return {
        "hardware": hardware(),
        "versions": versions(*PEERS.values()),
        "cases": _compare("4 floats", small, (32, 512), [n for n in names if n not in FOR_FRAMES_ONLY], seconds)
        + _compare("Atari", atari, (32,), names, seconds),
        "bytes_per_step": {
            name: in_new_process(_bytes_per_step, name, atari) for name in names if name != "plain copy"
        },
        "games": [
            in_new_process(_game, screens(100_000, game, subtract), seconds)
            for game in GAMES
            for subtract in (False, True)
        ],
        "scaling": _scaling(sorted({vectors(10**power) for power in (4, 5, 6, 7)}), seconds),
        "skipped": list(missing.values()),
    }


def _compare(
    label: str, work: Workload, batch_sizes: Iterable[int], names: list[str], seconds: float
) -> list[dict[str, Any]]:
    tell(f"{label}: filling {len(names)} buffers with {work.items:,} items")
    contenders = {name: CONTENDERS[name](work) for name in names}
    # Adding comes last, as some contenders repeat one step.
    cases = {
        f"sample + update {size}": {name: _learning(contender, size) for name, contender in contenders.items()}
        for size in batch_sizes
    } | {"add one step": {name: contender.add for name, contender in contenders.items()}}
    return [
        {"name": f"{label}, {name}", "items": work.items, "microseconds": _microseconds(calls, seconds)}
        for name, calls in cases.items()
    ]


def _scaling(workloads: list[Workload], seconds: float) -> list[dict[str, Any]]:
    """Batches of 32. The plain copy does the same work at every size, so it shows what the caches cost."""
    rows = []
    for work in workloads:
        tell(f"scaling: {work.items:,} items")
        calls = {name: _learning(CONTENDERS[name](work), 32) for name in (RAW, "plain copy")}
        rows.append({"items": work.items, "microseconds": _microseconds(calls, seconds)})
    return rows


def _filled(name: str, work: Workload) -> tuple[Contender, float]:
    """A full buffer, and the resident bytes that each of its steps added to the process."""
    CONTENDERS[name](replace(work, items=8))  # imports its library
    work.episode()
    before = psutil.Process().memory_info().rss
    contender = CONTENDERS[name](work)
    return contender, (psutil.Process().memory_info().rss - before) / work.items


def _bytes_per_step(name: str, work: Workload) -> float:
    tell(f"memory: {name}")
    if name in SMALL:
        work = replace(work, items=10 * work.items)
    return _filled(name, work)[1]


def _game(work: Workload, seconds: float) -> dict[str, Any]:
    """Our compressed store beside our raw one."""
    tell(f"compression: {work.game}" + " without its background" * work.subtract_background)
    compressed, size = _filled(COMPRESSED, work)
    calls = {RAW: _learning(CONTENDERS[RAW](work), 32), COMPRESSED: _learning(compressed, 32)}
    return {
        "game": work.game,
        "subtract_background": work.subtract_background,
        "items": work.items,
        "bytes_per_step": size,
        "microseconds": _microseconds(calls, seconds),
    }


def _learning(contender: Contender, size: int) -> Callable[[], None]:
    return partial(contender.learn, np.random.default_rng(0).uniform(0.01, 2, size).astype(np.float32))


def _microseconds(calls: dict[str, Callable[[], None]], seconds: float) -> dict[str, float]:
    return {name: 1e6 * each for name, each in seconds_in_turns(calls, seconds, ROUNDS, time.thread_time).items()}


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


def _draw_chart(result: dict[str, Any], path: Path) -> None:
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
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=110)
