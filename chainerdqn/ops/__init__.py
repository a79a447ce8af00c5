"""Network blocks over ordinary Chainer links: compiled kernels on the CPU, stock Chainer anywhere else."""

from chainerdqn.ops.adam import Adam
from chainerdqn.ops.runtime import get_threads, instruction_set, kernels_enabled, set_kernels, set_threads
from chainerdqn.ops.stock import batch_norm, conv_block, dense, dueling, layer_norm, noisy_dense

__all__ = [
    "Adam",
    "batch_norm",
    "conv_block",
    "dense",
    "dueling",
    "get_threads",
    "instruction_set",
    "kernels_enabled",
    "layer_norm",
    "noisy_dense",
    "set_kernels",
    "set_threads",
]
