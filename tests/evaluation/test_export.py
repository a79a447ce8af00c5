"""Exported files, run in ONNX Runtime on other inputs and batch sizes than the exporter tried."""

import json
import random
import sys
from pathlib import Path

import chainer
import chainer.functions as F
import chainer.links as L
import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest

import chainerdqn
from chainerdqn import InputError, export_onnx
from chainerdqn.networks import AgentPerGoal, Layout, QNetwork
from chainerdqn.networks.inference import predict

from ..models.test_files import CHAINERRL, chainerrl_weights
from ..support import BEACON, LEGACY, StockConvNet, legacy_screens

ASARRAY = np.asarray


def assert_agrees(model, observations, goals=None, path="model.onnx"):
    onnx.checker.check_model(path, full_check=True)
    session = onnxruntime.InferenceSession(path)
    for rows in (1, len(observations)):
        inputs = {"observations": observations[:rows].astype(np.float32)}
        inputs |= {} if goals is None else {"goals": goals[:rows]}
        expected = predict(model, *inputs.values())
        np.testing.assert_allclose(session.run(["q_values"], inputs)[0], expected, atol=1e-4 * abs(expected).max())
    return session.get_modelmeta().custom_metadata_map


def noise(*shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)


def test_the_shipped_agent_with_inputs_made_from_the_metadata_alone(cli):
    assert cli("export", "--out", "model.onnx").out == "model.onnx\n"
    agent = chainerdqn.load_agent()
    with agent.make_env() as env:
        seen = np.array([env.reset(seed=0)[0], *(env.step(2)[0] for _ in range(90))])[::30]
        background = env.unwrapped.screen.background
    metadata = assert_agrees(agent.model, seen)
    assert all(words in metadata["preprocessing"] for words in ("84 x 84", "last 4 frames", "`background`"))
    assert json.loads(metadata["background"]) == background.tolist()
    assert json.loads(metadata["actions"])[:2] == ["NOOP", "UP"]
    assert "MsPacman" in json.loads(metadata["environment"])["id"]


def test_a_chainer_1_file():
    export_onnx(path := LEGACY / "convnet_chainer1.24.0.npz", "model.onnx")
    assert "not transposed" in assert_agrees(chainerdqn.load_model(path), legacy_screens())["preprocessing"]


@pytest.mark.parametrize("layout", CHAINERRL["models"])
def test_chainerrls_files(layout):
    np.savez("model.npz", **dict(chainerrl_weights(layout)))
    export_onnx("model.npz", "model.onnx")
    model = chainerdqn.load_model("model.npz")
    assert_agrees(model, 100 * abs(noise(2, *model.observation_shape)))


PIXELS = {"observation": (2, 12, 13), "scale": 1 / 255, "convolutions": ((4, 4, 2, 1), (5, 3, 1, 0))}


@pytest.mark.parametrize(
    "layout",
    [
        {"observation": (4,), "hidden": (11, 22), "dueling": True},
        PIXELS | {"hidden": (8,), "layer_norm": True, "slope": 0.1},
        PIXELS | {"batch_norm": True, "goal_size": 3, "branch": 6, "dueling": True},
        PIXELS | {"branch": 6, "dueling": True, "noise": 0.5, "atoms": 11},
        PIXELS | {"fovea": (0, 1), "hidden": (8,)},
        PIXELS | {"channel_norm": True, "hidden": (8,), "dueling": True, "quantiles": 5},
        PIXELS | {"hidden": (8,), "dueling": True, "quantiles": 5, "implicit": True},
    ],
)
def test_every_part_of_our_networks(layout):
    model = QNetwork(Layout(actions=11, **layout), np.random.default_rng(0))
    export_onnx(model, "model.onnx")
    assert_agrees(model, 100 * noise(5, *layout["observation"]), noise(5, 3) if "goal_size" in layout else None)


def test_an_agent_for_each_goal():
    model = AgentPerGoal(*(QNetwork(Layout(observation=(4,), actions=2, hidden=(8,))) for _ in range(3)))
    export_onnx(model, "model.onnx")
    assert_agrees(model, noise(3, 4), np.eye(3, dtype=np.float32))


