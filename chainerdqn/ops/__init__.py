"""Network blocks over ordinary Chainer links: compiled kernels on the CPU, stock Chainer anywhere else."""

from chainerdqn.ops.autograd.plans import recordable
from chainerdqn.ops.blocks import (
    batch_norm,
    conv_block,
    dense,
    dueling,
    join,
    layer_norm,
    noisy_dense,
    product,
    swap_last_axes,
)
from chainerdqn.ops.dispatch import (
    clear_fallbacks,
    fallback_report,
    fallbacks,
    get_threads,
    instruction_set,
    kernels_enabled,
    set_kernels,
    set_threads,
)
from chainerdqn.ops.intercept import route_chainer, routed
from chainerdqn.ops.optimizers import Adam, RMSpropGraves, forget_moments, make_moments

__all__ = [
    "Adam",
    "RMSpropGraves",
    "batch_norm",
    "clear_fallbacks",
    "conv_block",
    "dense",
    "dueling",
    "fallback_report",
    "fallbacks",
    "forget_moments",
    "get_threads",
    "instruction_set",
    "join",
    "kernels_enabled",
    "layer_norm",
    "make_moments",
    "noisy_dense",
    "product",
    "recordable",
    "route_chainer",
    "routed",
    "set_kernels",
    "set_threads",
    "swap_last_axes",
]
