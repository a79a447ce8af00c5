"""Choosing the learner for a model: on a GPU, the one with our kernels if they pass their check."""

import contextlib
import functools
import gc
from typing import Any

import numpy as np
from chainer.backends import cuda

from chainerdqn import ops
from chainerdqn._support.errors import RunError, first_line
from chainerdqn._support.messages import tell
from chainerdqn.agent.cuda.check import require_agreement, trial
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective, QLearning
from chainerdqn.envs.signature import Signature
from chainerdqn.networks import Network
from chainerdqn.ops.autograd.plans import is_recordable
from chainerdqn.ops.devices import is_out_of_gpu_memory
from chainerdqn.ops.dispatch import add_backend, remove_backend, uncounted

# Stock Chainer's convolutions take far more memory than ours.
_MOST_CHECKED_ROWS = 128


def make_learner(
    model: Network,
    optimizer: Any,
    objective: Objective,
    rng: np.random.Generator,
    signature: Signature,
    batch_size: int,
    resources: contextlib.ExitStack,
) -> Learner:
    """The kernels serve CuPy arrays until `resources` is closed."""
    if model.xp is np or not ops.kernels_enabled() or not is_recordable(model):
        return Learner(model, optimizer, objective, rng)
    resources.callback(remove_backend, cuda.ndarray)
    try:
        kind = _checked_kind(model, optimizer, objective, signature, min(batch_size, _MOST_CHECKED_ROWS))
    except Exception as error:
        remove_backend(cuda.ndarray)
        if is_out_of_gpu_memory(error):
            raise
        _require_working_gpu(error)
        _warn_once(f"warning: our GPU kernels failed their check, so stock Chainer runs instead: {first_line(error)}")
        kind = Learner
    return kind(model, optimizer, objective, rng)


@uncounted()
def _checked_kind(
    model: Network, optimizer: Any, objective: Objective, signature: Signature, rows: int
) -> type[Learner]:
    from chainerdqn.agent.cuda.learner import GpuLearner
    from chainerdqn.ops import cuda as backend

    # Parts that do not allow recording may keep state, so ours stand in for them.
    optimizer = optimizer if type(optimizer) in (ops.Adam, ops.RMSpropGraves) else ops.Adam()
    objective = objective if is_recordable(objective) else QLearning()
    remove_backend(cuda.ndarray)
    stock = trial(Learner, model, optimizer, objective, signature, rows)
    add_backend(cuda.ndarray, backend)
    require_agreement(trial(GpuLearner, model, optimizer, objective, signature, rows), stock)
    release_memory()
    return GpuLearner


def release_memory() -> None:
    """Of trials, and of any earlier learner with its frames."""
    gc.collect()
    cuda.cupy.get_default_memory_pool().free_all_blocks()


def _require_working_gpu(cause: Exception) -> None:
    """After some errors, such as a bad address, CUDA refuses all further work in the process."""
    try:
        cuda.Device().synchronize()
    except Exception:
        raise RunError(f"our kernels stopped the GPU ({first_line(cause)})", "start again with --no-kernels") from cause


_warn_once = functools.cache(tell)
