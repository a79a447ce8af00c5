"""Actions that are not Discrete, and networks that remember, from `train` to the exported policy."""

import functools

import chainer
import chainer.functions as F
import chainer.links as L
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import chainerdqn
from chainerdqn import InputError, ops
from chainerdqn.agent import losses
from chainerdqn.envs.actions import Heads
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.networks.inference import recall
from chainerdqn.networks.levels import refinement

from ..support import SHORT_RUNS, SMALL, Tiny, assert_same_run, building

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated")
SHORT = SHORT_RUNS["general"] | {"steps": 90}
MEMORY = {"memory": True, "state_size": 6, "sequence": 4, "batch_size": 8, "update_every": 4}
JOINT, FACTORED = spaces.MultiDiscrete([2, 3], start=[1, -1]), spaces.MultiDiscrete([9, 4, 5], start=[0, 3, -2])
MIXED = spaces.Dict(
    push=spaces.Box(-1, 3, (2,)), keys=spaces.Tuple([spaces.MultiBinary(2), spaces.Discrete(3, start=1)])
)
CASES = {
    "joint": (JOINT, {}),
    "factored": (FACTORED, {}),
    "box": (spaces.Box(-2, 2, (1,)), {}),
    "mixed": (MIXED, {}),
    "memory": (spaces.Discrete(3, start=4), MEMORY),
    "everything": (MIXED, MEMORY | {"stack": 2, "differences": True}),
    "joint memory": (JOINT, MEMORY),
}
each_case = pytest.mark.parametrize(("space", "settings"), CASES.values(), ids=CASES)


class Strict(gymnasium.Env):
    """Its state follows from the actions, which must be in its space. A MultiDiscrete has a mask that must be kept."""

    observation_space = spaces.Box(-9, 9, (3,))
    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012
    render_mode = "rgb_array"

    def __init__(self, space):
        self.action_space = space

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(3, 12)
        return self._observe(0)

    def step(self, action):
        assert self.action_space.contains(action)
        assert all(flags[choice] for flags, choice in zip(self.mask, self._choices(action), strict=False))
        self.left, total = self.left - 1, np.sin(spaces.flatten(self.action_space, action).cumsum().sum())
        observation, info = self._observe(total)
        return observation, float(total), self.left == 0 and total > 0, self.left == 0 and total <= 0, info

    def _choices(self, action):
        return action - self.action_space.start if self.mask else ()

    def _observe(self, total):
        counts = getattr(self.action_space, "nvec", ())
        self.mask = tuple(self.np_random.permutation(np.arange(count) % 2 == 0).astype(np.int8) for count in counts)
        return np.r_[total, self.np_random.random(2)].astype("f"), {"action_mask": self.mask} if self.mask else {}

    def render(self):
        return np.zeros((64, 64, 3), np.uint8)


def trained(space, settings, out="run", **more):
    return chainerdqn.train("general", **{"env": functools.partial(Strict, space)} | SHORT | settings | more, out=out)


class Stop(chainerdqn.Callback):
    def on_step(self, run):
        if run.steps == 51:
            run.stop()


def vector_of(space, mode):
    return SyncVectorEnv([functools.partial(Strict, space)] * 2, autoreset_mode=mode)


@each_case
def test_a_resume_is_exact_and_nothing_falls_back(space, settings):
    ops.clear_fallbacks()
    trained(space, settings, "whole", eval_every=45)
    assert not ops.fallbacks()
    trained(space, settings, "parted", eval_every=45, callbacks=Stop())
    chainerdqn.resume("parted", env=functools.partial(Strict, space), callbacks=Stop(), quiet=True)
    assert_same_run("whole", "parted")


