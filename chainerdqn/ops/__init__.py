"""Network blocks over ordinary Chainer links: compiled kernels on the CPU, stock Chainer anywhere else."""

from chainerdqn.ops.blocks import (
    batch_norm,
    conv_block,
    dense,
    dueling,
    fovea,
    gru,
    join,
    layer_norm,
    mix,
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

# These are public. The other names above serve the rest of the package.
__all__ = ["fallback_report", "instruction_set", "set_kernels", "set_threads"]
