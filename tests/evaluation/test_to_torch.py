import subprocess
import sys
from typing import get_args

import chainer
import chainer.links as L
import numpy as np
import pytest

import chainerdqn
from chainerdqn import InputError, load_agent
from chainerdqn.networks import AgentPerGoal, ConvNet, Layout, QNetwork
from chainerdqn.networks.inference import predict
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.networks.torsos import Activation

from ..models.test_files import CHAINERRL, chainerrl_weights
from ..support import DATA, LEGACY, SHORT_RUNS

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")

PIXELS = {"observation": (2, 12, 13), "scale": 1 / 255, "convolutions": ((4, 4, 2, 1), (5, 3, 1, 0))}
LAYOUTS = [
    {"observation": (2, 3), "hidden": (11, 22), "dueling": True, "standardize": True, "scale": 0.5},
    PIXELS | {"hidden": (8,), "layer_norm": True, "slope": 0.1, "observation": (12, 13), "quantiles": 1},
    PIXELS | {"batch_norm": True, "goal_size": 3, "branch": 6, "dueling": True, "slope": 0.01},
    PIXELS | {"branch": 6, "dueling": True, "noise": 0.5, "atoms": 11, "observation": (2, 3, 12, 13)},
    PIXELS | {"fovea": (0, 1), "hidden": (8,)},
    PIXELS | {"fovea": (0,), "channel_norm": True},
    PIXELS | {"channel_norm": True, "hidden": (8,), "dueling": True, "quantiles": 5, "standardize": True},
    PIXELS | {"hidden": (8,), "dueling": True, "quantiles": 5, "implicit": True},
    {"observation": (3,), "hidden": (9,) * 7, "activations": get_args(Activation)},
]


def disturbed(**layout):
    """With no bias, gain or statistic left at a value that would hide its loss."""
    model, rng = QNetwork(Layout(actions=7, **layout), np.random.default_rng(0)), np.random.default_rng(1)
    for array in arrays_of(model).values():
        if array.dtype == np.float32:
            array += 0.1 * abs(array).max(initial=0.5) * rng.standard_normal(array.shape, np.float32)
    return model


def inputs_of(model, rows=3):
    rng, shape = np.random.default_rng(2), (rows, *model.observation_shape)
    observations = rng.integers(256, size=shape, dtype=np.uint8) if len(shape) > 2 else rng.normal(0, 9, shape)
    return [observations, *[rng.random((rows, model.goal_size), np.float32)] * bool(model.goal_size)]


def assert_agrees(module, model, rows=3):
    expected = predict(model, *(inputs := inputs_of(model, rows)))
    found = module(*map(torch.from_numpy, inputs)).detach().numpy()
    assert found.dtype == np.float32 and found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * max(abs(expected).max(), 1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_part_of_our_networks_agrees_trains_and_compiles(layout):
    module = load_agent(model := disturbed(**layout)).to_torch()
    examples = tuple(map(torch.from_numpy, inputs_of(model)))
    for form in (module, torch.jit.script(module), torch.jit.trace(module, examples)):
        assert_agrees(form, model, rows=5)
    assert sum(each.numel() for each in module.parameters()) == model.count_params()
    module.train()(*examples).square().sum().backward()
    assert all(each.grad.any() for each in module.parameters())
    before = predict(model, *inputs_of(model))
    torch.optim.SGD(module.parameters(), 0.1).step()
    assert np.array_equal(predict(model, *inputs_of(model)), before)


@pytest.mark.parametrize("recipe", SHORT_RUNS)
def test_the_model_of_each_recipe(recipe):
    agent = load_agent(chainerdqn.train(recipe, steps=1 if recipe == "mspacman" else 40, **SHORT_RUNS[recipe]))
    assert_agrees(agent.to_torch(), agent.model)


@pytest.mark.parametrize(
    "path",
    [None, *sorted(DATA.glob("model_v*.npz")), DATA / "run_v1", DATA / "run_v3", *sorted(LEGACY.glob("convnet*"))],
    ids=lambda path: path and path.name,
)
def test_stored_models(path):
    agent = load_agent(path)
    assert_agrees(agent.to_torch(), agent.model)


@pytest.mark.parametrize("layout", CHAINERRL["models"])
def test_chainerrls_files(layout):
    np.savez("model.npz", **dict(chainerrl_weights(layout)))
    agent = load_agent("model.npz")
    assert_agrees(agent.to_torch(), agent.model)


def test_an_agent_for_each_goal_and_other_screens():
    for model in (
        AgentPerGoal(*(disturbed(observation=(4,), hidden=(n,)) for n in (3, 4))),
        ConvNet(3, screen=(99, 71)),
    ):
        assert_agrees(torch.jit.script(load_agent(model).to_torch()), model)


def test_it_runs_in_a_program_without_chainer():
    state = torch.get_rng_state()
    module = load_agent(model := disturbed(**LAYOUTS[3])).to_torch()
    assert torch.equal(torch.get_rng_state(), state)
    x = torch.from_numpy(inputs_of(model)[0])
    torch.save((module, x, module(x).detach()), "module.pt")
    torch.export.save(torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("batch")}]), "module.pt2")
    program = """if True:
        import sys, torch
        sys.modules["chainer"] = None
        module, x, expected = torch.load("module.pt", weights_only=False)
        torch.testing.assert_close(module(x), expected)
        torch.testing.assert_close(module.double()(x), expected.double(), atol=1e-5, rtol=0)
    """
    subprocess.run([sys.executable, "-c", program], check=True)
    torch.testing.assert_close(torch.export.load("module.pt2").module()(x[:2]), module(x[:2]))


def test_refusals(monkeypatch):
    with pytest.raises(InputError, match=r"Sequential is your own.*export_onnx"):
        load_agent(chainer.Sequential(L.Linear(4, 2))).to_torch()
    monkeypatch.delitem(sys.modules, "chainerdqn.evaluation.pytorch.conversion")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match=r"torch is not installed.*\[torch\]"):
        load_agent().to_torch()
