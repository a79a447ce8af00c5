"""The dueling network against a twin that shares no code with it."""

import chainer
import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.recipes.dueling import Dueling

from .oracle import assert_close, normal

torch = pytest.importorskip("torch")


def twin(weights, statistics, pixels, goals, training):
    functional = torch.nn.functional
    h = torch.tensor(pixels, dtype=torch.float64) / 256
    for i, (mean, variance) in enumerate(statistics):
        h = functional.conv2d(h, weights[f"/conv/{i}/W"], stride=2)
        gamma, beta = weights[f"/batch_norm/{i}/gamma"], weights[f"/batch_norm/{i}/beta"]
        h = functional.batch_norm(h, mean, variance, gamma, beta, training).relu()
    h = torch.cat([h.flatten(1), torch.tensor(goals, dtype=torch.float64)], 1)

    def stream(name):
        hidden = functional.linear(h, weights[f"/{name}/0/W"], weights[f"/{name}/0/b"])
        return functional.linear(functional.leaky_relu(hidden), weights[f"/{name}/1/W"], weights[f"/{name}/1/b"])

    advantage = stream("advantage")
    return stream("value") + advantage - advantage.mean(1, keepdim=True)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("kernels", [True, False])
def test_forward_backward_and_statistics(kernels, training):
    ops.set_kernels(kernels)
    rng = np.random.default_rng(0)
    layout = Layout(observation=(4, 84, 84), actions=6, goal_size=4, **Dueling.network.layers())
    model = QNetwork(layout, rng)
    for norm in model.conv_torso.batch_norm:
        for array in norm.gamma.array, norm.beta.array, norm.avg_mean, norm.avg_var:
            array += 0.1 * normal(rng, len(array))
    weights = {name: torch.tensor(p.array).double().requires_grad_() for name, p in model.namedparams()}
    statistics = [[torch.tensor(a).double() for a in (n.avg_mean, n.avg_var)] for n in model.conv_torso.batch_norm]
    pixels = rng.integers(256, size=(3, 4, 84, 84), dtype=np.uint8)
    goals, gradient = normal(rng, 3, 4), normal(rng, 3, 6)

    model.cleargrads()
    with chainer.using_config("train", training):
        values = model(pixels, goals)
    values.grad = gradient
    values.backward()
    expected = twin(weights, statistics, pixels, goals, training)
    expected.backward(torch.tensor(gradient).double())

    assert_close(values.array, expected.detach().float().numpy())
    for name, parameter in model.namedparams():
        assert_close(parameter.grad, weights[name].grad.float().numpy(), 1e-4)
    for norm, (mean, variance) in zip(model.conv_torso.batch_norm, statistics, strict=True):
        assert_close(norm.avg_mean, mean.float().numpy())
        assert_close(norm.avg_var, variance.float().numpy())
