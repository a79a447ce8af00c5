"""The CuPy path with no GPU. The stand-in must be there before Chainer is imported, so these start processes."""

import importlib.util
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import BEACON, COMMAND, ROOT

STANDIN = Path(__file__).with_name("standin")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="the stand-in's kernels need a C++ compiler")


def on_standin(*command, fault="", **variables):
    environment = os.environ | {"PYTHONPATH": str(STANDIN), "CUPY_STANDIN_FAULT": fault} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs_compiler
@pytest.mark.parametrize(
    "selection",
    [
        "test_kernels or test_emulator or test_other_tasks",
        "test_learner",
        "test_device and resumes",
        "test_device and not resumes",
    ],
)
@pytest.mark.slow
def test_the_gpu_tests_pass_on_the_standin(selection, tmp_path):
    # With no --basetemp, it would spend many seconds on deleting the folders of earlier runs.
    pytest_flags = "-q", "-m", "gpu", "-k", selection, "-p", "no:cacheprovider", "--basetemp", tmp_path / "inner"
    result = on_standin(sys.executable, "-m", "pytest", *pytest_flags, STANDIN.parent)
    assert result.returncode == 0 and "skipped" not in result.stdout, result.stdout + result.stderr


@needs_compiler
@pytest.mark.slow
def test_the_gpu_check_writes_its_report_and_says_that_it_was_no_gpu(tmp_path):
    command = sys.executable, ROOT / "scripts" / "check_gpu.py", "--rehearse", "--out", "report.md"
    result = on_standin(*command, PYTEST_ADDOPTS=f"-k dueling_head --basetemp '{tmp_path}/inner'")
    assert result.returncode == 0, result.stdout + result.stderr
    report = Path("report.md").read_text()
    assert all(words in report for words in ("not a GPU", "4 passed", "| mlp ", "| mspacman "))


SMALL_RUN = *COMMAND, "train", "mlp", "--hidden", "8", "--batch-size", "4", "--warmup", "10", "--steps", "20"


@needs_compiler
@pytest.mark.parametrize(("fault", "cause"), [("wrong-kernel", "the gradient of /"), ("no-compiler", "NVRTC_ERROR")])
@pytest.mark.slow
def test_kernels_that_fail_their_check_give_way_to_stock_chainer(fault, cause):
    result = on_standin(*SMALL_RUN, "--device", "cuda", "--out", "checked", fault=fault)
    assert result.returncode == 0 and result.stderr.count("warning") == 1 and cause in result.stderr, result.stderr
    on_standin(*SMALL_RUN, "--device", "cuda", "--out", "stock", "--no-kernels")
    assert Path("checked/model.npz").read_bytes() == Path("stock/model.npz").read_bytes()


@needs_compiler
def test_a_healthy_run_reports_no_fallback():
    result = on_standin(*SMALL_RUN, "--device", "cuda", CHAINERDQN_FALLBACKS="1")
    assert result.returncode == 0 and "Nothing fell back" in result.stderr, result.stderr


@needs_compiler
@pytest.mark.slow
def test_the_check_covers_the_frames_that_stay_on_the_gpu():
    small = "--env", BEACON, "--channels", "2", "2", "--hidden", "4", "--batch-size", "4", "--steps", "1"
    result = on_standin(*COMMAND, "train", "quick", *small, "--device", "cuda", fault="wrong-frames")
    assert result.returncode == 0 and "failed their check" in result.stderr, result.stderr


@needs_compiler
@pytest.mark.slow
def test_a_kernel_that_stops_the_gpu_names_the_way_around_it():
    result = on_standin(*SMALL_RUN, "--device", "cuda", fault="crashing-kernel")
    assert result.returncode == 1 and result.stderr.count("\n") == 1 and "--no-kernels" in result.stderr, result.stderr


SECOND_GPU = """
import chainerdqn, cupy
chainerdqn.train("async", env="chainerdqn/Beacon-v0", actors=2, steps=4, update_every=1, kernels=False, device="cuda:1")
print(cupy.ledger.contexts)
"""


@needs_compiler
@pytest.mark.slow
def test_a_run_on_the_second_gpu_never_touches_the_first():
    assert on_standin(sys.executable, "-c", SECOND_GPU).stdout == "{1}\n"


MISUSES = """
import cupy, numpy, pytest
host, device = numpy.ones(2), cupy.ones(2)
for misuse in (lambda: device + host, lambda: host * device, lambda: numpy.asarray(device), lambda: cupy.exp(host)):
    pytest.raises(TypeError, misuse)
with cupy.cuda.Device(1):
    pytest.raises(ValueError, device.sum)
device[device > 0], float(device[0]), bool(device[0])
print(cupy.ledger.synchronisations)
"""


def test_the_standin_is_strict():
    assert on_standin(sys.executable, "-c", MISUSES).stdout == "3\n"


@pytest.mark.parametrize(
    ("fault", "device", "status", "words"),
    [
        ("no-cublas", "cuda", 2, ["libcublas", "pip install"]),
        ("no-nvrtc", "cuda", 2, ["libnvrtc", "pip install"]),
        ("old-card", "cuda", 2, ["is sm_70", "NVRTC 13 starts at sm_75", "pip uninstall cupy-cuda13x", "[cuda12]"]),
        ("no-driver", "cuda", 2, ["driver is missing or too old", "install a current driver"]),
        ("no-device", "cuda", 2, ["sees no GPU", "CUDA_VISIBLE_DEVICES"]),
        ("", "cuda:2", 2, ["no GPU number 2", "cuda:0 to cuda:1"]),
        ("out-of-memory", "cuda", 1, ["GPU is out of memory", "--batch-size"]),
        ("out-of-memory", "auto", 0, ["device: cpu, since cuda:0", "too little free memory"]),
        ("no-driver", "auto", 0, ["device: cpu (no GPU is usable: the NVIDIA driver is missing"]),
    ],
)
def test_each_obstacle_has_its_own_message(fault, device, status, words):
    result = on_standin(
        *COMMAND, "train", "mlp", "--hidden", "600", "600", "--steps", "5", "--device", device, fault=fault
    )
    assert result.returncode == status and all(word in result.stderr for word in words), result.stderr
    assert status == 0 or result.stderr.count("\n") == 1


@pytest.mark.skipif(importlib.util.find_spec("cupy") is not None, reason="CuPy is installed")
def test_without_cupy(cli):
    cli("train", "mspacman", "--device", "cuda").refused("CuPy is not installed", "cuda12")
