import copy
import gc
import weakref

import chainer
import chainer.links as L
import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.networks.inference import predict

from .oracle import assert_close, normal

PIXELS = {"observation": (4, 36, 36), "convolutions": ((16, 4, 4, 0), (32, 3, 3, 0))}


def network(**layout):
    defaults = {"observation": (5,), "actions": 3, "hidden": (64, 32), "scale": 1.0}
    return QNetwork(Layout(**defaults | layout), np.random.default_rng(0))


def one_pass(model, x):
    model.cleargrads()
    y = model.outputs(x, None, np.random.default_rng(0))
    label, y.grad = y.creator_node.label, np.cos(y.array)
    y.backward()
    return label, [y.array, *(parameter.grad for parameter in model.params())]


@pytest.mark.parametrize(
    ("layout", "is_planned"),
    [
        ({}, True),
        ({"dueling": True, "branch": 16, "slope": 0.1}, True),
        ({"layer_norm": True, "standardize": True}, True),
        ({"hidden": (512, 128)}, True),
        ({"quantiles": 4, "dueling": True}, True),
        ({"atoms": 5}, True),
        (PIXELS | {"layer_norm": True, "dueling": True}, True),
        (PIXELS | {"channel_norm": True}, True),
        (PIXELS | {"batch_norm": True}, False),
        ({"noise": 0.5}, False),
        ({"quantiles": 4, "implicit": True}, False),
    ],
)
def test_a_planned_pass_has_the_bits_of_any_other(layout, is_planned, monkeypatch):
    planned, fresh, rng = network(**layout), network(**layout), np.random.default_rng(1)
    first, second = normal(rng, 2, 32, *planned.observation_shape)
    (first_label, _), (label, results) = one_pass(planned, first), one_pass(planned, second)
    assert label == first_label and (label == "PlannedPass") == is_planned
    monkeypatch.setattr("chainerdqn.networks.qnetwork.planned", lambda forward, *arguments: forward(*arguments))
    np.testing.assert_equal(results, one_pass(fresh, second)[1])


def test_layers_without_a_bias():
    model, x = network(), normal(np.random.default_rng(1), 8, 5)
    model.hidden[0], model.hidden[1] = L.Linear(5, 64, nobias=True), L.Linear(64, 32, nobias=True)
    label, results = one_pass(model, x)
    ops.set_kernels(False)
    assert label == "PlannedPass"
    for result, expected in zip(results, one_pass(model, x)[1], strict=True):
        assert_close(result, expected)


def test_two_passes_may_wait_for_one_backward_pass():
    model, (a, b) = network(), normal(np.random.default_rng(1), 2, 8, 5)
    gradients = []
    for enabled in True, True, False:
        ops.set_kernels(enabled)
        model.cleargrads()
        chainer.functions.sum(model(a) * model(b)).backward()
        gradients.append(model.hidden[0].W.grad)
    assert_close(gradients[1], gradients[2])


def replace_link(model):
    model.advantage[0] = L.Linear(32, 3)


def replace_parameter(model):
    model.hidden[0].W = chainer.Parameter(np.ones((64, 5), np.float32))


def replace_array(model):
    model.hidden[0].W.array = np.ones((64, 5), np.float32)


def change_slope(model):
    model.dense_torso.slope = 0.5


class Doubling(chainer.LinkHook):
    def forward_postprocess(self, call):
        call.out.array *= 2


def add_hook(model):
    model.hidden[0].add_hook(Doubling())


@pytest.mark.parametrize("change", [replace_link, replace_parameter, replace_array, change_slope, add_hook])
@pytest.mark.parametrize("duplicate", [None, copy.deepcopy, QNetwork.copy])
def test_a_change_to_the_network_or_to_a_copy_is_heeded(change, duplicate):
    model, x = network(), normal(np.random.default_rng(1), 8, 5)
    before = [predict(model, x) for _ in range(2)][-1]
    if duplicate:
        model = duplicate(model)
    change(model)
    after = [predict(model, x) for _ in range(2)][-1]
    ops.set_kernels(False)
    assert_close(after, predict(model, x))
    assert not np.allclose(before, after)


@pytest.mark.parametrize("kind", ["subclass", "sequence", "patched"])
def test_a_part_of_the_users_own_is_always_called(kind):
    def count(h):
        calls.append(len(h))
        return h

    class Counting(chainer.Link):
        forward = staticmethod(count)

    model, calls = network(hidden=(5,)), []
    part = {"subclass": Counting(), "sequence": chainer.Sequential(count), "patched": model.dense_torso}[kind]
    if kind == "patched":
        part.forward = count
    del model.dense_torso
    with model.init_scope():
        model.dense_torso = part
    for _ in range(3):
        predict(model, np.ones((2, 5), np.float32))
    assert calls == [2, 2, 2]


def test_a_plan_does_not_keep_its_network_alive():
    model = network()
    model.optimizer = ops.Adam().setup(model)
    predict(model, np.ones((2, 5), np.float32))
    remains = [weakref.ref(model), weakref.ref(model.hidden[0].W)]
    del model
    gc.collect()
    gc.collect()  # the plans go with the network, and only then their parameters
    assert [each() for each in remains] == [None, None]
