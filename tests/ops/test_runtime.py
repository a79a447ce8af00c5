import multiprocessing
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn._support.errors import InputError

from .oracle import normal


def convolve(seed):
    rng = np.random.default_rng(seed)
    x, w = normal(rng, 8, 8, 20 + seed, 20), normal(rng, 24, 8, 3, 3)
    layer = kernels.Convolution(x, w, None, 1, 1, 0.1, (2, 2), 1.0, True)
    return b"".join(array.tobytes() for array in (layer.y, *layer.backward(layer.y, True)))


def test_callers_in_many_threads_get_the_same_bits():
    kernels.set_threads(1)
    expected = [convolve(seed) for seed in range(8)]
    kernels.set_threads(4)
    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(convolve, list(range(8)) * 10)) == expected * 10


@pytest.mark.forks_beside_threads
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_call_can_use_threads():
    kernels.set_threads(3)
    expected = convolve(0)
    with ThreadPoolExecutor(1) as background:
        background.map(convolve, [0] * 50)
        child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(convolve(0) != expected))
        child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_set_threads_sets_blas_too():
    with threadpoolctl.threadpool_limits():
        ops.set_threads(1)
        pools = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
        assert {ops.get_threads(), *(pool["num_threads"] for pool in pools)} == {1}
    with pytest.raises(InputError, match="at least 1"):
        ops.set_threads(0)


def switches_under(**environment):
    code = "from chainerdqn import ops; print(ops.instruction_set(), ops.kernels_enabled(), ops.get_threads())"
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


def test_the_environment_sets_the_switches():
    narrowest = kernels.instruction_sets()[0]
    child = switches_under(CHAINERDQN_ISA=narrowest, CHAINERDQN_KERNELS="0", OMP_NUM_THREADS="1")
    assert child.stdout == f"{narrowest} False 1\n"


def test_a_missing_instruction_set_is_ignored_with_a_warning():
    child = switches_under(CHAINERDQN_ISA="mmx", CHAINERDQN_KERNELS="1")
    assert child.stdout.startswith(f"{kernels.instruction_sets()[-1]} True")
    assert "CHAINERDQN_ISA=mmx is ignored" in child.stderr
