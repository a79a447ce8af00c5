import functools
import pickle
import threading
from pathlib import Path

import chainer
import chainer.links as L
import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.agent import QLearning
from chainerdqn.studies import objects, workers
from chainerdqn.training.folder import read_config

from ..support import ROOT, SHORT_RUNS, Tiny, arrays, assert_same_run

MLP = {name: value for name, value in SHORT_RUNS["mlp"].items() if name != "hidden"} | {"steps": 40}


class Eager(chainer.Chain):
    def __init__(self, **options):
        super().__init__()
        with self.init_scope():
            self.inner, self.norm, self.outer = L.Linear(4, 16, **options), L.BatchNormalization(16), L.Linear(16, 2)

    def forward(self, x):
        return self.outer(self.norm(self.inner(x)))


def changed(change):
    change(model := Eager())
    return model


def giving(model):
    return lambda: model


@pytest.mark.parametrize(
    "model",
    [Eager, Eager(), giving(Eager()), Eager(initialW=chainer.initializers.HeNormal(rng=np.random.default_rng(0)))],
    ids=["class", "instance", "function that hides an instance", "initializer with a generator"],
)
def test_each_seed_draws_its_own_weights_and_always_the_same(model):
    before = objects.pack({"model": model})
    first, again, second = (objects.for_trial({"model": model}, seed)["model"].inner.W.array for seed in (1, 1, 2))
    assert (first == again).all() and (first != second).all()
    assert objects.pack({"model": model}) == before
    assert (objects.for_seed(pickle.loads(before), 1)["model"].inner.W.array == first).all()


@pytest.mark.parametrize(
    "model",
    [
        changed(lambda model: model.inner.b.array.fill(1)),
        changed(lambda model: model.inner.W.array.fill(0)),
        Eager(initialW=np.arange(64.0).reshape(16, 4)),
    ],
    ids=["learnt", "set by hand", "given"],
)
def test_weights_that_no_seed_can_draw_are_neither_shared_nor_thrown_away(model):
    with pytest.raises(chainerdqn.InputError, match=r"/inner/\w was not drawn.*its class or a function.*init="):
        chainerdqn.train_seeds("mlp", seeds=[1, 2], model=model, **MLP)


class Lengthened(gymnasium.wrappers.TimeLimit):
    limit = 500

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"), self.limit)


def test_refusals_leave_nothing_behind(monkeypatch):
    trained = chainerdqn.train("mlp", model=Tiny(), out="trained", **MLP).model
    lock = threading.Lock()
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.setattr(Lengthened, "limit", 5)
    for own, words in [
        ({"model": trained}, "has been trained"),
        ({"model": L.Linear}, "needs no arguments"),
        ({"model": Tiny(3)}, "3"),
        ({"loss": lambda online, target, batch: lock}, "your loss cannot be sent"),
        ({"env": Lengthened}, "does not carry over"),
        ({"vary": {"model": [lambda: Tiny(), lambda: Tiny()]}}, "a name of its own"),
    ]:
        with pytest.raises(chainerdqn.InputError, match=words):
            chainerdqn.train_seeds("mlp", seeds=[1, 2], out="study", **own, **MLP)
    assert [path.name for path in Path().iterdir()] == ["trained"]


def test_varied_objects_go_to_their_own_runs_again_on_a_resume(cli, monkeypatch):
    given = {}
    monkeypatch.setattr(workers.LocalPool, "finish", lambda _, run, job: given.update({run.parent.name: job}))
    vary = {"loss": [QLearning(), QLearning(double=True)]}
    chainerdqn.train_seeds("mlp", seeds=[1], vary=vary, out="study", **MLP)
    cli("resume", "study").refused("need your own loss", "resume_seeds")
    with pytest.raises(chainerdqn.InputError, match=r"different objects as loss.*vary="):
        chainerdqn.resume_seeds("study", loss=QLearning())
    given.clear()
    chainerdqn.resume_seeds("study", vary={"loss": vary["loss"][::-1]}, quiet=True)
    losses = {name: pickle.loads(job.objects)["loss"].double for name, job in given.items()}
    assert losses == {"loss=QLearning": False, "loss=QLearning_double=True": True}


