"""Whatever we write, we can read: at each limit a file opens, and past it the writer refuses and loses nothing."""

import json
import math
import shutil
from pathlib import Path

import chainer
import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn import InputError
from chainerdqn.models import archive, files
from chainerdqn.replay import ReplayBuffer, storage
from chainerdqn.training import checkpoints, folder
from chainerdqn.training.metrics import read_metrics

from .support import DATA, SHORT_RUNS, newest_checkpoint

MLP = SHORT_RUNS["mlp"]


@pytest.fixture(autouse=True)
def _small_limits(monkeypatch):
    """The real ones would take gigabytes to pass."""
    for module in (archive, files):
        monkeypatch.setattr(module, "MAX_BYTES", 1000)
    monkeypatch.setattr(files, "_MAX_FOREIGN_ENTRIES", 5)


@pytest.fixture
def any_args(monkeypatch):
    """Registers Any-v0, which takes any arguments. Returns the latest that it got."""
    given = {}

    def make(render_mode=None, **arguments):
        given.update(arguments)
        return gymnasium.make("CartPole-v1").unwrapped

    monkeypatch.setitem(gymnasium.registry, "Any-v0", gymnasium.envs.registration.EnvSpec("Any-v0", make))
    return given


class Keeper(chainerdqn.Callback):
    def __init__(self, value=None):
        self.value = value

    def get_state(self):
        return {"value": self.value}

    def set_state(self, state):
        self.value = state["value"]


def nested(depth):
    return [nested(depth - 1)] if depth else 1


STATES = {
    "arrays": lambda: [np.full(1, index) for index in range(10_100)],
    "array bytes": lambda: np.arange(10_000),
    "text": lambda: "x" * (2**24 + 1),
    "depth": lambda: nested(checkpoints.MAX_DEPTH - 1),
    "digits": lambda: [10**4300 - 1, 1 - 10**4300],
    "odd values": lambda: [math.nan, -math.inf, np.float32("inf"), np.longdouble(2), "\udcff", np.zeros((0, 3))],
}


@pytest.mark.parametrize("kind", STATES)
def test_a_callbacks_state_comes_back(kind):
    chainerdqn.train("mlp", steps=1, out="run", callbacks=Keeper(STATES[kind]()), **MLP)
    state = checkpoints.read(newest_checkpoint("run"))["attached"]["callback Keeper"]
    np.testing.assert_equal(
        *([each] if kind != "arrays" else np.array(each) for each in (state["value"], STATES[kind]()))
    )


@pytest.mark.parametrize("value", [nested(checkpoints.MAX_DEPTH), 10**4300], ids=["depth", "digits"])
def test_a_state_past_a_limit_is_refused_and_the_run_is_kept(value):
    class Growing(Keeper):
        def on_step(self, run):
            self.value = value

    with pytest.raises(InputError, match="the state of the callback Growing"):
        chainerdqn.train("mlp", steps=5, out="run", callbacks=Growing(nested(checkpoints.MAX_DEPTH - 1)), **MLP)
    assert chainerdqn.resume("run", callbacks=(callback := Growing())).steps == 5
    assert callback.value == nested(checkpoints.MAX_DEPTH - 1)


def test_a_model_of_any_size_and_any_number_of_arrays_opens():
    def make():
        return chainer.ChainList(*(chainer.links.Linear(30, 30) for _ in range(6)))

    chainerdqn.save_model(model := make(), "model.npz")
    np.testing.assert_equal(chainerdqn.load_model("model.npz", into=make())[5].W.array, model[5].W.array)
    with np.load("model.npz") as entries:
        np.savez_compressed("packed.npz", **{name: np.zeros_like(entries[name]) for name in entries})
    with pytest.raises(InputError, match="over the limit"):
        chainerdqn.load_model("packed.npz", into=make())


@pytest.mark.parametrize("value", [1e300, math.nan, 1j, "text"])
def test_a_value_that_no_model_may_hold_is_refused_and_the_file_is_kept(value):
    chainerdqn.save_model(model := chainer.links.Linear(1, 1), "model.npz")
    model.add_persistent("extra", np.array([value]))
    with pytest.raises(InputError, match="'extra' holds"):
        chainerdqn.save_model(model, "model.npz")
    chainerdqn.load_model("model.npz", into=chainer.links.Linear(1, 1))


def test_the_largest_config_opens_with_its_model_and_a_larger_one_is_refused_before_training(any_args):
    def train(size, out):
        return chainerdqn.train("mlp", env="Any-v0", env_args={"map": "x" * size}, steps=1, out=out, **MLP)

    room = folder.MAX_BYTES - (train(0, "empty").folder / "config.json").stat().st_size
    assert (train(room, "full").folder / "config.json").stat().st_size == folder.MAX_BYTES
    assert chainerdqn.resume("full", steps=2).steps == 2
    any_args.clear()
    chainerdqn.evaluate("full", 1)
    assert len(any_args["map"]) == room
    with pytest.raises(InputError, match="over the limit"):
        train(room + 1, "over")
    train(0, "over")


def test_the_longest_header_of_a_replay_opens_and_a_longer_one_leaves_the_file_as_it_was():
    def save(length):
        ReplayBuffer(4, (1,), np.float32, seed=0, extras={"x" * length: ((), np.float32)}).save("replay")
        return storage.PREFIX.unpack_from(Path("replay").read_bytes())[2]

    room = storage.MAX_HEADER_BYTES - save(1) + 1
    assert save(room) == storage.MAX_HEADER_BYTES
    with pytest.raises(InputError, match="too long"):
        save(room + 1)
    assert ReplayBuffer.load("replay").capacity == 4


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is no JSON"))


def test_all_json_is_strict_and_what_must_come_back_does(any_args, cli):
    class Logger(Keeper):
        def on_step(self, run):
            run.log(x=math.nan, y=np.float32("-inf"), text="x" * 2**21, **{"\udcff": 10**400})

    arguments = {"high": math.inf, "bounds": (np.array([-np.inf]), {math.inf: math.nan})}
    settings = MLP | {"env": "Any-v0", "env_args": arguments, "max_steps": 1}
    chainerdqn.train("mlp", steps=2, out="run", callbacks=Logger(-math.inf), **settings)
    any_args.clear()
    chainerdqn.resume("run", steps=3, callbacks=(logger := Logger()))
    assert repr(logger.value) == "-inf"
    assert repr(any_args) == "{'high': inf, 'bounds': ([-inf], {inf: nan})}"
    for path in Path("run").rglob("*.json"):
        strict(path.read_text())
    with np.load("run/model.npz") as model:
        strict(model["__chainerdqn__"].item())
    lines = [strict(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert lines == list(read_metrics(Path("run")))
    assert [(line["x"], line["y"]) for line in lines if line["kind"] == "custom"] == [(None, None)] * 3
    strict(cli("compare", "run", "--json").out)
    strict(cli("eval", "run", "--episodes", 1, "--json").out)


def test_the_sample_of_config_version_2(any_args):
    chainerdqn.train(config=DATA / "config_v2.json", steps=1, quiet=True)
    assert any_args == {"high": math.inf}


def test_a_run_with_a_bare_infinity_from_before_version_2_resumes(any_args):
    shutil.copytree(DATA / "run_v2_infinity", "run")
    assert chainerdqn.resume("run", steps=3, quiet=True).steps == 3
    assert any_args == {"high": math.inf}
