import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn._ext import kernels


@pytest.fixture(autouse=True)
def restore_switches():
    enabled, name, threads = ops.kernels_enabled(), ops.instruction_set(), ops.get_threads()
    ops.set_kernels(True)
    ops.clear_fallbacks()
    yield
    ops.dispatch.add_backend(np.ndarray, kernels)
    ops.set_kernels(enabled)
    kernels.use_instruction_set(name)
    kernels.set_threads(threads)
