"""Runs on logs: from `record` to the exported policy."""

import dataclasses
import functools
from pathlib import Path

import chainer
import chainer.functions as F
import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import chainerdqn
from chainerdqn import InputError, RunError, ops
from chainerdqn.agent import losses
from chainerdqn.envs.actions import Heads
from chainerdqn.logs import read_log
from chainerdqn.recipes.builder import UserObjects
from chainerdqn.recipes.fitting import fitted

from ..support import SHORT_RUNS, assert_same_run
from .test_actions_and_memory import FACTORED, MIXED, Stop, Strict

pytest.importorskip("pyarrow")
SHORT = SHORT_RUNS["general"] | {"steps": 90}
TINY = {"steps": 90, "hidden": 8, "batch_size": 8, "quiet": True, "device": "cpu"}


class Mixed(Strict):
    observation_space = spaces.Dict(a=spaces.Box(-9, 9, (3,)), b=spaces.MultiDiscrete([3, 4], start=[1, -2]))

    def _observe(self, total):
        observation, info = super()._observe(total)
        return {"a": observation, "b": self.np_random.integers([1, -2], [4, 2])}, info


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ("CartPole-v1", "log.csv"),
        ("Taxi-v4", "log.npz"),
        ("Blackjack-v1", "log.parquet"),
        (functools.partial(Mixed, FACTORED), "log.csv"),
        (functools.partial(Mixed, MIXED), "log.npz"),
    ],
)
def test_a_recording_holds_the_games_of_an_evaluation_and_trains_a_run_that_resumes(env, name):
    run = chainerdqn.train("general", env=env, **SHORT)
    own = {} if isinstance(env, str) else {"env": env}
    recording = chainerdqn.record(run, name, 4, epsilon=0.5, **own)
    log = read_log(recording)
    scores = np.add.reduceat(log.rewards, np.r_[0, np.flatnonzero(log.ends)[:-1] + 1])
    np.testing.assert_allclose(scores, chainerdqn.evaluate(run, 4, epsilon=0.5, **own).scores)

    ops.clear_fallbacks()
    settings = TINY | {"data": name, "env": env, "eval_every": 45, "eval_episodes": 1}
    assert chainerdqn.train(out="whole", **settings).final.games == 1
    assert not ops.fallbacks()
    chainerdqn.train(out="parted", callbacks=Stop(), **settings)
    chainerdqn.resume("parted", callbacks=Stop(), quiet=True, **own)
    assert_same_run("whole", "parted")


def shop(path="shop.csv"):
    """The log mostly sells, but it is better to hold on a cheap day, and to sell on a dear one."""
    rng, rows = np.random.default_rng(0), ["price,day,action,reward,done"]
    for price, day, sells in zip(
        rng.random(1500), rng.choice(["cheap", "dear"], 1500), rng.random(1500) < 0.6, strict=True
    ):
        rows.append(f"{price:.4f},{day},{'sell' if sells else 'hold'},{10 * (sells == (day == 'dear'))},1")
    Path(path).write_text("\n".join(rows))
    return path


def test_a_table_alone_gives_a_policy_that_beats_its_clone_and_claims_no_score(cli):
    settings = ["--data", shop(), "--steps", 1000, "--hidden", 16, "--batch-size", 32, "--learning-rate", 0.01]
    outcome = cli("train", *settings, "--out", "runs/learnt")
    assert "price, day (one of 2 texts)" in outcome.err and "That is no score" in outcome.err
    assert "score" not in outcome.out
    cli("train", *settings, "--cloning", "--out", "runs/cloned")
    agent, clone = chainerdqn.load_agent("runs/learnt"), chainerdqn.load_agent("runs/cloned").policy()
    policy = agent.policy()
    assert [policy({"day": "cheap", "price": 0.5}), policy([0.5, "dear"])] == ["hold", "sell"]
    assert clone([0.5, "cheap"]) == clone([0.5, "dear"]) == "sell"
    assert agent.policy(envs=2)({"price": [0.1, 0.9], "day": ["dear", "cheap"]}).tolist() == ["sell", "hold"]
    with pytest.raises(InputError, match="'free', but it takes one of cheap, dear"):
        policy([0.5, "free"])
    assert "agreement" in cli("compare", "runs").out

    Path("shop.csv").write_text(Path("shop.csv").read_text().replace(",10,", ",11,", 1))
    cli("resume", "runs/learnt", "--steps", 1001).refused("has changed since the run began")
    onnxruntime = pytest.importorskip("onnxruntime")
    session = onnxruntime.InferenceSession(chainerdqn.export_onnx("runs/learnt", "shop.onnx", raw=True))
    assert session.run(["action"], {"observation.0": [0.5], "observation.1": [0]})[0].tolist() == ["hold"]


