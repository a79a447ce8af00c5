"""What the real CuPy can show with no GPU: `make check-cupy`.

The GPU check runs on the stand-in, which logs every name, argument and kernel. Each call is then held against
the real signature, and each of Chainer's kernels goes through CuPy's own code generator and NVRTC. Our own kernels
are compiled for every card's architecture from sm_60 on that NVRTC knows, and must spill no registers.
"""

import functools
import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
ARCHITECTURES = ("75", "90")


def log_from_standin(scratch):
    environment = os.environ | {"PYTHONPATH": str(HERE / "standin"), "CUPY_STANDIN_LOG": str(scratch)}
    script = HERE.parents[1] / "scripts" / "check_gpu.py"
    command = [sys.executable, script, "--rehearse"]
    rehearsal = subprocess.run(command, env=environment, cwd=scratch, capture_output=True, text=True)
    if rehearsal.returncode:
        sys.exit(rehearsal.stdout + rehearsal.stderr)
    logs = [json.loads(path.read_text()) for path in scratch.glob("*.json")]
    calls = {tuple(call) for log in logs for call in log["calls"]}
    return sorted(calls), [json.loads(kernel) for kernel in sorted({k for log in logs for k in log["kernels"]})]


def problem_with(name, positional, *keywords):
    module, *path = name.split(".")
    try:
        function = functools.reduce(getattr, path, importlib.import_module(module))
    except AttributeError:
        return "does not exist"
    if type(function).__name__ == "ufunc":
        fits = function.nin <= positional <= function.nargs and set(keywords) <= {"out", "dtype", "casting"}
        return None if fits else "does not take these arguments"
    try:
        inspect.signature(function).bind(*range(positional), **dict.fromkeys(keywords))
    except TypeError as error:
        return str(error)
    except ValueError:  # compiled, with its signature in the docstring alone
        missing = [keyword for keyword in keywords if keyword not in function.__doc__.partition("\n")[0]]
        return f"has no argument {missing}" if missing else None
    return None


def compile_kernel(kernel, architecture):
    import cupy
    from cupy._core import _carray, _kernel, _scalar, core

    scalar, array, indexer = 3, 1, 2  # CuPy's kinds of argument
    arguments = [
        _kernel._ArgInfo(scalar, _scalar.CScalar, np.dtype(dtype), 0, True, True)
        if axes is None
        else _kernel._ArgInfo(array, cupy.ndarray, np.dtype(dtype), axes, True, True)
        for dtype, axes in kernel["arguments"]
    ]
    arguments.append(_kernel._ArgInfo(indexer, _carray.Indexer, None, 1, True, True))
    types = _kernel._TypeMap(tuple((name, np.dtype(dtype)) for name, dtype in kernel["types"].items()))
    real = cupy.ElementwiseKernel(**kernel["definition"])
    body = _kernel._get_elementwise_kernel_code(
        tuple(arguments), types, real.params, real.operation, real.name, real.preamble, **real.kwargs
    )
    source = "".join(f"#include <{header}>\n" for header in core._cupy_header_list) + body
    site = Path(cupy.__file__).parents[1]
    headers = site / "cupy" / "_core" / "include"
    folders = [headers, *headers.glob("cupy/_cccl/*/"), *site.glob("nvidia/*/include")]
    options = ["--std=c++17", f"-arch=sm_{architecture}", "--device-as-default-execution-space"]
    is_compiled, log = nvrtc_outcome(source, options + [f"-I{folder}" for folder in folders])
    return None if is_compiled else log or "no machine code came out"


def nvrtc_outcome(source, options):
    from cupy_backends.cuda.libs import nvrtc

    program = nvrtc.createProgram(source, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, options)
    except nvrtc.NVRTCError:
        return False, nvrtc.getProgramLog(program)
    return bool(nvrtc.getCUBIN(program)), nvrtc.getProgramLog(program)


