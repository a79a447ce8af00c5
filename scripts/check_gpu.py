"""Run the GPU tests and benchmarks, and write one report. Needs a checkout, and the extras `test` and `cuda12`."""

import argparse
import subprocess
import sys
import traceback
from pathlib import Path

import benchmark_gpu

from chainerdqn import RunError
from chainerdqn.cli import exit_status
from chainerdqn.cli.commands import about_installation
from chainerdqn.ops.devices import select_device

TESTS = Path(__file__).resolve().parents[1] / "tests"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default="gpu-report.md", help="the report (default: gpu-report.md)")
    parser.add_argument("--device", default="cuda", help="cuda or cuda:N, for the benchmarks")
    parser.add_argument("--rehearse", action="store_true", help="benchmark a few steps only, to try this script")
    options = parser.parse_args()
    select_device(options.device)

    def report(title: str, text: str) -> None:
        # Written part by part, so that a crash leaves what was found so far.
        with options.out.open("a", encoding="utf-8") as file:
            for place in (file, sys.stdout):
                print(f"## {title}\n\n{text}\n", file=place, flush=True)

    options.out.write_text("# GPU check\n\n")
    report("Installation", "\n".join(f"- {name}: {value}" for name, value in about_installation().items()))
    flags = ["-q", "-m", "gpu", "-rfEs", "--tb=short", "-p", "no:cacheprovider"]
    # Old programs use more of CuPy than a stand-in has.
    paths = [TESTS / "gpu", *([] if options.rehearse else [TESTS / "compat" / "test_gpu_code.py"])]
    # With -P, a checkout that was never built does not hide the installed package.
    command = [sys.executable, "-P", "-m", "pytest", *flags, *map(str, paths)]
    tests = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    report("Tests", f"```\n{tests.stdout}```")
    failed = tests.returncode != 0
    try:
        result = benchmark_gpu.run(options.device, rehearse=options.rehearse)
        title = "Rehearsal, whose figures mean nothing," if options.rehearse else "Benchmarks"
        report(f"{title} on {result['device']}, CuPy {result['versions']['cupy']}", benchmark_gpu.table(result))
        failed |= bool(result["failures"])
    except Exception:
        report("Benchmarks", f"```\n{traceback.format_exc()}```")
        failed = True
    if failed:
        raise RunError(f"the check failed; {options.out} says where")


if __name__ == "__main__":
    sys.exit(exit_status(main))