class UserObjects(chainer.Chain):
    def __init__(self, middle):
        super().__init__()
        self.middle = middle
        with self.init_scope():
            self.conv, self.out = L.Convolution2D(2, 4, 3, pad=1), L.Linear(None, 3)
            self.norm, self.slopes = L.BatchNormalization(4), L.PReLU((4,))
            self.wide = L.Convolution2D(4, 4, 2, stride=(2, 1), pad=(0, 2), dilate=2, groups=2, nobias=True)
            self.shift = chainer.Parameter(noise(4, 1, 1))

    def forward(self, x):
        return self.out(self.middle(self, self.conv(x / 255 - 0.5)))


MIDDLES = {
    "residual": lambda net, h: F.relu(h + net.norm(h)) * h - F.dropout(h) / (2 + F.square(h)),
    "activations": lambda net, h: F.elu(h, 0.5) + F.sigmoid(h) + F.tanh(-h) + F.softplus(h, 2) + net.slopes(h),
    "limits": lambda net, h: F.clipped_relu(h, 0.3) + F.clip(h, -0.1, 0.2) + F.maximum(h, 1 - h) + F.minimum(h, -h),
    "powers": lambda net, h: F.log(F.exp(h) + 1) + F.sqrt(abs(h) + 1) + 1 / (3 + h**2) + F.add(F.sin(h), F.cos(h), h),
    "max pooling": lambda net, h: F.max_pooling_2d(F.max_pooling_2d(h - 5, 3, 2, 1), 2, cover_all=False),
    "average pooling": lambda net, h: F.average_pooling_2d(h, 3, 2, 1),
    "dilation and groups": lambda net, h: net.wide(h),
    "response norm": lambda net, h: F.local_response_normalization(h, 3, alpha=0.5),
    "reductions": lambda net, h: F.concat([F.sum(h, (2, 3)), F.mean(h, (2, 3)), F.max(h, (2, 3)), F.min(h, (2, 3))]),
    "softmax": lambda net, h: F.softmax(h, axis=2) + F.log_softmax(h),
    "broadcasts": lambda net, h: (
        F.broadcast_to(net.shift, h.shape) - F.broadcast_to(F.mean(h, 1, keepdims=True), h.shape)
    ),
    "indexing": lambda net, h: h[:, -1, None, 1::2, ::-1] * h[..., 0][:, :1, 1::2, None],
    "splitting": lambda net, h: F.split_axis(h, 2, 1)[1] * F.split_axis(h, [1, 3], 1)[1],
    "axes": lambda net, h: F.squeeze(F.expand_dims(F.transpose(h, (0, 3, 1, 2)), 1), 1).reshape(len(h), -1),
    "bare arrays": lambda net, h: F.relu(chainer.Variable(1 - h.data[:, ::2].astype(np.float64).T.T).array.astype("f")),
    "array arithmetic": lambda net, h: h * (noise(9) - abs(np.array(h.array, copy=True)) ** 2 / h.data.shape[1]),
    "NumPy on shapes": lambda net, h: np.expand_dims(np.reshape(h.array, (len(h), -1)), 1) + np.ndim(h.array),
    "unused results": lambda net, h: (F.argmax(h), h)[1],
    "attention": lambda net, h: F.matmul(F.matmul(h, h, transb=True), h),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_a_chain_of_ones_own(name):
    model = UserObjects(MIDDLES[name])
    model(noise(4, 2, 8, 9))
    export_onnx(model, "model.onnx", observation_shape=(2, 8, 9))
    assert_agrees(model, 100 * noise(5, 2, 8, 9))


def test_a_chain_that_wraps_its_input_itself():
    class Old(StockConvNet):
        def forward(self, x):
            return super().forward(chainer.Variable(np.asarray(x, np.float32)))

    model = chainerdqn.load_model(LEGACY / "convnet_chainer1.24.0.npz", into=Old(9))
    export_onnx(model, "model.onnx", observation_shape=(3, 210, 160))
    assert_agrees(model, legacy_screens())


def test_a_trained_chain_knows_its_input():
    model = chainer.Sequential(L.Linear(None, 4))
    model = chainerdqn.train("quick", env=BEACON, model=model, envs=1, capacity=100, steps=1, quiet=True).model
    assert export_onnx(model, "model.onnx") == Path("model.onnx")
    shape = onnxruntime.InferenceSession("model.onnx").get_inputs()[0].shape
    assert shape[:2] == ["batch", 4]
    assert_agrees(model, 100 * noise(2, *shape[1:]))


NOISE = iter(np.random.default_rng(0).random, None)


def careful(h):
    try:
        return -h if np.isnan(h.array).any() else h
    except ValueError:
        return h


class Limit(chainer.FunctionNode):
    def forward(self, inputs):
        return (np.minimum(inputs[0], 1e9),)


def hooked(h):
    with chainer.FunctionHook():
        return -h


def remembering(net, h):
    net.level = 0.5 * getattr(net, "level", 0) + F.mean(h)
    return F.minimum(h, F.broadcast_to(net.level + 1e9, h.shape))


@pytest.mark.parametrize(
    ("middle", "words"),
    [
        (lambda net, h: F.cumsum(h, 1), "the function Cumsum"),
        (lambda net, h: h[:, [0, 2]], "indexing with arrays"),
        (lambda net, h: F.cast(F.cast(h, np.float16), np.float32), "float16 values"),
        (lambda net, h: h / len(h), "other Q-values"),
        (lambda net, h: 2 * h if len(h) == 1 else h, "other Q-values"),
        # No trial would show these, which act only on huge values or seldom.
        (lambda net, h: np.clip(h.array, -1e9, 1e9), "numpy.clip"),
        (lambda net, h: np.minimum(np.asarray(h.array), 1e9), "numpy.minimum"),
        (lambda net, h: h if h.array.max() < 1e9 else -h, "the array's max"),
        (lambda net, h: h if float(F.sum(h).array) < 1e9 else -h, "the values of an array"),
        (lambda net, h: h if F.max(h).item() < 1e9 else -h, "the array's item"),
        (lambda net, h: h if np.asanyarray(h.array).max() < 1e9 else -h, "the values of an array"),
        (lambda net, h: h + (h.array > 1e9).astype(np.float32), "numpy.greater"),
        (lambda net, h: (np.multiply(h.array, 1, out=h.array), h)[1], "numpy.multiply in place"),
        (lambda net, h: (h.array.__setitem__(np.s_[:, 9:], 0), h)[1], "the values of an array"),
        (lambda net, h: careful(h), "numpy.isnan"),
        (lambda net, h: Limit().apply([h])[0], "a function of its own, Limit"),
        (lambda net, h: hooked(h), "a function hook"),
        (lambda net, h: h if random.random() < 2 else -h, "random numbers"),
        (lambda net, h: h + 1e-9 * next(NOISE), "something else each time"),
        (lambda net, h: remembering(net, h), "from one call for the next"),
    ],
)
def test_what_cannot_be_exported_is_named_and_the_old_file_stays(middle, words):
    Path("model.onnx").write_text("old")
    with pytest.raises(InputError, match=words):
        export_onnx(UserObjects(middle), "model.onnx", observation_shape=(2, 8, 9))
    assert Path("model.onnx").read_text() == "old" and np.asarray is ASARRAY


@pytest.mark.parametrize("start", [0, 10, -1])
def test_the_first_action_is_in_the_metadata(start):
    def make():
        env = gymnasium.make("CartPole-v1")
        return gymnasium.wrappers.TransformAction(env, lambda a: a - start, gymnasium.spaces.Discrete(2, start=start))

    export_onnx(chainerdqn.train("mlp", env=make, steps=1, out="run", quiet=True).folder, "model.onnx")
    metadata = onnxruntime.InferenceSession("model.onnx").get_modelmeta().custom_metadata_map
    assert metadata["first_action"] == str(start) and (f"action {start}" in metadata["preprocessing"]) == bool(start)


def test_refusals(cli, monkeypatch):
    cli("export", "--out", "model.npz").refused("end the name in .onnx")
    cli("export", "nowhere.npz", "--out", "a.onnx").refused("does not exist")
    with pytest.raises(InputError, match="observation_shape="):
        export_onnx(UserObjects(MIDDLES["softmax"]), "a.onnx")
    with pytest.raises(InputError, match=r"fails on .*\(3,\)"):
        export_onnx(UserObjects(MIDDLES["softmax"]), "a.onnx", observation_shape=(3,))
    monkeypatch.delitem(sys.modules, "chainerdqn.evaluation.onnx.conversion")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    cli("export", "--out", "a.onnx").refused("onnxruntime is not installed", "chainerdqn[onnx]")


def test_a_chain_with_a_state_is_refused():
    with pytest.raises(InputError, match="no state"):
        export_onnx(chainer.Sequential(L.LSTM(4, 3)), "a.onnx", observation_shape=(4,))
