"""Trains a network on the CuPy stand-in, through a backend that hands its arrays to the CPU's kernels."""

import types

import chainer
import cupy
import numpy as np
from cupy._arrays import unwrap, wrap

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn.networks import QNetwork
from chainerdqn.networks.qnetwork import Layout


def on_device(kind):
    class Layer:
        def __init__(self, *arguments):
            self.host = kind(*unwrap(arguments))

        def __getattr__(self, name):
            return wrap(getattr(self.host, name))

        def backward(self, gy, want_gx):
            return wrap(self.host.backward(unwrap(gy), want_gx))

    return Layer


def trained(device):
    rng = np.random.default_rng(0)
    layout = Layout(
        observation=(2, 9, 9), actions=3, convolutions=((4, 3, 2, 0),), batch_norm=True, goal_size=2, dueling=True
    )
    model = QNetwork(layout, rng).to_device(device)
    optimizer = ops.Adam().setup(model)
    for _ in range(2):
        x, goal = (model.device.send(rng.random(shape, np.float32)) for shape in [(4, 2, 9, 9), (4, 2)])
        with chainer.using_device(model.device):
            q = model(x, goal)
            assert q.device == model.device
            optimizer.cleargrads()
            q.grad = q.array
            q.backward()
            optimizer.update()
    return [parameter.array for parameter in model.to_device("@numpy").params()]


layers = {name: on_device(getattr(kernels, name)) for name in ("Convolution", "Dense", "Normalization", "Dueling")}
backend = types.SimpleNamespace(**layers, adam_step=lambda *arguments: kernels.adam_step(*unwrap(arguments)))
ops.dispatch.add_backend(cupy.ndarray, backend)
del chainer.Variable.backward
np.testing.assert_equal(trained("@cupy:1"), trained("@numpy"))
assert not ops.fallbacks()
