"""Files that the real ChainerRL wrote."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from chainerdqn import InputError, export_onnx, load_model

from ..compat.running import RUN
from ..support import arrays

PROGRAM = """
import chainer, chainer.links as L, numpy as np
from chainerrl import links, policies, q_functions, v_functions
from chainerrl.action_value import DiscreteActionValue
from chainerrl.agents import a3c

np.random.seed(0)

def shared_bias():
    return links.Sequence(links.NatureDQNHead(), L.Linear(512, 9, nobias=True), OneBias(), DiscreteActionValue)

class OneBias(chainer.Link):
    def __init__(self):
        super().__init__()
        self.add_param("bias", 1)

    def forward(self, x):
        return x + self.bias[0]

def noisy(model):
    links.to_factorized_noisy(model)
    return model

plain = q_functions.FCStateQFunctionWithDiscreteAction
distributional = q_functions.DistributionalFCStateQFunctionWithDiscreteAction
vectors, screens = np.random.randn(3, 4), np.random.randint(0, 256, (2, 4, 84, 84))
for name, model, x, scale in [
    ("doubledqn", shared_bias(), screens, 255),
    ("noisy doubledqn", noisy(shared_bias()), screens, 255),
    ("linear", plain(4, 2, 0, 0), vectors, 1),
    ("mlp", plain(4, 2, 7, 2), vectors, 1),
    ("deep mlp", plain(4, 2, 7, 11), vectors, 1),
    ("noisy mlp", noisy(plain(4, 2, 7, 2)), vectors, 1),
    ("distributional mlp", distributional(4, 2, 11, 0, 500, 7, 2), vectors, 1),
]:
    for path, parameter in model.namedparams():
        if "/sigma/" in path:
            parameter.array[...] = 0
        elif parameter.ndim == 1:
            parameter.array[...] = np.random.uniform(0.1, 0.5, parameter.shape)
    chainer.serializers.save_npz(name + ".npz", model, compression=False)
    x = x.astype(np.float32)
    np.savez(name + " answers", x=x, q=model(x / scale).q_values.array)

for name, model in {
    "a3c": chainer.ChainList(links.NIPSDQNHead(), policies.FCSoftmaxPolicy(256, 9), v_functions.FCVFunction(256)),
    "ppo": a3c.A3CSeparateModel(policies.FCSoftmaxPolicy(4, 2, 1, 7), v_functions.FCVFunction(4, 1, 7)),
    "lstm": q_functions.FCLSTMStateQFunction(4, 2, 7, 1),
    "part": chainer.Chain(first=L.Linear(4, 4), rest=plain(4, 2, 7, 1)),
}.items():
    chainer.serializers.save_npz(name + ".npz", model, compression=False)
"""
MLPS = ["linear", "mlp", "deep mlp", "noisy mlp", "distributional mlp"]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chainerrl")
    (folder / "program.py").write_text(PROGRAM)
    subprocess.run([*RUN, "program.py"], cwd=folder, check=True)
    return folder


@pytest.mark.parametrize("name", ["doubledqn", "noisy doubledqn", *MLPS])
def test_a_q_function_gives_its_q_values_here_and_in_onnx(files, name):
    answers = arrays(files / f"{name} answers.npz")
    assert_allclose(load_model(files / f"{name}.npz")(answers["x"]).array, answers["q"], rtol=1e-4, atol=1e-5)
    session = pytest.importorskip("onnxruntime").InferenceSession(export_onnx(files / f"{name}.npz", "q.onnx"))
    assert_allclose(session.run(None, {"observations": answers["x"]})[0], answers["q"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "env"), [("doubledqn", "MsPacman"), *((name, "CartPole-v1") for name in MLPS)])
def test_it_plays(cli, files, name, env):
    outcome = cli("play", files / f"{name}.npz", "--env", env, "--steps", 5)
    assert "in 5 steps" in outcome.out
    assert outcome.err.count("gets ReLU and no phi") == (name in MLPS)


def test_an_mlp_under_a_prefix_and_beside_its_target(files):
    weights = arrays(files / "mlp.npz")
    targets = {f"target/{name}": 0 * array for name, array in weights.items()}
    np.savez("both.npz", **{f"q_func/{name}": array for name, array in weights.items()}, **targets)
    answers = arrays(files / "mlp answers.npz")
    assert_allclose(load_model("both.npz")(answers["x"]).array, answers["q"], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("a3c", "policy network"),
        ("ppo", "policy network"),
        ("lstm", "lstm/lateral (28, 7)"),
        ("part", "first (4, 4), rest/model/hidden_layers/0 (7, 4), rest/model/output (2, 7)"),
    ],
)
def test_another_network_is_named_for_what_it_is(cli, files, name, words):
    cli("eval", files / f"{name}.npz", "--env", "CartPole-v1").refused(words)


@pytest.mark.parametrize(
    ("name", "entry", "shape"),
    [
        ("doubledqn", "2/bias", (9,)),
        ("doubledqn", "2/bias", (0,)),
        ("mlp", "model/hidden_layers/0/W", ()),
        ("mlp", "model/hidden_layers/0/W", (7, 0)),
        ("mlp", "model/hidden_layers/1/W", (7, 3)),
        ("distributional mlp", "model/0/output/W", (23, 7)),
    ],
)
def test_a_wrong_shape_is_refused(files, name, entry, shape):
    np.savez("bad.npz", **arrays(files / f"{name}.npz") | {entry: np.zeros(shape)})
    with pytest.raises(InputError):
        load_model("bad.npz")
