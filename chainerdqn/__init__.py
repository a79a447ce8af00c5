"""Deep Q-learning on Chainer and CuPy, with a Cython hot path."""

__version__ = "0.1.0"