@pytest.mark.parametrize(
    ("case", "mode"), [*zip(("factored", "everything", "joint memory"), AutoresetMode, strict=True)]
)
def test_a_vector_trains_and_resumes(case, mode):
    env, settings = functools.partial(vector_of, CASES[case][0], mode), CASES[case][1]
    trained(None, settings, "whole", env=env)
    trained(None, settings, "parted", env=env, callbacks=Stop())
    chainerdqn.resume("parted", env=env, callbacks=Stop(), quiet=True)
    assert_same_run("whole", "parted")


def test_child_processes_change_nothing():
    trained(*CASES["everything"], "here")
    trained(*CASES["everything"], "there", env_processes=1)
    assert_same_run("here", "there")


@each_case
def test_the_policy_and_its_export_play_the_games_of_an_evaluation(space, settings):
    onnxruntime = pytest.importorskip("onnxruntime")
    trained(space, settings)
    seeds = []

    class Noted(Strict):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    scores, env = chainerdqn.evaluate("run", 3, env=Noted(space)).scores, Strict(space)
    policy = chainerdqn.load_agent("run").policy()
    session = onnxruntime.InferenceSession(chainerdqn.export_onnx("run", "policy.onnx", raw=True))
    shapes, names = (
        {each.name: each.shape for each in session.get_inputs()},
        [each.name for each in session.get_outputs()],
    )
    for seed, score in zip(seeds, scores, strict=True):
        (observation, info), reward, is_over, total, _ = env.reset(seed=seed), np.nan, False, 0, policy.reset()
        state = np.zeros((1, shapes.get("state", [0, 0])[1]), "f")
        while not is_over:
            action = policy(observation, info, reward)
            given = {"observation": observation[None], "state": state, "reward": np.array([reward], "f")}
            given["action_mask"] = np.concatenate([[], *info.get("action_mask", ())])[None] > 0
            outputs = dict(zip(names, session.run(None, {name: given[name] for name in shapes}), strict=True))
            exported, state = outputs.get("action", [None])[0], outputs.get("next_state")
            if space is MIXED:
                keys = outputs["action.keys.0"][0], outputs["action.keys.1"][0]
                exported = {"push": outputs["action.push"][0], "keys": keys}
            np.testing.assert_equal(exported, action)
            observation, reward, *ends, info = env.step(action)
            total, is_over = total + reward, any(ends)
        assert total == pytest.approx(score)


@pytest.mark.parametrize("case", ["box", "everything"])
def test_pytorch_and_onnx_give_the_models_outputs(case):
    torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    model = trained(*CASES[case]).model
    session, rng = onnxruntime.InferenceSession(chainerdqn.export_onnx("run", "q.onnx")), np.random.default_rng(0)
    inputs = {each.name: rng.standard_normal((5, *each.shape[1:]), np.float32) for each in session.get_inputs()}
    module = torch.jit.script(chainerdqn.load_agent("run").to_torch())
    ours, theirs = model(*inputs.values()), module(*map(torch.tensor, inputs.values()))
    ours, theirs = (each if model.state_size else [each] for each in (ours, theirs))
    for expected, tensor, array in zip(ours, theirs, session.run(None, inputs), strict=True):
        np.testing.assert_allclose([tensor.detach().numpy(), array], [expected.array] * 2, atol=1e-4)


def test_act_gives_the_environments_own_actions_and_play_draws_them():
    for name, space in {"factored": FACTORED, "mixed": MIXED}.items():
        trained(space, {}, name)
        agent = chainerdqn.load_agent(name)
        observation, info = (env := agent.wrap(Strict(space))).reset(seed=0)
        env.step(agent.act(observation, info.get("action_mask")))
    assert chainerdqn.play("mixed", env=Strict(MIXED), video="game.gif", q_values=True).steps > 2
    with pytest.raises(InputError, match=r"the model gives action\['push'\].* takes action, a MultiDiscrete"):
        chainerdqn.evaluate("mixed", env=Strict(FACTORED))


