import errno
import json

import chainer
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from chainerdqn import InputError, load_model, save_model
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import AgentPerGoal, Layout, QNetwork
from chainerdqn.networks.serialization import arrays_of

from ..support import DATA, LEGACY, StockConvNet, arrays, legacy_screens

OLD = LEGACY / "convnet_chainer1.24.0.npz"


def old_q_values(version="1.24.0"):
    return json.loads((LEGACY / f"q_chainer{version}.json").read_text())["q"]


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("version", ["1.24.0", "2.0.2"])
def test_old_files_give_their_old_q_values(version, dtype):
    model = load_model(LEGACY / f"convnet_chainer{version}.npz")
    assert model.count_params() == 31_129
    assert_allclose(model(legacy_screens().astype(dtype)).array, old_q_values(version), atol=2e-3)


def test_files_pass_both_ways_between_us_and_stock_chainer():
    save_model(load_model(OLD), "ours")
    stock = StockConvNet(9)
    chainer.serializers.load_npz("ours", stock)
    assert_allclose(stock(legacy_screens().astype(np.float32)).array, old_q_values(), atol=2e-3)
    chainer.serializers.save_npz("theirs.npz", stock)
    assert_equal(arrays_of(load_model("theirs.npz")), arrays(OLD))


VARIANTS = {
    "float64": lambda name, array: (name, array.astype(np.float64)),
    "float16": lambda name, array: (name, array.astype(np.float16)),
    "big-endian": lambda name, array: (name, array.astype(">f4")),
    "fortran": lambda name, array: (name, np.asfortranarray(array)),
    "prefix": lambda name, array: ("predictor/" + name, array),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_users_save_them(tmp_path, variant, save):
    path = tmp_path / "mon modèle (1).weights"
    with path.open("wb") as file:
        save(file, **dict(VARIANTS[variant](*entry) for entry in arrays(OLD).items()))
    for name, array in arrays_of(load_model(path)).items():
        assert array.dtype == np.float32
        assert_equal(array, VARIANTS[variant](name, arrays(OLD)[name])[1])


def test_a_real_trainer_snapshot(tmp_path):
    classifier = chainer.links.Classifier(StockConvNet(9))
    examples = chainer.iterators.SerialIterator([(legacy_screens()[0].astype(np.float32), np.int32(0))], 1)
    updater = chainer.training.StandardUpdater(examples, chainer.optimizers.Adam().setup(classifier))
    trainer = chainer.training.Trainer(updater, (1, "iteration"), tmp_path)
    trainer.run()
    chainer.serializers.save_npz("snapshot_iter_1", trainer)
    assert_equal(arrays_of(load_model("snapshot_iter_1")), arrays_of(classifier.predictor))


def test_a_model_brings_its_environment_and_answers_from_stored_statistics():
    layout = Layout(observation=(2, 8, 8), actions=3, convolutions=((4, 3, 2, 0),), batch_norm=True, dueling=True)
    model, x = (AgentPerGoal(QNetwork(layout), QNetwork(layout)), np.arange(256, dtype=np.uint8).reshape(2, 2, 8, 8))
    model.environment, goals = EnvSpec(id="Pong", stack=2), np.eye(2, dtype=np.float32)
    model(x, goals)
    save_model(model, "model.npz")
    loaded = load_model("model.npz")
    assert loaded.environment == model.environment
    with chainer.using_config("train", False):
        expected = [model[0](x).array[0], model[1](x).array[1]]
    assert_equal(loaded(x, goals).array, np.array(expected))


def test_a_chain_of_ones_own_loads_into_an_instance():
    own = StockConvNet(9)
    with pytest.raises(InputError, match="run the model once"):
        save_model(own, "own.npz")
    save_model(load_model(OLD, into=own), "own.npz")
    with pytest.raises(InputError, match=r"StockConvNet.*into="):
        load_model("own.npz")
    assert_equal(arrays_of(load_model("own.npz", into=StockConvNet(9))), arrays(OLD))
    other = StockConvNet(4)
    before = other.c1.W.array.copy()
    with pytest.raises(InputError, match=r"l4/b has shape \(9,\)"):
        load_model("own.npz", into=other)
    assert_equal(other.c1.W.array, before)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    model = load_model(OLD)
    save_model(model, "model.npz")
    before = (tmp_path / "model.npz").read_bytes()

    def fill_the_disk(file, **arrays):
        file.write(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", fill_the_disk)
    with pytest.raises(OSError, match=r"model\.npz"):
        save_model(model, "model.npz")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


CHAINERRL = json.loads((DATA / "chainerrl_layouts.json").read_text())


def chainerrl_weights(layout):
    rng, weights = np.random.RandomState(CHAINERRL["seed"]), {}
    for name, shape in sorted(CHAINERRL["models"][layout]["shapes"].items()):
        if name.endswith("z_values"):
            weights[name] = np.linspace(-10, 10, 51)
        elif "/sigma/" in name:
            weights[name] = np.zeros(shape)
        else:
            weights[name] = rng.standard_normal(shape) * (np.sqrt(2 / np.prod(shape[1:])) if shape[1:] else 0.1)
    return {name: array.astype(np.float32) for name, array in weights.items()}


@pytest.mark.parametrize("layout", CHAINERRL["models"])
def test_chainerrl_agents_give_chainerrls_q_values(tmp_path, layout):
    np.savez("model.npz", **chainerrl_weights(layout))
    x = np.random.RandomState(CHAINERRL["seed"]).randint(0, 256, (2, 4, 84, 84)).astype(np.uint8)
    assert_allclose(load_model(tmp_path)(x).array, CHAINERRL["models"][layout]["q"], atol=1e-4)


def test_a_chainerrl_agent_plays_once_it_is_told_the_game(cli):
    np.savez("model.npz", **chainerrl_weights("nips"))
    cli("eval", ".").refused("--env")
    assert "in 5 steps" in cli("play", ".", "--env", "MsPacman", "--steps", 5).out


def test_a_stored_quantile_model_gives_its_q_values():
    model = load_model(DATA / "model_v2_quantiles.npz")
    assert_allclose(model(np.arange(36, dtype=np.uint8).reshape(1, 1, 6, 6)).array, [[-0.009429, -0.004188]], atol=2e-6)


@pytest.mark.parametrize("save", [save_model, lambda model, path: chainer.serializers.save_npz(path, model)])
@pytest.mark.parametrize("head", [{}, {"dueling": True, "branch": 5}])
@pytest.mark.parametrize(("given", "wanted"), [(0, 8), (8, 0), (4, 3), (4, 4)])
def test_weights_fit_a_network_with_other_quantiles(given, wanted, head, save):
    theirs, ours = (QNetwork(Layout(observation=(3,), actions=2, quantiles=n, **head)) for n in (given, wanted))
    x = np.random.default_rng(0).standard_normal((5, 3), np.float32)
    save(theirs, "model.npz")
    if save is save_model or given in (0, wanted):
        assert_allclose(load_model("model.npz", into=ours)(x).array, theirs(x).array, atol=1e-6)
    else:
        with pytest.raises(InputError, match="where this network needs"):
            load_model("model.npz", into=ours)


def test_more_actions_are_not_taken_for_quantiles():
    save_model(QNetwork(Layout(observation=(3,), actions=4)), "model.npz")
    with pytest.raises(InputError, match="as many actions"):
        load_model("model.npz", into=QNetwork(Layout(observation=(3,), actions=2, quantiles=2)))
