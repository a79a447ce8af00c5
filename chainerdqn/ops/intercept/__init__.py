"""Runs the chains and optimizers that users write with stock Chainer on the kernels."""