def test_models_of_one_class_are_told_apart_by_what_makes_them(monkeypatch):
    def plain():
        return Eager()

    monkeypatch.setattr(workers.LocalPool, "finish", lambda *arguments: None)
    vary = {"model": [Eager, plain, functools.partial(Eager, nobias=True)]}
    study = chainerdqn.train_seeds("mlp", vary=vary, **MLP)
    assert {read_config(run).own["model"] for run in study.glob("*/seed-0")} == {"Eager", "plain", "Eager(nobias=True)"}


def test_a_failure_in_the_users_code_is_named_and_its_traceback_kept():
    class Failing(chainerdqn.Callback):
        def on_episode(self, run, episode):
            print("my own words")
            raise LookupError("my own fault")

    words = r"LookupError: my own fault; see the traceback in study/seed-1/output.log.*resume_seeds\('study', callbacks"
    with pytest.raises(chainerdqn.RunError, match=words):
        chainerdqn.train_seeds("mlp", seeds=[1], callbacks=Failing(), out="study", **MLP | {"steps": 1000})
    log = Path("study/seed-1/output.log").read_text()
    assert "my own words" in log and "in on_episode" in log


NOTEBOOK = [
    """
import chainer, chainer.functions as F, chainer.links as L, gymnasium, chainerdqn
from chainerdqn.agent import QLearning

PRIZE = 2.0

class Coin(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.side = int(self.np_random.integers(2))
        return self.side, {}

    def step(self, action):
        return self.side, PRIZE * (action == self.side), True, False, {}

gymnasium.register("Coin-v0", "__main__:Coin")

class Mine(chainer.Chain):
    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.only, self.unused = L.Linear(2, 2), L.Linear(2, 2)

    def forward(self, x):
        return self.only(x)

def loss(online, target, batch):
    value, errors = QLearning()(online, target, batch)
    return value + 1e-3 * F.sum(online.only.W**2), errors

def mine():
    return {"model": Mine(), "loss": loss, "optimizer": chainer.optimizers.SGD(0.1)}
""",
    "small = dict(warmup=20, batch_size=4, eval_every=0, device='cpu')",
    "chainerdqn.train_seeds('mlp', seeds=[1, 2], env='Coin-v0', out='study', steps=30, **small, **mine())",
    "chainerdqn.resume_seeds('study', steps=60, **mine())",
    "chainerdqn.train_seeds('mlp', seeds=[2], env=Coin(), out='whole', steps=60, **small, **mine())",
    "PRIZE = 3.0; coin = Coin(); assert coin.step(coin.reset()[0])[1] == 3.0",
]


@pytest.mark.slow
def test_a_notebooks_own_environment_model_and_loss_make_a_study_that_resumes():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source) for source in NOTEBOOK])
    nbclient.NotebookClient(notebook, startup_timeout=600).execute()
    assert "seed-2: " in "".join(output.get("text", "") for output in notebook.cells[2].outputs)
    first, second = (arrays(f"study/seed-{seed}/model.npz")["unused/W"] for seed in (1, 2))
    assert (first != second).all()
    np.testing.assert_equal(*(arrays(f"{study}/seed-2/model.npz")["only/W"] for study in ("study", "whole")))


def test_a_chain_with_lazy_layers_learns_as_it_would_alone_and_the_users_instance_is_left_as_it_was():
    own = {"env": lambda: gymnasium.make("CartPole-v1"), "model": Tiny()}
    chainerdqn.train_seeds("mlp", seeds=[1, 2], out="study", **own, **MLP)
    assert own["model"].only.W.array is None
    chainerdqn.train("mlp", seed=2, out="alone", **own, **MLP)
    assert_same_run("study/seed-2", "alone")
