"""Planned updates and acting passes against their twins: the same calls with no plan."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import chainer
import chainer.links as L
import numpy as np
import pytest
from numpy.testing import assert_equal

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn.agent import CategoricalQLearning, Learner, QLearning, losses
from chainerdqn.agent.learner import Diverged
from chainerdqn.agent.objectives import Objective
from chainerdqn.networks import Layout, Network, QNetwork
from chainerdqn.networks.heads import ValueHead
from chainerdqn.networks.inference import inference, predict
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.networks.torsos import DenseTorso
from chainerdqn.ops.autograd.plans import PlanCache, recordable
from chainerdqn.replay import Batch

from .oracle import normal

PIXELS = {"observation": (2, 12, 12), "convolutions": ((16, 4, 4, 0), (8, 2, 1, 1)), "scale": 1 / 255}
MUNCHAUSEN = QLearning(munchausen=0.5)


def network(**layout):
    defaults = {"observation": (5,), "actions": 3, "hidden": (24, 16)}
    return QNetwork(Layout(**defaults | layout), np.random.default_rng(0))


def batch_for(model, rng, rows=6, masks=False):
    shape, actions = (2, rows, *model.observation_shape), rng.integers(3, size=rows)
    now, then = rng.integers(256, size=shape, dtype=np.uint8) if len(shape) > 3 else normal(rng, *shape)
    allowed = (rng.random((2, rows, 3)) < 0.5) | (actions[:, None] == np.arange(3))
    returns, discounts, weights = rng.random((3, rows), np.float32)
    goals = normal(rng, rows, model.goal_size) if model.goal_size else None
    extras = {"mask": allowed[0], "next_mask": allowed[1]} if masks else None
    return Batch(np.arange(rows), now, actions, returns, discounts, then, weights, goals, extras=extras)


def history(model, objective, optimizer=None, meddle=None, masks=False):
    """Everything that a caller can see and keep, with batches of two sizes, a changing rate and new targets."""
    rng, seen = np.random.default_rng(1), []
    learner = Learner(model, optimizer or ops.Adam(clip_norm=0.1), objective, np.random.default_rng(2))
    for step in range(14):
        batch = batch_for(model, rng, 6 if step % 3 else 17, masks)
        learner.set_learning_rate(0.01 / (step + 1))
        seen += [learner.update(batch), learner.predict(batch.observations, batch.goals)]
        seen.append([parameter.grad for parameter in model.params()])
        if step % 4 == 3:
            learner.copy_target()
        if meddle and step == 7:
            meddle(learner)
    return seen, learner.mean_loss(), arrays_of(model), arrays_of(learner.optimizer)


@pytest.fixture
def compare(monkeypatch):
    """Requires the same bits with plans and without. Returns which of "update" and "predict" got a plan."""

    def call(run):
        outcomes, record = [], kernels.record

        def noting(function, inputs, held):
            result, plan = record(function, inputs, held)
            outcomes.append(("update" if len(inputs) > 2 else "predict", type(plan) is kernels.Plan))
            return result, plan

        with monkeypatch.context() as patch:
            patch.setattr(kernels, "record", noting)
            planned = run()
        with monkeypatch.context() as patch:
            patch.setattr(PlanCache, "call", lambda self, function, inputs, *rest: function(*inputs))
            assert_equal(planned, run())
        return {kind for kind, is_planned in outcomes if is_planned}

    return call


BOTH = {"update", "predict"}


@pytest.mark.parametrize("masks", [False, True])
@pytest.mark.parametrize(
    ("layout", "objective", "planned"),
    [
        ({}, QLearning(double=True), BOTH),
        ({"dueling": True, "branch": 16, "slope": 0.1, "scale": 0.5}, QLearning(huber=0.3), BOTH),
        ({"layer_norm": True, "standardize": True, "input_knee": 1, "dueling": True}, MUNCHAUSEN, BOTH),
        ({"quantiles": 4, "dueling": True}, QLearning(double=True), BOTH),
        ({"atoms": 5}, CategoricalQLearning(), BOTH),
        (PIXELS | {"layer_norm": True, "dueling": True, "quantiles": 8}, MUNCHAUSEN, BOTH),
        (PIXELS | {"fovea": (0, 1)}, QLearning(), BOTH),
        (PIXELS | {"channel_norm": True, "standardize": True}, QLearning(), BOTH),
        (PIXELS | {"batch_norm": True}, QLearning(), {"predict"}),
        ({"noise": 0.5}, QLearning(), {"predict"}),
        ({"quantiles": 4, "implicit": True}, QLearning(), {"predict"}),
        ({"goal_size": 2}, QLearning(double=True), BOTH),
        (PIXELS | {"goal_size": 2}, QLearning(), BOTH),
    ],
)
def test_a_plan_changes_no_bit(compare, layout, objective, planned, masks):
    assert compare(lambda: history(network(**layout), objective, masks=masks)) == planned
    assert not ops.fallbacks()


@pytest.mark.parametrize("optimizer", [ops.RMSpropGraves, chainer.optimizers.MomentumSGD])
def test_nor_with_other_optimizers(compare, optimizer):
    assert compare(lambda: history(network(), QLearning(), optimizer())) == BOTH


def first_layer(learner):
    return learner.model.dense_torso.hidden[0]


class Doubling(chainer.LinkHook):
    def forward_postprocess(self, call):
        call.out.array *= 2


def freeze_for_a_while(learner):
    first_layer(learner).disable_update()
    learner.update(batch_for(learner.model, np.random.default_rng(0)))
    first_layer(learner).enable_update()


def replace_link(learner):
    learner.model.head.advantage[0] = L.Linear(16, 3, initialW=0.1)
    learner.optimizer.setup(learner.model)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda learner: first_layer(learner).disable_update(),
        freeze_for_a_while,
        replace_link,
        lambda learner: setattr(first_layer(learner).W, "array", np.ones((24, 5), np.float32)),
        lambda learner: setattr(first_layer(learner).W, "array", np.ones((5, 24), np.float32).T),
        lambda learner: first_layer(learner).W.array.fill(0.5),
        lambda learner: first_layer(learner).W.update_rule.state.update(m=np.ones((24, 5), np.float32)),
        lambda learner: setattr(first_layer(learner).W.update_rule.hyperparam, "alpha", 1.0),
        lambda learner: setattr(first_layer(learner).W.update_rule, "t", 2),
        lambda learner: first_layer(learner).add_hook(Doubling()),
        lambda learner: setattr(learner.model.dense_torso, "slope", 0.5),
        lambda learner: setattr(learner.optimizer, "beta1", 0.5),
        lambda learner: setattr(learner.optimizer, "clip_norm", None),
        lambda learner: learner.optimizer.add_hook(chainer.optimizer_hooks.WeightDecay(0.5)),
        lambda learner: setattr(learner, "objective", MUNCHAUSEN),
        lambda learner: setattr(learner, "target", network(slope=0.3)),
        lambda learner: learner.set_state(copy.deepcopy(learner.get_state())),
    ],
)
def test_a_change_between_two_updates_is_heeded(compare, meddle):
    compare(lambda: history(network(), QLearning(), meddle=meddle))


def test_a_new_target_has_the_models_new_attributes():
    learner, x = Learner(network(), ops.Adam(), QLearning()), normal(np.random.default_rng(0), 4, 5)
    target = learner.target
    learner.copy_target()
    assert learner.target is target
    learner.model.dense_torso.slope = 0.5
    learner.copy_target()
    assert_equal(predict(learner.target, x), learner.predict(x))


def test_inputs_may_share_memory_once_and_lie_anywhere(compare):
    def run():
        learner, rng, seen = Learner(network(), ops.Adam(), QLearning()), np.random.default_rng(0), []
        for step in range(7):
            batch = batch_for(learner.model, rng)
            if step < 4:
                batch = batch._replace(next_observations=batch.observations, weights=batch.returns)
            elif step == 5:
                batch = batch._replace(observations=np.asfortranarray(batch.observations))
            seen.append(learner.update(batch))
        whole = batch._replace(next_observations=None)
        return seen + [learner.update(whole) for _ in range(3)]

    assert compare(run) == {"update"}


@pytest.mark.parametrize(
    ("column", "value", "error"), [("returns", np.inf, Diverged), ("actions", 2**40, IndexError)]
)  # fmt: skip
def test_a_bad_batch_stops_a_plan_before_any_weight_changes(column, value, error):
    learner, rng = Learner(network(), ops.Adam(), QLearning()), np.random.default_rng(0)
    for _ in range(4):
        learner.update(batch := batch_for(learner.model, rng))
    before = copy.deepcopy(learner.get_state())
    getattr(batch, column)[2] = value
    with pytest.raises(error):
        learner.update(batch)
    assert_equal(learner.get_state(), before)


def test_a_plan_refuses_arrays_of_other_forms():
    weights, x = np.ones((3, 4), np.float32), np.ones((2, 4), np.float32)
    _, plan = kernels.record(lambda x: kernels.Dense(x, weights, None, None).y, [x], [weights])
    assert plan.run([2 * x]).tolist() == [[8] * 3] * 2
    for inputs in [], [None], [x, x], [x[:1]], [x.astype(np.int32)], [np.asfortranarray(x)], [x.tolist()]:
        assert plan.run(inputs) is NotImplemented
    weights.resize((1, 4), refcheck=False)
    assert plan.run([x]) is NotImplemented and kernels.Plan().run([]) is NotImplemented


def test_threads_share_a_plan():
    model, inputs = network(layer_norm=True), normal(np.random.default_rng(0), 200, 4, 5)
    with ThreadPoolExecutor(4) as threads:
        assert_equal(list(threads.map(lambda x: predict(model, x), inputs)), [model(x).array for x in inputs])


class Residual(Network):
    is_recordable = True
    observation_shape = (5,)

    def __init__(self):
        super().__init__()
        rng = np.random.default_rng(0)
        with self.init_scope():
            self.first, self.second = DenseTorso([5, 8], rng), DenseTorso([8, 8], rng, layer_norm=True)
            self.head = ValueHead([8], 3, rng, dueling=True)

    def q_values(self, observations, goals=None, noise=None):
        features = self.first(observations)
        return self.head(features + self.second(features))


@recordable
def soft_targets(returns, discounts, following, temperature):
    return returns + discounts * losses.soft_maximum(following, temperature)


@dataclass
class Soft(Objective):
    is_recordable = True

    temperature: float = 0.1
    style: str = "declared"

    def compute(self, online, target, batch, rng):
        with inference():
            following = target.q_values(batch.next_observations).array
        returns, temperature = batch.returns, self.temperature
        if "random" in self.style:
            temperature += rng.random()
        if "bare NumPy" in self.style:
            returns = 2 * returns
        if "in place" in self.style:
            following[batch.actions == 0] = 0
        targets = soft_targets(returns, batch.discounts, following, temperature=temperature)
        values = online.q_values(batch.observations)
        return values, losses.td_loss(values.array, batch.actions, targets, batch.weights)


def test_parts_of_ones_own_get_a_plan_if_they_allow_it(compare):
    def cool(learner):
        learner.objective.temperature /= 2

    assert compare(lambda: history(Residual(), Soft(), meddle=cool)) == BOTH
    assert not ops.fallbacks()


@pytest.mark.parametrize(
    ("style", "is_counted"), [("bare NumPy", True), ("in place", True), ("random", False), ("random, in place", False)]
)
def test_what_a_plan_would_miss_is_noticed(compare, style, is_counted):
    compare(lambda: history(network(), Soft(style=style)))
    assert [operation for operation, _ in ops.fallbacks()] == ["plan"] * is_counted


def test_a_subclass_inherits_no_declaration(compare):
    class Counting(QLearning):
        def compute(self, *arguments):
            calls.append(True)
            return super().compute(*arguments)

    calls = []
    assert compare(lambda: history(network(), Counting())) == {"predict"}
    assert len(calls) == 2 * 14 and QLearning.takes_whole_targets and not Counting.takes_whole_targets


@pytest.mark.parametrize("kind", ["subclass", "sequence", "patched"])
def test_a_link_of_the_users_own_is_always_called(kind):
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
    for _ in range(4):
        predict(model, np.ones((2, 5), np.float32))
    assert calls == [2] * 4


@pytest.mark.parametrize("duplicate", [copy.deepcopy, QNetwork.copy, lambda model: pickle.loads(pickle.dumps(model))])
def test_a_copy_has_plans_of_its_own(duplicate):
    model, x = network(), normal(np.random.default_rng(1), 8, 5)
    before = [predict(model, x) for _ in range(3)][-1]
    twin = duplicate(model)
    twin.dense_torso.slope = 0.5
    for _ in range(3):
        assert_equal(predict(twin, x), twin(x).array)
    assert_equal(predict(model, x), before)


def test_a_plan_keeps_nothing_alive():
    model, x = network(), np.ones((2, 5), np.float32)
    for _ in range(3):
        predict(model, x)
    remains = [weakref.ref(each) for each in (model, model.head.advantage[0].W.array, x)]
    gc.disable()
    try:
        del model, x
        assert [each() for each in remains] == [None] * 3
    finally:
        gc.enable()
