import chainer
import numpy as np
import pytest

import chainerdqn
from chainerdqn.agent import Learner
from chainerdqn.networks import Layout, QNetwork, as_network
from chainerdqn.networks.inference import predict
from chainerdqn.networks.units import Standardizer, ValueUnits, centres_and_spreads
from chainerdqn.replay import Batch

from ..support import Tiny

UNITS = ValueUnits(scale=250.0, knee=0.05, idle_value=-3.0)
X = np.float32([[0.5, -1], [40, 2], [-1e6, 0], [0, 0]])


def network():
    layout = Layout(observation=(2,), actions=3, hidden=(8,), standardize=True, input_knee=3)
    model = QNetwork(layout, np.random.default_rng(0))
    model.value_units = UNITS
    return model


def test_values_outputs_and_slopes_agree():
    units, outputs = ValueUnits(scale=1e-3, knee=12.0), np.linspace(-60, 60, 241)
    values = units.values(outputs)
    np.testing.assert_allclose(values[abs(outputs) <= 12], outputs[abs(outputs) <= 12] * 1e-3)
    np.testing.assert_allclose(units.outputs(values), outputs, atol=1e-9)
    np.testing.assert_allclose(units.variable(chainer.Variable(outputs)).array, values, atol=1e-12)
    np.testing.assert_allclose(units.slopes(values), (units.values(outputs + 1e-7) - values) / 1e-7, rtol=1e-4)


def test_a_model_gives_the_same_values_however_it_is_asked():
    chainerdqn.save_model(model := network(), "model.npz")
    expected = UNITS.values(model.q_values(X).array)
    assert abs(expected).max() > 250 * 0.1
    with chainerdqn.ops.dispatch.kernels_switched(False):
        stock = model(X).array
    one_by_one = [chainerdqn.load_agent("model.npz").q_values(row) for row in X]
    for found in stock, predict(model, X), chainerdqn.load_model("model.npz")(X).array, one_by_one:
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_so_do_its_exports():
    torch, onnxruntime, model = pytest.importorskip("torch"), pytest.importorskip("onnxruntime"), network()
    session = onnxruntime.InferenceSession(chainerdqn.export_onnx(model, "model.onnx"))
    module = chainerdqn.load_agent(model).to_torch()
    for found in session.run(None, {"observations": X})[0], module(torch.tensor(X)).detach():
        np.testing.assert_allclose(found, predict(model, X), rtol=1e-4)


def test_a_users_chain_keeps_its_units_in_its_file():
    chain = Tiny()
    outputs, as_network(chain).value_units = chain(X[:1]).array, UNITS
    chainerdqn.save_model(chain, "own.npz")
    agent = chainerdqn.load_agent(chainerdqn.load_model("own.npz", into=Tiny()))
    np.testing.assert_allclose(agent.q_values(X[0]), UNITS.values(outputs)[0], rtol=1e-5)


def test_a_model_within_a_users_chain_gives_a_loss_the_values_that_it_gives_in_play():
    chain, seen = chainer.Sequential(network()), []

    def loss(online, target, batch):
        seen.extend([online(X).array, target(X).array])
        return chainer.functions.sum(online(batch.observations)), batch.returns

    ones = np.ones(len(X), np.float32)
    batch = Batch(np.arange(len(X)), X, np.zeros(len(X), int), ones, ones, X, ones, None)
    Learner(chain, chainer.optimizers.SGD(0), loss).update(batch)
    np.testing.assert_allclose(seen, [predict(chain, X)] * 2, rtol=1e-5)


def test_a_feature_keeps_its_units_while_it_rests_at_0():
    standardizer, samples = Standardizer((1,), knee=3), np.zeros((100, 1), np.float32)
    standardizer.follow(samples + 1e-6 * (np.arange(100) < 5)[:, None], 0.0)
    before = standardizer.input_factor.copy()
    standardizer.follow(samples, 1.0)
    assert standardizer.input_factor == before > 1e6


def test_centres_and_spreads_ignore_outliers_and_leave_flags():
    samples = np.zeros((2000, 5))
    samples[:, 0] = samples[:, 1] = np.random.default_rng(0).normal(7, 2, 2000)
    samples[::25, 1], samples[::2, 2], samples[0, 3], samples[:, 4] = -9999, 1, 90, 500
    centres, spreads = centres_and_spreads(samples)
    np.testing.assert_allclose(centres, [7, 7, 0, 0.045, 500], rtol=0.06)
    np.testing.assert_allclose(spreads, [2.2, 2.5, 1, 60, 0], rtol=0.1)


def test_inputs_are_followed_when_they_wake_up_but_not_when_they_settle():
    standardizer, noise = Standardizer((3,), knee=3), np.random.default_rng(0).standard_normal((500, 3), np.float32)
    standardizer.follow(noise * np.float32([1e-7, 0, 1]), 0.0)
    later = noise * np.float32([1, 1e-9, 1e-7])
    assert abs(standardizer(later)).max() < 25
    for _ in range(15):
        standardizer.follow(later, 1.0)
    np.testing.assert_allclose(standardizer(later)[:, :2].std(axis=0), 1, atol=0.15)
    assert standardizer.input_factor[2] < 3
