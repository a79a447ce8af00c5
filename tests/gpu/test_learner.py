"""The learner that launches graphs, against itself with none, and its frames against the replay's."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_equal

from chainerdqn import ops
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import QLearning
from chainerdqn.bench.cases import built
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.ops.devices import select_device, to_host, working_on
from chainerdqn.recipes import RECIPES
from chainerdqn.replay import Batch, ReplayBuffer

from ..ops.test_plans import Residual, Soft, batch_for

pytestmark = pytest.mark.gpu

FRAME = (32, 33)
LAYOUT = Layout(
    observation=(2, *FRAME), actions=3, scale=1 / 255, convolutions=((4, 8, 8, 0), (4, 2, 1, 1)), hidden=(8,),
    layer_norm=True, dueling=True,
)  # fmt: skip


def play(buffer, rng, steps):
    for _ in range(steps):
        frames, ends = rng.integers(256, size=(2, *FRAME), dtype=np.uint8), rng.random() < 0.2
        buffer.append(rng.integers(3), rng.normal(), frames[0], ends, False)
        if ends:
            buffer.begin(frames[1])


def history(kind, cupy, meddle=lambda learner: None):
    """Of a replay that wraps around, with batches of two sizes, a changing rate and copies of the target."""
    rng, buffer = np.random.default_rng(0), ReplayBuffer(12, FRAME, np.uint8, stack=2, n_step=2, seed=0)
    model = QNetwork(LAYOUT, rng).to_device(f"@cupy:{cupy.cuda.Device().id}")
    learner, seen = kind(model, ops.Adam(clip_norm=0.1), QLearning(double=True), rng), []
    buffer.begin(np.zeros(FRAME, np.uint8))
    for step in range(9):
        play(buffer, rng, 4)
        learner.set_learning_rate(0.01 / (step + 1))
        seen.append(to_host(learner.update(learner.sample(buffer, 3 if step % 4 else 5, 1.0))))
        seen.append(learner.predict(np.full((1, 2, *FRAME), step, np.uint8), None))
        if step % 3 == 2:
            learner.copy_target()
            seen.append(learner.statistics())
        if step == 4:
            meddle(learner)
    return seen, arrays_of(learner.model), arrays_of(learner.optimizer)


def freeze(learner):
    learner.model.conv_torso.conv.disable_update()


def replace_weights(learner):
    learner.model.dense_torso.hidden[0].W.array = learner.model.dense_torso.hidden[0].W.array * 2


def change_momentum(learner):
    learner.optimizer.beta1 = 0.5


def reload(learner):
    learner.set_state(copy.deepcopy(learner.get_state()))


@pytest.mark.parametrize("meddle", [lambda learner: None, freeze, replace_weights, change_momentum, reload])
def test_graphs_and_kept_frames_change_no_bit(cupy, in_both_orders, meddle):
    from chainerdqn.agent.cuda.learner import GpuLearner

    assert_equal(in_both_orders(lambda: history(GpuLearner, cupy, meddle)), history(Learner, cupy, meddle))


@pytest.mark.parametrize(
    ("module", "limit", "value"), [("agent.cuda.learner", "LARGEST_SHARE", 0), ("ops.cuda.graphs", "MOST_GRAPHS", 1)]
)
def test_nor_does_a_lack_of_room(cupy, monkeypatch, module, limit, value):
    from chainerdqn.agent.cuda.learner import GpuLearner

    monkeypatch.setattr(f"chainerdqn.{module}.{limit}", value)
    assert_equal(history(GpuLearner, cupy), history(Learner, cupy))


def test_updates_and_all_actors_share_recorded_graphs(cupy):
    from chainerdqn.agent.cuda.learner import GpuLearner

    def inspect(learner):
        for seed in range(20):
            learner.predict(np.zeros((2, 2, *FRAME), np.uint8), None, np.random.default_rng(seed))
        kinds = learner.updates, learner.predictions
        assert [[bool(each.graph) for each in kind.values()] for kind in kinds] == [[True, True], [True, True]]

    history(GpuLearner, cupy, inspect)


def test_a_frame_crosses_the_bus_once(cupy, ledger):
    from chainerdqn.agent.cuda.learner import GpuLearner

    rng, buffer = np.random.default_rng(0), ReplayBuffer(12, FRAME, np.uint8, stack=2, seed=0)
    learner = GpuLearner(QNetwork(LAYOUT, rng).to_device("@cupy:1"), ops.Adam(), QLearning(), rng)
    buffer.begin(np.zeros(FRAME, np.uint8))
    for _ in range(12):
        buffer.append(0, 0, np.zeros(FRAME, np.uint8), False, False)
    for _ in range(2):
        learner.update(*learner.sweep(buffer, 12))
    first, second = ledger.staged_bytes[-2:]
    # The newest frame has no place of its own yet.
    assert first - second in (47 * np.prod(FRAME), 48 * np.prod(FRAME))


@pytest.mark.parametrize("name", ["mlp", "nature", "quick", "mspacman"])
def test_an_update_is_one_small_graph_and_few_calls(gpu, quick_start, ledger, name):
    recipe, device = RECIPES[name](capacity=16, batch_size=1), select_device(gpu)
    with working_on(device.chainer), built(recipe, device) as loop:
        learner, buffer = loop.learner, loop.buffer
        while not len(buffer):
            loop._take_round()
        for _ in range(3):
            ledger.host_calls = ledger.synchronisations = 0
            learner.update(learner.sample(buffer, 1, 1.0))
    assert 25 <= ledger.graphs[-1] <= 51  # kernels; more would mean that a fused layer has come apart
    assert (ledger.host_calls, ledger.synchronisations) == (5, 0)


@pytest.mark.parametrize("objective", [QLearning(double=True), QLearning(munchausen=0.5)])
def test_masks_hold_in_a_graph_as_on_the_cpu(cupy, objective):
    from chainerdqn.agent.cuda.learner import GpuLearner

    rng, ones = np.random.default_rng(0), np.ones(8, np.float32)
    model = QNetwork(Layout(observation=(3,), actions=4), rng)
    on_gpu = copy.deepcopy(model).to_device(f"@cupy:{cupy.cuda.Device().id}")
    gpu, cpu = GpuLearner(on_gpu, ops.Adam(), objective, rng), Learner(model, ops.Adam(), objective, rng)
    for _ in range(3):
        now, then = rng.normal(size=(2, 8, 3)).astype(np.float32)
        actions = rng.integers(4, size=8)
        masks = (rng.random((2, 8, 4)) < 0.3) | (actions[:, None] == np.arange(4))
        extras = {"mask": masks[0], "next_mask": masks[1]}
        batch = Batch(np.arange(8), now, actions, ones, ones / 2, then, ones, extras=extras)
        assert np.allclose(to_host(gpu.update(batch)), cpu.update(batch), atol=1e-4)
    assert all(call.graph for call in gpu.updates.values())


class Twice(Residual):
    is_recordable = True

    def q_values(self, observations, goals=None, noise=None):
        return self.head(self.second(self.second(self.first(observations))))


class Waiting(Soft):
    is_recordable = True

    def compute(self, online, target, batch, rng):
        float(batch.returns[0])
        return super().compute(online, target, batch, rng)


@pytest.mark.parametrize(
    ("network", "objective", "is_captured"),
    [
        (Residual, Soft(), True),
        (Twice, Soft(), True),
        (Residual, Soft(style="random"), False),
        (Residual, Waiting(), False),
    ],
)
def test_parts_of_ones_own_get_a_graph_if_they_allow_it(cupy, in_both_orders, network, objective, is_captured):
    from chainerdqn.agent.cuda.learner import GpuLearner

    def errors(kind):
        rng, model = np.random.default_rng(0), network().to_device(f"@cupy:{cupy.cuda.Device().id}")
        learner = kind(model, ops.Adam(0.1), objective, np.random.default_rng(1))
        kept = [learner.update(batch_for(model, rng)) for _ in range(4)]
        assert kind is Learner or [bool(call.graph) for call in learner.updates.values()] == [is_captured]
        return list(map(to_host, kept))

    assert_equal(in_both_orders(lambda: errors(GpuLearner)), errors(Learner))