def test_a_table_of_numbers_gives_a_policy_for_arrays_names_and_its_environment():
    chainerdqn.record(chainerdqn.train("general", **SHORT), "log.csv", 3, epsilon=1)
    run = chainerdqn.train(data="log.csv", **TINY)
    policy, row = chainerdqn.load_agent(run).policy(), np.array([0.1, -0.2, 0.3, 0.4])
    by_name = {f"observation.{place}": row[place] for place in (3, 1, 2, 0)}
    np.testing.assert_array_equal(policy.observe(row).values(), policy.observe(by_name).values())
    assert run.final is None and chainerdqn.evaluate(run, 1, env="CartPole-v1").mean > 7
    with pytest.raises(InputError, match="4 values in a row, but the agent takes 6"):
        chainerdqn.train(data="log.csv", env="Acrobot-v1", **TINY)


class Takes(gymnasium.Env):
    observation_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])

    def __init__(self, actions, mask, taken):
        self.action_space, self.info, self.taken = actions, {"action_mask": mask}, taken

    def reset(self, *, seed=None, options=None):
        return (2, 0), self.info

    def step(self, action):
        assert self.action_space.contains(action)
        self.taken.add(tuple(spaces.flatten(self.action_space, action).tolist()))
        return (1, 1), 0.0, True, False, self.info


def taught(header, rows):
    Path("log.csv").write_text("\n".join([f"a,b,{header},reward,done", *(f"1,0,{row},0,1" for row in rows)]))
    return chainerdqn.train(data="log.csv", **TINY | {"steps": 1, "levels": 3})


@pytest.mark.parametrize(
    ("header", "rows", "space", "mask", "expected"),
    [
        ("action", [1, 3, 4], spaces.Discrete(5), [1, 1, 1, 0, 1], [1, 4]),
        ("action", [0, 1], spaces.Discrete(4, start=-1), None, [0, 1]),
        ("action", [-2, 0.1], spaces.Box(-2, 2, (1,)), None, [[-2], [0.1]]),
        ("action.0,action.1", ["0.1,1", "0.1,2"], spaces.Box(0.1, 2, (2,), float), None, [[0.1, 1], [0.1, 2]]),
        (
            "action.turn,action.fire",
            ["1,0", "2,0"],
            spaces.Dict({"fire": spaces.Discrete(2), "turn": spaces.Discrete(3)}),
            {"fire": [1, 1], "turn": [1, 0, 1]},
            [{"fire": 0, "turn": 2}],
        ),
    ],
)
def test_a_tables_model_plays_wherever_its_actions_are_valid(header, rows, space, mask, expected):
    run, taken = taught(header, rows), set()
    env, agent = Takes(space, mask, taken), chainerdqn.load_agent(run)
    chainerdqn.evaluate(run, 12, env=env, epsilon=1)
    env.step(chainerdqn.load_agent(run, env=env).policy()(*env.reset()))
    observation, info = (wrapped := agent.wrap(env)).reset()
    wrapped.step(agent.act(observation, info["action_mask"]))
    chainerdqn.evaluate(run, 4, env=wrapped, epsilon=1)
    np.testing.assert_allclose(sorted(taken), sorted(spaces.flatten(space, each).tolist() for each in expected), 1e-6)
    pytest.importorskip("onnxruntime")
    assert chainerdqn.export_onnx(run, "policy.onnx", raw=True, env=env).exists()


def test_the_export_of_a_tables_model_takes_the_environments_mask():
    onnxruntime = pytest.importorskip("onnxruntime")
    run = taught("action,action_mask.1,action_mask.3", ["1,1,1", "3,1,1"])
    path = chainerdqn.export_onnx(run, "policy.onnx", raw=True, env=Takes(spaces.Discrete(4), [1, 1, 1, 1], set()))
    given = {
        "observation.0": [1, 1],
        "observation.1": [0, 0],
        "action_mask": np.array([[1, 1, 0, 0], [1, 0, 1, 1]]) > 0,
    }
    assert onnxruntime.InferenceSession(path).run(["action"], given)[0].tolist() == [1, 3]


def test_a_tables_model_is_refused_where_an_action_of_its_is_not_valid():
    run = taught("action", [0.5, 2])
    for space in spaces.Discrete(3), spaces.Box(0, 1, (1,)), spaces.Box(0, 2, (2,)):
        with pytest.raises(InputError, match="train on that again with --env"):
            chainerdqn.evaluate(run, 1, env=Takes(space, None, set()))
    with pytest.raises(RunError, match="only actions that the log never took"):
        chainerdqn.evaluate(taught("action", [0, 2]), 1, env=Takes(spaces.Discrete(3), [0, 1, 0], set()))


def test_the_shipped_agents_frames_train_a_model_that_sees_the_same_screens():
    model = chainerdqn.load_model(chainerdqn.models.SHIPPED_AGENT)
    model.environment = dataclasses.replace(model.environment, max_steps=40)
    chainerdqn.record(model, "pac.npz", 2, epsilon=0.1)
    run = chainerdqn.train(data="pac.npz", **TINY | {"steps": 4, "channels": (2, 2)})
    assert run.model.environment.subtracts_background and run.model.observation_shape == (4, 84, 84)
    assert chainerdqn.play(run, steps=2, video="game.gif").steps == 2


