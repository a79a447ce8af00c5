"""Network blocks over ordinary Chainer links: compiled kernels on the CPU, stock Chainer anywhere else."""

from chainerdqn.ops.blocks import batch_norm, conv_block, dense, dueling, layer_norm, noisy_dense
from chainerdqn.ops.dispatch import clear_fallbacks, fallbacks
from chainerdqn.ops.optimizers import Adam, RMSpropGraves
from chainerdqn.ops.runtime import get_threads, instruction_set, kernels_enabled, set_kernels, set_threads

__all__ = [
    "Adam",
    "RMSpropGraves",
    "batch_norm",
    "clear_fallbacks",
    "conv_block",
    "dense",
    "dueling",
    "fallbacks",
    "get_threads",
    "instruction_set",
    "kernels_enabled",
    "layer_norm",
    "noisy_dense",
    "set_kernels",
    "set_threads",
]
