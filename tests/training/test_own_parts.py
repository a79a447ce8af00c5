"""loss=, explorer= and optimizer=."""

from pathlib import Path

import chainer
import chainer.functions as F
import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose

import chainerdqn
from chainerdqn import InputError
from chainerdqn.agent import Boltzmann, EpsilonGreedy, QLearning
from chainerdqn.envs import trial
from chainerdqn.networks import as_network
from chainerdqn.recipes.mlp import MlpNetwork

from ..support import SHORT_RUNS, SMALL, Tiny, arrays, assert_same_run, records


def train(out="run", steps=60, recipe="mlp", **changes):
    return chainerdqn.train(recipe, out=out, steps=steps, **SHORT_RUNS[recipe] | changes)


def td_errors(online, target, batch):
    with chainer.no_backprop_mode():
        best = target(batch.next_observations).array.max(axis=1)
    return F.select_item(online(batch.observations), batch.actions) - (batch.returns + batch.discounts * best)


def squared(online, target, batch):
    errors = td_errors(online, target, batch)
    return F.mean(batch.weights * errors**2), errors


class Cooling:
    """An explorer with a state of its own."""

    temperature = 1.0

    def __call__(self, q_values, step, rng):
        self.temperature *= 0.9
        return Boltzmann(self.temperature)(q_values, step, rng)

    def get_state(self):
        return {"temperature": self.temperature}

    def set_state(self, state):
        self.temperature = state["temperature"]


def mine():
    return {"loss": squared, "explorer": Cooling(), "optimizer": chainer.optimizers.MomentumSGD(1e-9)}


@pytest.mark.parametrize("recipe", SHORT_RUNS)
def test_every_recipe_takes_them_and_resumes_exactly(recipe):
    train("whole", 60, recipe, **(own := mine()))
    assert own["optimizer"].t > 2 and own["optimizer"].lr == 1e-9
    train("parts", 41, recipe, **mine())
    chainerdqn.resume("parts", steps=60, **mine())
    assert_same_run("whole", "parts")


def test_a_loss_of_several_passes_resumes_exactly():
    def three_passes(online, target, batch):
        loss, errors = squared(online, target, batch)
        return loss + sum(chainer.functions.mean(online(batch.observations * n) ** 2) for n in (2, 3)), errors

    train("whole", 80, loss=three_passes)
    train("parts", 50, loss=three_passes)
    chainerdqn.resume("parts", steps=80, loss=three_passes)
    assert_same_run("whole", "parts")


def test_our_loss_and_one_written_by_hand_learn_the_same():
    def ours_wrapped(online, target, batch):
        loss, errors = QLearning()(online, target, batch)
        return loss / 2 + loss / 2, errors

    same = {"explorer": EpsilonGreedy(1), "steps": 100}
    train("recipe", double=False, **same)
    train("passed", loss=QLearning(), **same)
    assert_same_run("recipe", "passed")
    for loss in (squared, ours_wrapped):
        train(loss.__name__, loss=loss, **same)
        for name, array in arrays("recipe/model.npz").items():
            if array.ndim:
                assert_allclose(arrays(f"{loss.__name__}/model.npz")[name], array, atol=1e-4)


def test_a_loss_gets_the_users_own_chain_and_floats():
    model, seen = Tiny(4), set()

    def loss(online, target, batch):
        seen.add((online is model, isinstance(target, Tiny), batch.observations.dtype.name))
        return squared(online, target, batch)

    chainerdqn.train("rainbow", model=model, loss=loss, steps=40, **SHORT_RUNS["nature"], n_step=1)
    assert (True, True, "float32") in seen
    with pytest.raises(InputError, match="needs rainbow's own network"):
        train(recipe="rainbow", model=Tiny(4))


def test_an_explorer_chooses_every_action_even_in_the_warm_up():
    taken, steps = [], []

    def always_right(q_values, step, rng):
        steps.append(step)
        return [1] * len(q_values)

    env = gymnasium.wrappers.TransformAction(gymnasium.make("CartPole-v1"), lambda a: taken.append(a) or a, None)
    train(env=env, explorer=always_right, random_warmup=True, detours=1)
    assert taken[2 * trial.STEPS :] == [1] * 60 and steps[-61:] == list(range(61))
    assert "epsilon" not in records("run", "episode")[0]


