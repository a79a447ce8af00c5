"""Training on a GPU with our own kernels, once they have agreed with stock Chainer on this very card."""

from chainerdqn.gpu.start import make_learner

__all__ = ["make_learner"]