def problem_with_our_kernels(architecture, edit=("", "")):
    from chainerdqn.ops.cuda import launch

    options = [*launch.OPTIONS, f"-arch=sm_{architecture}", "-ftz=true", "--ptxas-options=--verbose"]
    is_compiled, log = nvrtc_outcome(launch.source().replace(*edit), options)
    spills = re.findall(r"properties for (\w+)\n.* (\d+) bytes spill stores", log)
    if not is_compiled or not spills:
        return log or "the assembler said nothing"
    return ", ".join(f"{name} spills {size} bytes" for name, size in spills if int(size))


def problem_with_cpu_training(scratch):
    command = [sys.executable, "-W", "error", "-m", "chainerdqn", "train", "mlp", "--steps", "2000"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, cwd=scratch, capture_output=True, text=True)
    print(result.stderr + result.stdout, end="")
    fell_back = "device: cpu (no GPU is usable: the NVIDIA driver" in result.stderr
    return None if result.returncode == 0 and fell_back else "it did not fall back to the CPU for want of a driver"


def problem_with_importing():
    """With no `-W error`, under which Chainer would take a warning for a failed import and say nothing."""
    result = subprocess.run([sys.executable, "-c", "import chainerdqn, chainer"], capture_output=True, text=True)
    return result.stderr + result.stdout


OLD_PROGRAM = """
import chainerdqn; chainerdqn.compat.enable()
import cupy as cp, numpy as np

class Watched(cp.ndarray):
    def __cupy_override_elementwise_kernel__(self, ufunc, *operands, **options):
        seen.append("".join(each.dtype.char for each in operands))
        return self

memory = cp.cuda.MemoryPointer(cp.cuda.UnownedMemory(4096, 8, None, 0), 0)
mask, ram, x = (Watched((2,), dtype, memory) for dtype in "?Bf")
half, seen = np.float64(0.5), []
x / half, half * x, ram * 256, ram & 511, cp.where(mask, ram, -1), cp.clip(x, half, half), np.maximum(x, half)
assert seen == ["ff", "ff", "BH", "Bh", "?Bh", "fff", "ff"] and cp.float is float, seen
"""


def problem_with_old_programs():
    """CuPy hands a subclass the operands that reach a ufunc, before it needs a driver."""
    environment = os.environ | {"CHAINERDQN_COMPAT_GPU": "1"}
    return subprocess.run([sys.executable, "-c", OLD_PROGRAM], env=environment, capture_output=True, text=True).stderr


def main():
    with tempfile.TemporaryDirectory() as scratch:
        calls, kernels = log_from_standin(Path(scratch))
        problems = {"training": problem_with_cpu_training(scratch)}
    problems |= {"importing": problem_with_importing(), "old programs": problem_with_old_programs()}
    problems |= {str(call): problem_with(*call) for call in calls}
    for number, kernel in enumerate(kernels):
        for architecture in ARCHITECTURES:
            problems[f"{number} {kernel['definition']['name']} sm_{architecture}"] = compile_kernel(
                kernel, architecture
            )

    known = importlib.import_module("cupy").cuda.nvrtc.getSupportedArchs()
    ours = [number for number in known if number >= 60 and number != 62]  # sm_62 is no card, but a Jetson's chip
    problems |= {f"our kernels on sm_{number}": problem_with_our_kernels(number) for number in ours}

    problems |= {
        name: problem_with(name, 0) for name in ("cupy.cuda.nvrtc.getVersion", "cupy.cuda.nvrtc.getSupportedArchs")
    }

    broken = kernels[0] | {"definition": kernels[0]["definition"] | {"operation": "no_such_function()"}}
    controls = [problem_with("cupy.no_such_name", 0), problem_with("cupy.ones", 1, "bad"), compile_kernel(broken, "90")]
    controls.append("spills" in problem_with_our_kernels(90, edit=("(THREADS, 2)", "(THREADS, 8)")))
    problems["controls"] = None if all(controls) else "a fault that was planted went unnoticed"
    failures = [f"{what}: {problem}" for what, problem in problems.items() if problem]
    version = importlib.import_module("cupy").__version__
    print(
        *failures,
        f"CuPy {version}: {len(calls)} forms of call, {len(kernels)} kernels of Chainer's",
        f"ours on sm_{ours[0]} to sm_{ours[-1]}; {len(failures)} problems",
        sep="\n",
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
