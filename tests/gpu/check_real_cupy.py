"""What the real CuPy can show with no GPU: `make check-cupy`.

The GPU check runs on the stand-in, which logs every name, argument and kernel. Each call is then held against
the real signature, and each kernel goes through CuPy's own code generator and NVRTC.
"""

import functools
import importlib
import inspect
import json
import os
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
    from cupy_backends.cuda.libs import nvrtc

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
    program = nvrtc.createProgram(source, f"{real.name}.cu", [], [])
    try:
        nvrtc.compileProgram(program, options + [f"-I{folder}" for folder in folders])
    except nvrtc.NVRTCError:
        return nvrtc.getProgramLog(program)
    return None if nvrtc.getCUBIN(program) else "no machine code came out"


def problem_with_cpu_training(scratch):
    command = [sys.executable, "-W", "error", "-m", "chainerdqn", "train", "mlp", "--steps", "2000"]
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run(command, env=environment, cwd=scratch, capture_output=True, text=True)
    print(result.stderr + result.stdout, end="")
    fell_back = "device: cpu (no GPU is usable: the NVIDIA driver" in result.stderr
    return None if result.returncode == 0 and fell_back else "it did not fall back to the CPU for want of a driver"


def main():
    with tempfile.TemporaryDirectory() as scratch:
        calls, kernels = log_from_standin(Path(scratch))
        problems = {"training": problem_with_cpu_training(scratch)}
    problems |= {str(call): problem_with(*call) for call in calls}
    for number, kernel in enumerate(kernels):
        for architecture in ARCHITECTURES:
            problems[f"{number} {kernel['definition']['name']} sm_{architecture}"] = compile_kernel(
                kernel, architecture
            )

    broken = kernels[0] | {"definition": kernels[0]["definition"] | {"operation": "no_such_function()"}}
    controls = [problem_with("cupy.no_such_name", 0), problem_with("cupy.ones", 1, "bad"), compile_kernel(broken, "90")]
    problems["controls"] = None if all(controls) else "a fault that was planted went unnoticed"
    failures = [f"{what}: {problem}" for what, problem in problems.items() if problem]
    version = importlib.import_module("cupy").__version__
    print(
        *failures,
        f"CuPy {version}: {len(calls)} forms of call, {len(kernels)} kernels, {len(failures)} problems",
        sep="\n",
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
