"""What the training records tell beyond the loss, and the pictures of it."""

from pathlib import Path

import chainer
import gymnasium
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import chainerdqn
from chainerdqn.agent import Learner, QLearning
from chainerdqn.loops import tally
from chainerdqn.replay import Batch

from ..support import ROOT, SHORT_RUNS, Tiny, assert_same_run, records
from .known import FROZEN, Coins, always


class Talkative(Coins):
    """It reuses one dict, and fills it with all kinds of things."""

    def __init__(self):
        super().__init__(length=5)
        self.info = {}

    def step(self, action):
        *result, _ = super().step(action)
        self.info.clear()
        self.info |= {"step": np.int8(self.steps), "costs": {"fuel": np.float32(0.5)}, "text": "a", "nan": np.nan}
        self.info |= {"picture": np.zeros(3), **({"is_success": True} if self.steps == 5 else {})}
        return *result, self.info


def vector(mode):
    return {"env": lambda: SyncVectorEnv([Talkative] * 4, autoreset_mode=mode)}


@pytest.mark.parametrize(
    "settings",
    [{}, {"env_processes": 2}, *map(vector, AutoresetMode)],
    ids=["here", "children", *(mode.name for mode in AutoresetMode)],
)
def test_the_numbers_in_info_and_the_shares_of_actions(settings, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    settings = FROZEN | {"env": Talkative, "envs": 4, "epsilon_end": 0.4} | settings
    chainerdqn.train("mlp", model=always(1), steps=1000, out="run", **settings)
    (record,) = records("run", "training")
    assert {key: value for key, value in record.items() if "info/" in key} == {
        "info/step": 3,
        "info/costs/fuel": 0.5,
        "info/is_success": 1,
        "last_info/step": 5,
        "last_info/costs/fuel": 0.5,
        "last_info/is_success": 1,
    }
    assert record["action/0"] == pytest.approx(0.2, abs=0.04) and record["action/0"] + record["action/1"] == 1


def test_a_record_stays_small_whatever_the_environment_gives():
    class Endless(Coins):
        def step(self, action):
            return *super().step(action)[:4], {Coins.steps_in_all: 1, "huge": 10**400, (1, 2): None}

    chainerdqn.train("mlp", env=lambda: Endless([0] * 500), steps=1000, out="run", **FROZEN | {"epsilon_end": 1})
    (record,) = records("run", "training")
    assert sum("/" in key for key in record) == tally.MOST_ACTIONS + tally.MOST_NUMBERS


@pytest.mark.parametrize("recipe", ["mlp", "async", "pqn"])
def test_they_resume_exactly_between_an_update_and_its_record(recipe, monkeypatch):
    monkeypatch.setattr("chainerdqn.training.driver.STATISTICS_EVERY", 50)
    settings = {name: value for name, value in SHORT_RUNS[recipe].items() if name != "hidden"} | {"env": Talkative}
    chainerdqn.train(recipe, model=Tiny(), steps=100, out="whole", **settings)
    chainerdqn.train(recipe, model=Tiny(), steps=49, out="parts", **settings)
    chainerdqn.resume("parts", model=Tiny(), env=Talkative, steps=100, quiet=True)
    assert_same_run("whole", "parts")
    assert records("parts", "training")[0].keys() > {"td_error", "gradient_norm", "action/0", "last_info/step"}


def test_the_td_error_and_the_gradient_norm_are_those_worked_out_by_hand():
    model = chainer.links.Linear(2, 2, nobias=True, initialW=0)
    learner = Learner(model, chainer.optimizers.SGD(0), QLearning())
    x, ones = np.float32([[3, 4], [0, 1]]), np.ones(2, np.float32)
    learner.update(Batch(np.arange(2), x, np.array([0, 1]), np.float32([1, -12]), 0 * ones, x, ones, None))
    # The errors are 1 and 12, and each row of the gradient is one of them times its observation.
    assert learner.statistics() == pytest.approx({"loss": 72.5, "td_error": 6.5, "gradient_norm": 13})
    assert learner.statistics() == {"loss": None}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    def make():
        return gymnasium.wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1"))

    settings = SHORT_RUNS["mlp"] | {"eval_every": 1000, "update_every": 50}
    return chainerdqn.train("mlp", env=make, steps=2000, out=tmp_path_factory.mktemp("runs") / "run", **settings)


def test_one_run_gets_its_main_panels(run):
    score, value, error, *_ = axes = chainerdqn.plot(run).axes
    assert [each.get_title("left").split()[0] for each in axes] == [
        *("score", "predicted", "TD", "gradient", "share"),
        *("last_info/episode/r", "last_info/episode/l"),
    ]
    first, final = records(run.folder, "evaluation")[0], run.metrics[-1]
    assert [list(line.get_ydata()) for line in value.lines] == [[first[key], final[key]] for key in ("value", "return")]
    assert list(error.lines[1].get_ydata()) == [each["td_error"] for each in records(run.folder, "training")]
    assert [text.get_text() for text in score.get_legend().get_texts()][-1] == "random play"
    assert (run.folder / "curve.png").stat().st_size > 30_000


def test_panels_are_chosen_by_their_keys(run, cli):
    figure = chainerdqn.plot([run], "mine.svg", panels=["length", "action/1"], axis="minutes")
    assert [each.get_title("left") for each in figure.axes] == ["length", "action/1"] and Path("mine.svg").exists()
    cli("plot", run.folder, "--panel", "gradient-norm").refused("did you mean 'gradient_norm'")
    with pytest.raises(chainerdqn.InputError, match="no runs"):
        chainerdqn.plot([])
