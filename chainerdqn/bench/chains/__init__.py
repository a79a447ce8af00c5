"""Plain chains and old programs, on the kernels and on stock Chainer."""
