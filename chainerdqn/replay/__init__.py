"""Experience replay on NumPy arrays. It imports no Chainer, so it serves PyTorch and JAX as well."""

from chainerdqn._ext.replay import SumTree
from chainerdqn.replay.buffer import Batch, ReplayBuffer

__all__ = ["Batch", "ReplayBuffer", "SumTree"]
