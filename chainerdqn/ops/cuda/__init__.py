"""The backend for CuPy arrays: the border of the kernels in ext/cuda. Importing it needs CuPy.

It has the interface of the CPU's kernels. Nothing here waits for the device or calls cuBLAS, so a whole
update can be recorded as a CUDA graph.
"""

from chainerdqn.ops.cuda.layers import Convolution, Dense, Dueling, Normalization, q_learning_loss, quantile_loss
from chainerdqn.ops.cuda.optimizers import adam_step, rmsprop_graves_step

__all__ = [
    "Convolution",
    "Dense",
    "Dueling",
    "Normalization",
    "adam_step",
    "q_learning_loss",
    "quantile_loss",
    "rmsprop_graves_step",
]
