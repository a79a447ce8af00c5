"""Training on a GPU with our own kernels, once they have agreed with stock Chainer on this very card."""

from chainerdqn.agent.cuda.start import faster_device, make_learner

__all__ = ["faster_device", "make_learner"]