@pytest.mark.parametrize("length", [1, 200])
def test_noisy_rewards_outweigh_the_habit_of_the_logged_policy(length):
    rng, rows = np.random.default_rng(0), 4000
    seen, actions = rng.standard_normal((rows, 3), "f"), rng.choice(2, rows, p=[0.8, 0.2])
    rewards = np.where(actions, seen[:, 0], 0) + rng.standard_normal(rows)
    ends = np.arange(rows) % length == length - 1
    np.savez(
        "a.npz", observations=seen, actions=actions, rewards=rewards, terminals=ends & (length == 1), timeouts=ends
    )
    run = chainerdqn.train(data="a.npz", hidden=16, quiet=True, device="cpu", **{"steps": 1000} if length > 1 else {})
    assert run.steps == 1000
    assert np.mean(run.model(seen).array.argmax(axis=1) == (seen[:, 0] > 0)) > 0.75


def test_a_clones_logits_may_grow_large_and_get_no_units():
    seen = np.linspace(-1, 1, 100, dtype="f")[:, None]
    np.savez("a.npz", observations=seen, actions=1 * (seen[:, 0] > 0), rewards=np.ones(100), terminals=np.zeros(100))
    run = chainerdqn.train(data="a.npz", cloning=True, **TINY | {"steps": 600, "learning_rate": 1.0})
    logits = run.model(seen[[0, -1]]).array
    assert run.model.value_units.is_identity and list(logits.argmax(axis=1)) == [0, 1] and abs(logits).max() > 20


class Lock(gymnasium.Env):
    """Eight right choices in a row, of five each: no exploring finds that."""

    observation_space, action_space = spaces.Discrete(9), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        self.place = 0
        return 0, {}

    def step(self, action):
        is_right = action == 3 * self.place % 5
        self.place += int(is_right)
        return self.place, float(self.place == 8), self.place == 8 or not is_right, False, {}


def test_one_demonstration_opens_a_lock_and_the_run_resumes():
    places = np.arange(8)
    np.savez("shown.npz", observations=places, actions=3 * places % 5, rewards=places == 7, terminals=places == 7)
    settings = TINY | {"steps": 1500, "hidden": 32, "batch_size": 64, "learning_rate": 0.01, "eval_every": 0}
    run = chainerdqn.train(env=Lock, demonstrations="shown.npz", out="whole", **settings)
    assert chainerdqn.evaluate(run, 1, env=Lock).mean == 1

    class Later(chainerdqn.Callback):
        def on_step(self, run):
            if run.steps == 333:
                run.stop()

    chainerdqn.train(env=Lock, demonstrations="shown.npz", out="parted", callbacks=Later(), **settings)
    chainerdqn.resume("parted", env=Lock, quiet=True, callbacks=Later())
    assert_same_run("whole", "parted")


@pytest.mark.parametrize(
    ("length", "on_the_way", "at_the_end", "gamma"),
    [
        (8, 0, 1, 0.97),
        (50, -0.01, 1, 0.99),
        (900, 0, 1e6, 0.995),
        (8, 1, 1, 0.995),
        (8, 0, -1, 0.995),
        (8, 0, 0, 0.995),
    ],
)
def test_demonstrations_that_are_paid_at_their_goal_set_the_horizon(length, on_the_way, at_the_end, gamma):
    places, ends = np.zeros(2 * length, int), np.arange(2 * length) % length == length - 1
    np.savez(
        "a.npz", observations=places, actions=places, rewards=np.where(ends, at_the_end, on_the_way), terminals=ends
    )
    with fitted(None, {"demonstrations": "a.npz"}, UserObjects(env=Lock)) as fit:
        assert fit.recipe.returns.gamma == gamma


@pytest.mark.parametrize("sizes", [(4,), (2, 4, 3)])
def test_the_conservative_term_has_chainers_gradient(sizes):
    rng, heads = np.random.default_rng(0), Heads(sizes)
    values, actions, weights = (
        chainer.Variable(rng.standard_normal((6, sum(sizes)))),
        heads.drawn(6, rng),
        rng.random(6),
    )
    value, gradient = losses.with_imitation(heads, values.array, actions, weights, 0.0, 0.0)
    parts = zip(F.split_axis(values, heads.starts[1:], 1), actions.reshape(6, -1).T, strict=True)
    expected = F.mean(weights * sum(F.softmax_cross_entropy(*each, reduce="no") for each in parts)) / len(sizes)
    expected.backward()
    np.testing.assert_allclose(value, expected.array)
    np.testing.assert_allclose(gradient, values.grad, atol=1e-7)