@pytest.mark.parametrize("set_up_on_it", [True, False])
def test_an_optimizer_keeps_its_hooks(set_up_on_it):
    model, calls = Tiny(), []
    optimizer = chainer.optimizers.SGD().setup(model if set_up_on_it else chainer.Link())
    optimizer.add_hook(lambda optimizer: calls.append(optimizer.target), "mine")
    train(model=model, optimizer=optimizer)
    assert calls == [model] * 11


def test_a_resume_says_which_objects_it_lacks_and_refuses_others(cli):
    train(**mine())
    cli("resume", "run").refused("loss (squared)", "loss=, explorer=, optimizer=")
    with pytest.raises(InputError, match=r"optimizer \(MomentumSGD\(lr=1e-09\)\).*with optimizer=$"):
        chainerdqn.resume("run", loss=squared, explorer=Cooling())
    with pytest.raises(InputError, match="another optimizer than Adam"):
        chainerdqn.resume("run", **mine() | {"optimizer": chainer.optimizers.Adam()})
    train("plain")
    with pytest.raises(InputError, match="leave loss= out"):
        chainerdqn.resume("plain", loss=squared)


MISFITS = {
    r"Chain has no forward.*Chain.forward = ": {"model": chainer.Chain(only=chainer.links.Linear(4, 2))},
    r"called as loss\(online, target, batch\)": {"loss": lambda online, batch: None},
    "class QLearning; pass an instance": {"loss": QLearning},
    "return a pair": {"loss": lambda *given: squared(*given)[0]},
    r"Variable of shape \(4,\) as the loss": {"loss": lambda *given: [td_errors(*given)] * 2},
    "ndarray of shape": {"loss": lambda *given: (squared(*given)[0].array, np.zeros(4))},
    r"errors of shape \(4, 1\)": {"loss": lambda *given: (squared(*given)[0], np.zeros((4, 1)))},
    "online network no gradient": {"loss": lambda online, target, batch: squared(target, target, batch)},
    "fails on a trial batch.*AttributeError": {"loss": lambda online, target, batch: batch.rewards},
    r"called as explorer\(q_values, step, rng\)": {"explorer": lambda q_values: 0},
    r"actions of shape \(\)": {"explorer": lambda q_values, step, rng: q_values.argmax()},
    "type float32": {"explorer": lambda q_values, step, rng: q_values.max(axis=1)},
    "from 0 to 1": {"explorer": lambda q_values, step, rng: [2]},
    "pass one such as": {"optimizer": chainer.optimizers.SGD},
}


@pytest.mark.parametrize("words", MISFITS)
def test_a_wrong_signature_or_shape_is_named_before_anything_is_written(words):
    with pytest.raises(InputError, match=words):
        train(**MISFITS[words])
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("recipe", "given", "unused"),
    [
        ("mlp", {"model": Tiny(), "hidden": 8, "gamma": 0.5}, ["hidden"]),
        ("mlp", {"optimizer": chainer.optimizers.SGD(), "learning_rate": 0.1}, ["learning_rate"]),
        ("mlp", {"loss": squared, "huber": 1, "explorer": Cooling(), "epsilon_end": 0}, ["huber", "epsilon_end"]),
        ("quick", {"env": "chainerdqn/Room-v0", "sticky": 0.1, "capacity": 99, "stack": 2}, ["sticky"]),
        ("dueling", {"goals": "corners", "env": "MsPacman", "capacity": 200}, ["env"]),
    ],
)
def test_a_setting_that_will_have_no_effect_is_named(capsys, recipe, given, unused):
    chainerdqn.train(recipe, steps=1, **SMALL, **given)
    assert [line.split()[1] for line in capsys.readouterr().err.splitlines() if "has no effect" in line] == unused


def test_max_steps_limits_the_users_own_environment():
    train(env=lambda: gymnasium.make("CartPole-v1"), max_steps=5)
    assert {each["length"] for each in records("run", "episode")} == {5}


