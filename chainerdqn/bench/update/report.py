"""The update benchmark's results as Markdown tables."""

from typing import Any

from chainerdqn._support.messages import markdown, rounded

OURS, STOCK, TORCH, JAX, SB3 = "chainerdqn", "stock Chainer", "PyTorch", "JAX", "Stable-Baselines3"
LOOPS = (OURS, "chainerdqn, kernels off", STOCK)
_COMPARISON = [OURS, STOCK, TORCH, JAX, "stock / ours", f"{TORCH} / ours", f"{JAX} / ours"]


def table(result: dict[str, Any]) -> str:
    hardware = result["hardware"]
    updates = [["one update, ms", "threads", "batch", *_COMPARISON, "of peak"]]
    actions = [["one action, ms", "threads", *_COMPARISON]]
    for case in result["cases"]:
        label, share = [case["network"], str(case["threads"])], case["gflops"] / case["peak_gflops"]
        updates.append([*label, str(case["batch"]), *_compared(case["update_ms"]), f"{share:.0%}"])
        actions.append([*label, *_compared(case["action_ms"])])
    peaks = {case["threads"]: case["peak_gflops"] for case in result["cases"]}
    parts = [
        f"{hardware['cpu']}, {hardware['instruction_set']}; " + ", ".join(map(" ".join, result["versions"].items())),
        f"Screens: {result['screens']}.",
        markdown(updates),
        "The peak is that of a large matrix product in BLAS: "
        + ", ".join(f"{peak:.0f} GFLOP/s at threads={threads}" for threads, peak in peaks.items())
        + ". The share counts products in full, even where the kernels skip some.",
        markdown(actions),
    ]
    if result["loops"]:
        heading = ["mspacman's training loop", "threads", "steps/s", "ours / this", "peak MB"]
        parts.append(markdown([heading, *(_loop_row(loop, name) for loop in result["loops"] for name in LOOPS)]))
    if result["nature_loops"]:
        rows = [["nature's training loop, steps/s", "threads", OURS, SB3, f"ours / {SB3}"]]
        for loop in result["nature_loops"]:
            rates = loop[OURS], loop[SB3]
            rows.append(["MsPacman", str(loop["threads"]), *map(rounded, rates), f"{rates[0] / rates[1]:.1f}x"])
        parts.append(markdown(rows))
    return "\n\n".join(parts + [f"Skipped {reason}." for reason in result["skipped"]])


def _compared(times: dict[str, float]) -> list[str]:
    """PyTorch counts with the quicker of its memory formats."""
    torch = min((time for name, time in times.items() if name.startswith(TORCH)), default=None)
    peers = times[STOCK], torch, times.get(JAX)
    return [
        rounded(times[OURS]),
        *("-" if time is None else rounded(time) for time in peers),
        *("-" if time is None else f"{time / times[OURS]:.1f}x" for time in peers),
    ]


def _loop_row(loop: dict[str, Any], name: str) -> list[str]:
    ours, this = (loop[each]["steps_per_second"] for each in (OURS, name))
    return [name, str(loop["threads"]), rounded(this), f"{ours / this:.1f}x", rounded(loop[name]["peak_mb"])]
