import copy
import types

import chainer
import chainer.links as L
import numpy as np
import pytest
from chainer import optimizer_hooks, serializers

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn._support.errors import InputError
from chainerdqn.ops import dispatch

from .oracle import assert_close, filled, normal

SETTINGS = {"alpha": 0.01, "beta1": 0.8, "beta2": 0.9, "eps": 0.1}


def network():
    return filled(chainer.ChainList(L.Linear(301, 70), L.Linear(3, 1)), np.random.default_rng(0))


def train(optimizer, steps=range(4)):
    for step in steps:
        rng = np.random.default_rng(step)
        for parameter in optimizer.target.params():
            parameter.grad = normal(rng, *parameter.shape)
        optimizer.alpha = 0.5 / (step + 1)
        optimizer.update()
    return optimizer


def state_of(optimizer):
    serializer = serializers.DictionarySerializer()
    serializer["model"].save(optimizer.target)
    serializer["optimizer"].save(optimizer)
    return serializer.target


def assert_same_state(actual, expected):
    actual, expected = state_of(actual), state_of(expected)
    assert actual.keys() == expected.keys()
    for name in expected:
        assert_close(actual[name], expected[name], 2e-6)


@pytest.mark.parametrize("path", [*kernels.instruction_sets(), "stock"])
@pytest.mark.parametrize(("clip_value", "clip_norm"), [(None, None), (0.5, None), (None, 30), (None, 1e6), (1, 30)])
def test_matches_chainer_with_its_clipping_hooks(path, clip_value, clip_norm, monkeypatch):
    expected = chainer.optimizers.Adam(**SETTINGS).setup(network())
    if clip_value:
        expected.add_hook(optimizer_hooks.GradientHardClipping(-clip_value, clip_value))
    if clip_norm:
        expected.add_hook(optimizer_hooks.GradientClipping(clip_norm))
    train(expected)
    if path == "stock":
        ops.set_kernels(False)
    else:
        kernels.use_instruction_set(path)
        monkeypatch.delattr(chainer.optimizers.adam.AdamRule, "update_core_cpu")
    actual = ops.Adam(**SETTINGS, clip_value=clip_value, clip_norm=clip_norm).setup(network())
    assert_same_state(train(actual), expected)


@pytest.mark.parametrize(
    "customise",
    [
        lambda optimizer: optimizer.add_hook(optimizer_hooks.WeightDecay(0.5)),
        lambda optimizer: optimizer.target[0].W.update_rule.add_hook(optimizer_hooks.WeightDecay(0.5)),
        lambda optimizer: optimizer.target[0].disable_update(),
        lambda optimizer: setattr(optimizer.target[0].W.update_rule.hyperparam, "alpha", 0.5),
        lambda optimizer: setattr(optimizer, "weight_decay_rate", 0.1),
        lambda optimizer: setattr(optimizer.target[0].W, "array", np.asfortranarray(optimizer.target[0].W.array)),
    ],
)
def test_chainers_other_features_keep_working(customise):
    actual, expected = (kind(**SETTINGS).setup(network()) for kind in (ops.Adam, chainer.optimizers.Adam))
    for optimizer in actual, expected:
        customise(optimizer)
        train(optimizer)
    assert_same_state(actual, expected)


@pytest.mark.parametrize("name", kernels.instruction_sets())
@pytest.mark.parametrize("momentum", [0, 0.7])
def test_rmsprop_graves_matches_chainer(name, momentum, monkeypatch):
    settings = {"lr": 0.02, "momentum": momentum, "eps": 0.1}
    expected = chainer.optimizers.RMSpropGraves(**settings).setup(network())
    expected.add_hook(optimizer_hooks.GradientClipping(30))
    train(expected)
    kernels.use_instruction_set(name)
    monkeypatch.delattr(chainer.optimizers.rmsprop_graves.RMSpropGravesRule, "update_core_cpu")
    assert_same_state(train(ops.RMSpropGraves(**settings, clip_norm=30).setup(network())), expected)


def test_a_loss_function_that_leaves_a_parameter_out():
    actual, expected = (kind(**SETTINGS).setup(network()) for kind in (ops.Adam, chainer.optimizers.Adam))
    for optimizer in actual, expected:
        train(optimizer).update(lambda link: link(np.ones((1, 3), np.float32))[0, 0], optimizer.target[1])
    assert_same_state(actual, expected)


def test_resumes_exactly_from_a_file(tmp_path):
    first = train(ops.Adam(**SETTINGS, clip_norm=30).setup(network()))
    serializers.save_npz(str(tmp_path / "adam.npz"), first)
    second = ops.Adam(**SETTINGS, clip_norm=30).setup(copy.deepcopy(first.target))
    serializers.load_npz(str(tmp_path / "adam.npz"), second)
    kernels.set_threads(1)
    train(first, [7, 8])
    kernels.set_threads(3)
    np.testing.assert_equal(state_of(train(second, [7, 8])), state_of(first))


@pytest.mark.parametrize("clipping", [{}, {"clip_value": 1}, {"clip_norm": 1}])
def test_clipping_does_not_hide_a_nan(clipping):
    link = L.Linear(2, 2)
    link.W.grad[...], link.b.grad[...] = [[np.nan, 0], [0, 0]], 0
    ops.Adam(**clipping).setup(link).update()
    assert np.isnan(link.W.array[0, 0])


def test_moments_skip_the_denormals_but_the_caller_keeps_them():
    optimizer = train(ops.Adam(beta1=0.25).setup(network()))
    moment = optimizer.target[0].W.update_rule.state["m"]
    moment[...] = np.finfo(np.float32).tiny * 2
    for parameter in optimizer.target.params():
        parameter.grad[...] = 0
    optimizer.update()
    assert not moment.any()
    assert np.finfo(np.float32).tiny / np.float32(2) > 0


def test_cleargrads():
    optimizer = train(ops.Adam().setup(network()))
    optimizer.cleargrads()
    assert all(parameter.grad is None for parameter in optimizer.target.params())


@pytest.mark.parametrize("limit", [0, -1, float("nan")])
def test_refuses_a_senseless_limit(limit):
    with pytest.raises(InputError, match="above 0"):
        ops.Adam(clip_norm=limit)


@pytest.mark.parametrize("kind", [ops.Adam, ops.RMSpropGraves])
def test_an_update_in_three_parts_equals_a_whole_one(kind):
    whole, parts = (kind(clip_norm=30).setup(network()) for _ in range(2))
    parts.update = lambda: (parts.step(parts.next_rate()), parts.count_step())
    np.testing.assert_equal(state_of(train(parts)), state_of(train(whole)))


def test_a_step_passes_its_rate_through_and_never_falls_back():
    optimizer, rate, seen = train(ops.Adam().setup(network())), object(), []
    dispatch.add_backend(np.ndarray, types.SimpleNamespace(adam_step=lambda tensors, *_: seen.extend(tensors)))
    optimizer.step(rate)
    assert [tensor[0] for tensor in seen] == [rate] * 4 and optimizer.t == 4
    optimizer.target[0].W.update_rule.t = 0
    with pytest.raises(kernels.Unsupported, match="different ages"):
        optimizer.step(rate)