@pytest.mark.parametrize("munchausen", [None, 0.5])
def test_the_factored_loss_has_chainers_gradient(munchausen):
    rng, heads = np.random.default_rng(0), Heads((2, 4, 3))
    values, actions = chainer.Variable(rng.standard_normal((6, 9))), heads.drawn(6, rng)
    targets, weights = rng.standard_normal(6), rng.random(6)
    loss = losses.factored_loss(heads, values.array, actions, targets, weights, None, munchausen)
    for part, choices in zip(np.split(values.array, [2, 6], axis=1), actions.T, strict=True):
        targets = targets + (losses.munchausen_bonus(part, choices, munchausen) / 3 if munchausen else 0)
    expected = F.mean(weights * (F.mean(values[np.arange(6)[:, None], actions + heads.starts], axis=1) - targets) ** 2)
    expected.backward()
    np.testing.assert_allclose(loss.value, expected.array)
    np.testing.assert_allclose(loss.gradient, values.grad)


@pytest.mark.parametrize("size", [3, 4, 6, 33, 100])
def test_refined_levels_keep_a_constant_and_can_take_any_values(size):
    matrix = refinement(size, 6)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)
    assert (np.linalg.matrix_rank(matrix), np.linalg.matrix_rank(refinement(size, 0))) == (size, 3)


def test_opening_levels_changes_no_value_and_random_choices_keep_to_the_open_ones():
    rng = np.random.default_rng(0)
    network = QNetwork(Layout(observation=(3,), actions=22, hidden=(8,), levels=((2, 9, 1), (1, 4, 0))), rng)
    x, choices = rng.standard_normal((5, 3), np.float32), Heads((9, 9, 4)).drawn(200, rng)
    before = network(x).array.copy()
    for progress, levels in (-1, [0, 4, 8]), (0, [0, 2, 4, 6, 8]), (1, [*range(9)]):
        network.grow_levels(progress)
        assert [np.unique(each).tolist() for each in network.open_choices(choices).T] == [levels, levels, [0, 1, 2, 3]]
        np.testing.assert_allclose(network(x).array, before, atol=1e-5)


class Remembering(chainer.Chain):
    state_size = 5

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.into, self.gru, self.out = L.Linear(8), L.StatelessGRU(8, 5), L.Linear(5, 3)

    def forward(self, x, previous, state):
        state = self.gru(state, F.relu(self.into(F.concat([x, previous]))))
        return self.out(state), state


class WithLstm(chainer.Chain):
    state_size = 8

    def __init__(self):
        super().__init__()
        with self.init_scope():
            self.lstm, self.out = L.StatelessLSTM(3, 4), L.Linear(4, 3)

    def forward(self, x, previous, state):
        cell, h = self.lstm(*F.split_axis(state, 2, axis=1), x)
        return self.out(h), F.concat([cell, h])


@pytest.mark.parametrize("chain", [None, Remembering])
def test_a_stored_sequence_gives_the_states_that_its_actor_had(chain):
    """With weights that stand still, and across the ends of episodes."""
    own = {"env": functools.partial(Strict, spaces.Discrete(3))} | ({"model": chain()} if chain else {})
    settings = SHORT | MEMORY | {"warmup": 90, "capacity": 200}
    with building("general", own, **{name: settings[name] for name in settings.keys() - {"quiet"}}) as (
        recipe,
        builder,
    ):
        loop = recipe.build(builder)
        while loop.steps < 88:
            loop.advance(chainerdqn.loops.base.Limit(88, np.inf))
    steps, _ = loop.buffer.sample_sequences(20, 8)
    keys, stored = steps.keys.reshape(8, 20), steps.extras["state"].reshape(8, 20, -1)
    states = recall(loop.model, steps.observations, None, steps.extras["previous"], stored[0])[1].reshape(stored.shape)
    begins, is_unbroken = steps.extras["previous"].reshape(8, 20, -1)[1:, :, 0] == 0, (np.diff(keys, axis=0) > 0).all(0)
    assert begins[:, is_unbroken].any()
    assert abs(states).max() > 0.01
    np.testing.assert_allclose(stored[1:, is_unbroken], (states[:-1] * ~begins[..., None])[:, is_unbroken], atol=1e-5)