@pytest.mark.parametrize("axes", [4, 5])
def test_a_chain_gets_stacked_colour_frames_in_the_axes_that_it_takes(axes):
    class Convolving(chainer.Chain):
        def __init__(self):
            super().__init__()
            with self.init_scope():
                self.conv = chainer.links.ConvolutionND(axes - 2, None, 4, 1)

        def forward(self, x):
            values = F.mean(self.conv(x).reshape(len(x), 4, -1), axis=2)
            return type("DiscreteActionValue", (), {"q_values": values})

    def coloured():
        space = gymnasium.spaces.Box(0, 255, (8, 8, 3), np.uint8)
        env = gymnasium.make("chainerdqn/Beacon-v0")
        return gymnasium.wrappers.TransformObservation(env, lambda x: np.dstack([x[::5, ::5]] * 3), space)

    model = train(recipe="nature", steps=30, env=coloured, stack=2, model=Convolving()).model
    assert model.conv.W.shape[1] == {4: 6, 5: 2}[axes]
    assert len(chainerdqn.evaluate(model, 2, env=coloured).scores) == 2


def test_a_run_stands_for_its_folder():
    run = chainerdqn.train("mlp", steps=60, **SHORT_RUNS["mlp"])
    assert chainerdqn.resume(run, steps=70).folder == run.folder
    assert chainerdqn.compare(run).groups[0].runs == chainerdqn.compare([run]).groups[0].runs == [str(run.folder)]
    assert chainerdqn.load_agent(run).q_values(np.zeros(4)).shape == (2,)


def test_own_parts_are_told_apart_by_their_numbers(capsys):
    def train(**own):
        return chainerdqn.train("mlp", steps=60, **own, **SHORT_RUNS["mlp"])

    runs = [train(optimizer=chainer.optimizers.SGD(rate), loss=QLearning(huber=1.0)) for rate in (0.01, 0.001)]
    comparison = chainerdqn.compare(runs)
    assert {group.settings["optimizer"] for group in comparison.groups} == {"SGD", "SGD(lr=0.001)"}
    assert "only by name" in comparison.notes[0]
    chainerdqn.resume(runs[0], steps=61, optimizer=chainer.optimizers.SGD(), loss=QLearning(double=True), quiet=True)
    said = "warning: the run's loss was QLearning(huber=1.0), and is QLearning(double=True) from here on\n"
    assert capsys.readouterr().err == said


def test_the_seed_reaches_plain_links_in_a_recipes_network(monkeypatch):
    monkeypatch.setattr(MlpNetwork, "build", lambda *_: as_network(chainer.links.Linear(4, 2)))
    weights = [chainerdqn.train("mlp", steps=1, seed=seed, **SHORT_RUNS["mlp"]).model.W.array for seed in (1, 1, 2)]
    assert (weights[0] == weights[1]).all()
    assert (weights[0] != weights[2]).all()


@pytest.mark.parametrize("huber", [False, 0, -1.0, np.nan])
def test_a_huber_threshold_that_would_learn_nothing_is_refused(huber):
    with pytest.raises(InputError, match="None for the squared error"):
        QLearning(huber=huber)


class Decay(chainerdqn.Callback):
    def __init__(self, optimizer):
        self.optimizer = optimizer

    def on_step(self, run):
        self.optimizer.lr *= 0.99


def test_a_rate_that_a_callback_changed_is_resumed_unless_another_is_given():
    def parts(rate):
        return {"optimizer": (optimizer := chainer.optimizers.SGD(rate)), "callbacks": Decay(optimizer)}

    train("whole", **parts(0.01))
    train("parts", steps=30, **parts(0.01))
    chainerdqn.resume("parts", steps=45, quiet=True, **parts(0.01))
    chainerdqn.resume("parts", steps=60, quiet=True, **parts(0.01))
    assert_same_run("whole", "parts")
    chainerdqn.resume("parts", steps=61, quiet=True, **(lowered := parts(0.001)))
    assert lowered["optimizer"].lr == pytest.approx(0.00099)


def test_common_slips_get_their_own_remedy():
    with pytest.raises(InputError, match="a batch has keys, observations, actions, returns"):
        train(loss=lambda online, target, batch: batch.rewards)
    with pytest.raises(InputError, match="give it 2 outputs"):
        train(model=chainer.links.Linear(None, 3))
    with pytest.raises(InputError, match="epsilon must be at most 1"):
        EpsilonGreedy(5)
