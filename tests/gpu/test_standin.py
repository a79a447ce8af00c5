"""The CuPy path with no GPU. The stand-in must be there before Chainer is imported, so these start processes."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..support import COMMAND, ROOT

STANDIN = Path(__file__).with_name("standin")
needs_compiler = pytest.mark.skipif(not shutil.which("c++"), reason="the stand-in's kernels need a C++ compiler")


def on_standin(*command, fault=""):
    environment = os.environ | {"PYTHONPATH": str(STANDIN), "CUPY_STANDIN_FAULT": fault}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@needs_compiler
def test_the_gpu_check_passes_on_the_standin_and_says_that_it_was_no_gpu():
    result = on_standin(sys.executable, ROOT / "scripts" / "check_gpu.py", "--rehearse", "--out", "report.md")
    assert result.returncode == 0, result.stdout + result.stderr
    report = Path("report.md").read_text()
    assert "not a GPU" in report and "skipped" not in re.search(r"\d+ passed.*", report)[0]
    assert all(f"| {recipe} " in report for recipe in ("mspacman", "nature", "quick"))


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
        ("no-driver", "cuda", 2, ["driver is missing or too old", "install a current driver"]),
        ("no-device", "cuda", 2, ["sees no GPU", "CUDA_VISIBLE_DEVICES"]),
        ("", "cuda:2", 2, ["no GPU number 2", "cuda:0 to cuda:1"]),
        ("out-of-memory", "cuda", 1, ["GPU is out of memory", "--batch-size"]),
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