@pytest.mark.parametrize("kind", [Remembering, WithLstm])
def test_a_chain_of_ones_own_that_remembers_needs_no_flag(kind):
    space, settings = spaces.Discrete(3), {"sequence": 4, "batch_size": 8, "update_every": 4}
    before = (chain := kind()).out.W.array.copy()
    trained(space, settings, model=chain)
    assert (chain.out.W.array != before).all()
    agent = chainerdqn.load_agent(chainerdqn.load_model("run", into=kind()))
    assert space.contains(agent.policy()(np.zeros(3)))
    with pytest.raises(InputError, match=r"agent\.policy\(\)"):
        agent.act(np.zeros(3))
    pytest.importorskip("onnxruntime")
    assert chainerdqn.export_onnx(chain, "own.onnx", raw=True).exists()


class Stateful(chainer.Chain):
    def __init__(self, resets=False):
        super().__init__()
        self.resets, self.state_size = resets, 3
        with self.init_scope():
            self.lstm, self.out = L.LSTM(3, 4), L.Linear(4, 3, initialW=0)

    def forward(self, x):
        if self.resets:
            self.lstm.reset_state()
        return self.out(self.lstm(x))


def test_a_chain_that_clears_its_own_state_is_a_plain_one():
    assert trained(spaces.Discrete(3), {}, model=Stateful(resets=True)).steps == 90


@pytest.mark.parametrize(
    ("recipe", "space", "given", "words"),
    [
        ("general", spaces.Discrete(3), {"model": Stateful()}, "keeps a state between calls, in lstm/c.*state_size"),
        ("general", spaces.Discrete(3), {"model": Tiny(3), "memory": True}, "needs a model that carries a state"),
        ("general", spaces.Discrete(3), {"memory": True, "quantiles": 4}, "memory cannot be learnt with quantiles"),
        ("general", spaces.Discrete(3), {"memory": True, "sequence": 50, "batch_size": 64}, "whole sequences"),
        ("mlp", spaces.Discrete(3), {"model": Remembering()}, "cannot train a model that remembers"),
        ("mlp", spaces.Discrete(3), {"memory": True}, "only general has memory"),
        ("mlp", FACTORED, {"quantiles": 4}, "quantiles cannot be learnt"),
        ("general", MIXED, {"model": Tiny(3)}, "gives 3 Q-values"),
        ("pqn", FACTORED, {}, "this recipe needs one choice"),
        ("async", FACTORED, {}, "this recipe needs one choice"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(recipe, space, given, words, tmp_path):
    with pytest.raises(InputError, match=words):
        chainerdqn.train(recipe, env=functools.partial(Strict, space), out="run", steps=256, **SMALL, **given)
    assert not list(tmp_path.glob("run/checkpoints/*"))


class Match(gymnasium.Env):
    """Each dimension of the action should be that of the observation."""

    def __init__(self, space):
        self.action_space = self.observation_space = space

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        self.wanted = self.observation_space.sample()
        return self.wanted, {}

    def step(self, action):
        return self.wanted, -float(abs(action - self.wanted).mean()), True, False, {}


@pytest.mark.parametrize(
    ("recipe", "space", "least"),
    # The best of three levels would be 0.25 away, and random choices 0.89.
    [("general", spaces.Box(-1, 1, (1,)), -0.18), ("mlp", spaces.MultiDiscrete([3] * 5), -0.1)],
)
def test_several_heads_and_fine_levels_are_learnt(recipe, space, least):
    env, settings = functools.partial(Match, space), {"hidden": 64, "update_every": 2, "learning_rate": 5e-3, "envs": 8}
    run = chainerdqn.train(recipe, env=env, steps=5000, seed=1, out="run", **settings, **SMALL)
    assert chainerdqn.evaluate(run.model, 100, env=env).mean > least
