import dataclasses
import random

import chainer
import chainer.functions as F
import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn import RunError
from chainerdqn.agent.policy import Actor, random_policy
from chainerdqn.agent.rewards import Shaping
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.replay import store
from chainerdqn.replay import ReplayBuffer

from ..support import ROOT, SHORT_RUNS, Tiny, assert_same_run, records
from .support import SHORT, Clock


class Counter(gymnasium.Env):
    """Shows the step's number, always in the same array. Loses a life at step 2, and times out at step 4."""

    observation_space = gymnasium.spaces.Box(0, 255, (5, 6, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2, start=-1)
    reward = 5.0

    def reset(self, seed=None, options=None):
        self.screen = np.zeros((5, 6, 3), np.uint8)
        return self.screen, {"lives": 2}

    def step(self, action):
        assert action in (-1, 0)
        self.screen += 1
        step = self.screen[0, 0, 0]
        return self.screen, self.reward, False, step == 4, {"lives": 2 if step < 2 else 1}


def actor_in(env, spec=EnvSpec(), count=1, seed=0, **options):  # noqa: B008
    maker, rng = EnvMaker(spec, env), np.random.default_rng(seed)
    signature = dataclasses.replace(maker.signature(), has_masks=False, has_lives=True)
    envs = maker.batch(signature, rng.spawn(count))
    return Actor(envs, random_policy(signature, count, rng), **options)


@pytest.mark.parametrize(("limit_is_terminal", "last_discount"), [(False, 0.5), (True, 0)])
def test_the_replay_holds_what_the_policy_saw(limit_is_terminal, last_discount):
    actor = actor_in(Counter(), EnvSpec(stack=3), shaping=Shaping("clip"), limit_is_terminal=limit_is_terminal)
    buffer, seen, totals = ReplayBuffer(8, (3, 5, 6), np.uint8, stack=3, gamma=0.5), [], []
    for _ in range(5):
        for record in actor.begin():
            store(buffer, record)
        before = actor.policy.seen.frames[0]
        store(buffer, record := actor.step()[-1])
        seen.append((before, actor.policy.seen.frames[0]))
        totals.append([record[name].item() for name in ("ends", "score", "length")])

    (batch,) = buffer.sweep(8)
    order = batch.keys.argsort()
    assert np.array_equal(np.stack([batch.observations[order], batch.next_observations[order]], axis=1), seen)
    assert batch.next_observations[order][3, :, 0, 0, 0].tolist() == [2, 3, 4]
    assert batch.discounts[order].tolist() == [0.5, 0, 0.5, last_discount, 0.5]
    assert set(batch.returns) == {1}
    assert totals[2:] == [[False, 15, 3], [True, 20, 4], [False, 5, 1]]


def test_a_lost_life_costs_the_learner_but_not_the_score():
    actor = actor_in(Counter(), shaping=Shaping("clip", life_cost=3))
    records = [actor.step()[-1] for _ in range(6)]
    assert [record["reward"].item() for record in records] == [1, -2, 1, 1, 1, -2]
    assert [record["score"].item() for record in records] == [5, 10, 15, 20, 5, 10]


@pytest.mark.parametrize("reward", [float("inf"), None, "much", [1, 2]])
def test_a_reward_that_is_no_finite_number_is_blamed_on_the_environment(reward):
    env = Counter()
    env.reward = reward
    with pytest.raises(RunError, match="environment gave the reward"):
        actor_in(env).step()


def test_pong_with_sticky_actions_is_restored_exactly_at_any_step():
    spec = EnvSpec(id="Pong", stack=4, atari=AtariProtocol(sticky=0.25, max_steps=70))
    original, copy = actor_in(None, spec), actor_in(None, spec, seed=1)
    for _ in range(25):
        copy.set_state(original.get_state())
        assert not copy.caveat
        for _ in range(7):
            np.testing.assert_equal(copy.step(), original.step())
            assert np.array_equal(*(each.envs.runner.envs[0].ale.getRAM() for each in (copy, original)))
        assert np.array_equal(copy.policy.seen.frames, original.policy.seen.frames)


@pytest.mark.parametrize(("value", "fits"), [(0.75, False), (300, False), (7.0, True)])
def test_frames_that_uint8_cannot_hold_are_blamed_on_the_environment(value, fits):
    env = gymnasium.wrappers.TransformObservation(Counter(), lambda frame: np.full(frame.shape, value), None)
    if fits:
        assert (actor_in(env).step()[0]["next_frame"] == value).all()
    else:
        with pytest.raises(RunError, match="observation_space says uint8"):
            actor_in(env).step()


class Gambler(gymnasium.Env):
    """Draws from a global generator: when it is made, and from step `first` of each episode on."""

    observation_space, action_space = gymnasium.spaces.Box(-9, 9, (2,)), gymnasium.spaces.Discrete(2)

    def __init__(self, source, first):
        self._source, self._first = source, first
        self._mark = self._draw()

    def _draw(self):
        return random.random() if self._source == "python" else np.random.randn()  # noqa: NPY002

    def reset(self, *, seed=None, options=None):
        self._time = -1
        return self.step(0)[0], {}

    def step(self, action):
        self._time += 1
        drawn = self._draw() if self._time >= self._first else 0
        return np.float32([drawn, self._mark]), drawn * action, self._time == 25, False, {}


class Forgetful(Tiny):
    def forward(self, x):
        return super().forward(F.dropout(x) + (random.random() if chainer.config.train else 0))


def test_a_late_draw_from_pythons_generator_gives_the_run_that_an_early_one_would(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    settings = SHORT | {"env": lambda: Gambler("python", 20), "envs": 3}
    chainerdqn.train("mlp", steps=150, out="away", env_processes=1, **settings)
    chainerdqn.train("mlp", steps=40, out="here", **settings)
    for steps in (70, 150):
        chainerdqn.resume("here", steps=steps, env=settings["env"], quiet=True)
    assert_same_run("away", "here")


def global_states():
    return random.getstate(), np.random.get_state()  # noqa: NPY002


@pytest.mark.parametrize("source", ["numpy", "python"])
@pytest.mark.slow
def test_draws_from_the_global_generators_follow_the_seed_wherever_they_are_made(source, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    own, before = {"env": lambda: Gambler(source, 0)}, global_states()
    settings = SHORT | own | {"envs": 3, "eval_every": 50, "eval_episodes": 2}
    chainerdqn.train("mlp", model=Forgetful(), steps=150, out="whole", **settings)
    scores = chainerdqn.evaluate(chainerdqn.load_model("whole", into=Tiny()), 2, epsilon=1, **own).scores
    np.testing.assert_equal(global_states(), before)
    random.random(), np.random.rand()  # noqa: NPY002
    chainerdqn.train("mlp", model=Forgetful(), steps=70, out="parts", env_processes=int(source == "numpy"), **settings)
    chainerdqn.resume("parts", model=Forgetful(), steps=150, quiet=True, **own)
    assert_same_run("whole", "parts")
    assert scores == chainerdqn.evaluate(chainerdqn.load_model("whole", into=Tiny()), 2, epsilon=1, **own).scores
    assert len({each["score"] for each in records("whole", "episode")}) == 6 and len(set(scores)) == 2


@pytest.mark.parametrize("recipe", ["mlp", "quick", "pqn", "async", "mspacman"])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_a_resume_after_a_failure_is_exact(recipe, method, tmp_path, capsys):
    left = [8 if method == "reset" else 33]

    def failing(self, *arguments, **options):
        left[0] -= (tmp_path / "parts").exists()
        if not left[0]:
            raise OSError("the simulator is lost")
        return getattr(Clock, method)(self, *arguments, **options)

    settings = SHORT_RUNS[recipe] | {"env": type("Flaky", (Clock,), {method: failing}), "steps": 70}
    chainerdqn.train(recipe, model=Tiny(4), out="whole", **settings)
    with pytest.raises(OSError, match="lost"):
        chainerdqn.train(recipe, model=Tiny(4), out="parts", **settings)
    chainerdqn.resume("parts", model=Tiny(4), env=Clock, quiet=True)
    assert "bit for bit" not in capsys.readouterr().err
    assert_same_run("whole", "parts")


def test_an_episode_too_long_to_play_again_is_named_as_the_cause(monkeypatch, capsys):
    monkeypatch.setattr("chainerdqn.envs.batch.LONGEST_RESTORABLE", 30)
    chainerdqn.train("mlp", env="MountainCar-v0", steps=40, out="run", **SHORT)
    assert chainerdqn.resume("run", steps=50, quiet=True).steps == 50
    assert "an episode of over 30 steps is too long" in capsys.readouterr().err
