"""The buffer serves other frameworks, and leaves Chainer unimported."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = """
import runpy, sys
import numpy as np

class NumpyLearner:
    def act(self, observations):
        return (observations[:, 2] + observations[:, 3] > 0).astype(np.int64)

    def learn(self, batch):
        return np.abs(batch.returns + batch.discounts)

example = runpy.run_path("scripts/replay_with_pytorch.py")
learner = example["TorchLearner"]() if sys.argv[1] == "torch" else NumpyLearner()
print(example["train"](learner, 4000))
assert "chainer" not in sys.modules
"""
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")


@pytest.mark.parametrize("framework", ["numpy", "torch"])
def test_the_example_balances_the_pole_without_chainer(framework):
    if framework == "torch" and (SANITIZED or importlib.util.find_spec("torch") is None):
        pytest.skip("needs PyTorch, without sanitizers")
    command = [sys.executable, "-c", PROGRAM, framework]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=300, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) > 50  # random play lasts 22 steps


def test_the_manuals_examples_run():
    manual = (Path(__file__).parents[2] / "docs" / "replay.md").read_text(encoding="utf-8")
    names, sizes = {}, []
    for example in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
        exec(example, names)
        sizes.append(len(names["buffer"]))
    assert len(names["batch"].keys) == 32
    assert sizes[1] > 7000
