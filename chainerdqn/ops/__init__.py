"""Network blocks over ordinary Chainer links: compiled kernels on the CPU, stock Chainer anywhere else."""

from chainerdqn.ops.adam import Adam
from chainerdqn.ops.blocks import batch_norm, conv_block, dense, dueling, layer_norm, noisy_dense, reshape
from chainerdqn.ops.graph import backward
from chainerdqn.ops.runtime import get_threads, instruction_set, kernels_enabled, set_kernels, set_threads

__all__ = [
    "Adam",
    "backward",
    "batch_norm",
    "conv_block",
    "dense",
    "dueling",
    "get_threads",
    "instruction_set",
    "kernels_enabled",
    "layer_norm",
    "noisy_dense",
    "reshape",
    "set_kernels",
    "set_threads",
]
