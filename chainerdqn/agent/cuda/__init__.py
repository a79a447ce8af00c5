"""Training on a GPU with our own kernels, once they have agreed with stock Chainer on this very card."""
