"""`train` with no recipe named."""

import json
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import chainerdqn
from chainerdqn.recipes import RECIPES, survey

from ..support import assert_same_run, building

QUIET = {"device": "cpu", "quiet": True}


@pytest.fixture(autouse=True)
def _short_survey(monkeypatch):
    monkeypatch.setattr(survey, "SURVEY_STEPS", 200)


def choose(given, env):
    with building(None, {"env": env}, **given) as (recipe, _):
        return recipe


def stored(folder):
    return json.loads(Path(folder, "config.json").read_text())


class Sign(gymnasium.Env):
    """Say whether the observation is above `centre`. It and the reward are in the given units."""

    action_space = spaces.Discrete(2)

    def __init__(self, centre=0.0, unit=1.0, prize=1.0, shape=(1,), dtype=np.float32):
        self.observation_space = spaces.Box(*((0, 255) if dtype == np.uint8 else (-np.inf, np.inf)), shape, dtype)
        self._centre, self._unit, self._prize = centre, unit, prize

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self._is_above, space = self.np_random.integers(2), self.observation_space
        return np.full(space.shape, self._centre + self._unit * (2 * self._is_above - 1), space.dtype), {}

    def step(self, action):
        reward = self._prize * float(action == self._is_above)
        return self.reset()[0], reward, True, False, {}


def test_it_says_what_it_chose_and_the_stored_choice_repeats_the_run(cli):
    outcome = cli("train", "--env", "CartPole-v1", "--steps", 300, "--hidden", 8, "--device", "cpu", "--out", "first")
    assert outcome.status == 0
    for words in ("recipe general", "shape (4,) and 2 actions", "--steps 300", "--hidden 8 ", "--novelty 0.3"):
        assert words in outcome.err
    assert stored("first").items() >= {"recipe": "general", "reward_scale": None, "max_steps": None}.items()
    assert "Chose" not in cli("train", "--config", "first", "--out", "second").err
    assert_same_run("first", "second")
    assert cli("eval", "first", "--episodes", 1).status == 0


def test_a_resume_continues_bit_for_bit():
    class Stop(chainerdqn.Callback):
        def on_step(self, run):
            if run.steps == 101:
                run.stop()

    settings = QUIET | {"env": "MountainCar-v0", "steps": 300, "hidden": 8, "eval_every": 0}
    chainerdqn.train(out="whole", **settings)
    assert chainerdqn.train(out="parts", callbacks=Stop(), **settings).steps == 101
    chainerdqn.resume("parts", quiet=True)
    assert stored("parts")["novelty"] > 0
    assert_same_run("whole", "parts")


@pytest.mark.parametrize("env", ["CartPole-v1", "Pong"])
def test_schedules_stretch_with_the_length(env):
    short, long = (choose({"env": env, "steps": steps}, None).settings for steps in ("400k", 4_000_000))
    assert short["decay_steps"] == 400_000
    for name in {"decay_steps", "epsilon_steps", "novelty_steps", "eval_every"} & short.keys():
        assert long[name] == pytest.approx(10 * short[name], abs=10)


@pytest.mark.parametrize("name", ["general", "quick", "pqn"])
def test_a_new_length_gives_the_schedules_of_a_fresh_run(name):
    kind = RECIPES[name]
    for before, after in (10_000, 100_000), (5_000_000, "200k"):
        settings = kind(steps=before).settings
        assert (
            kind(**settings | kind.stretched(settings, after) | {"steps": after}).settings == kind(steps=after).settings
        )


@pytest.mark.parametrize("name", ["general", "quick", "pqn"])
def test_so_does_a_length_in_steps_for_a_run_of_episodes(name):
    kind = RECIPES[name]
    settings = kind({"steps": 200_000}, episodes=50).settings
    changes = kind.stretched(settings, "5e6") | {"steps": "5e6", "episodes": None}
    assert kind(**settings | changes).settings == kind(steps="5e6").settings


def test_resume_and_config_stretch_the_schedules_but_for_the_users_own(cli):
    short = ["--steps", 32, "--decay-steps", 32, "--epsilon-steps", 8, "--eval-every", 0]
    cli("train", "--env", "CartPole-v1", *short, "--out", "run")
    cli("train", "--config", "run", "--steps", 3000, "--warmup", 3000, "--decay-steps", 48, "--out", "again")
    assert "warning" not in cli("resume", "run", "--steps", 96).err
    for folder, lengths in {"again": [48, 8, 1500, 0], "run": [96, 8, 400, 0]}.items():
        assert [
            stored(folder)[name] for name in ("decay_steps", "epsilon_steps", "novelty_steps", "eval_every")
        ] == lengths
    assert RECIPES["nature"].stretched(RECIPES["nature"](steps=100).settings, 200) == {}


@pytest.mark.parametrize(("high", "standardize"), [(1, True), (10, True), (255, False)])
def test_a_large_grid_of_small_codes_is_not_taken_for_pixels(high, standardize):
    env = Sign(centre=1, unit=0, shape=(32, 32), dtype=np.uint8)
    env.observation_space = spaces.Box(0, high, (32, 32), np.uint8)
    assert choose({}, env).settings["standardize"] is standardize


@pytest.mark.parametrize(("is_slippery", "steps"), [(False, 80_000), (True, 200_000)])
def test_chance_gets_more_steps(is_slippery, steps):
    assert choose({"env": "FrozenLake-v1", "env_args": {"is_slippery": is_slippery}}, None).run.steps == steps


def test_a_length_of_none_means_the_chosen_one():
    class Stop(chainerdqn.Callback):
        def on_start(self, run):
            run.stop()

    chainerdqn.train(env=Sign(shape=(2, 6, 6)), steps=None, capacity=64, callbacks=Stop(), out="run", **QUIET)
    assert stored("run")["steps"] == stored("run")["decay_steps"] == 800_000


def test_an_atari_game_gets_quick_as_it_is_and_its_ram_does_not():
    choice = choose({"env": "ALE/Pong-v5"}, None)
    assert choice.settings == RECIPES["quick"](env="Pong", life_loss=True).settings
    assert type(choose({"env": "Pong-ram"}, None)) is RECIPES["general"]


@pytest.mark.parametrize("given", [{"double": True}, {"capacity": 10}, {"decay_steps": 7, "novelty": 0.5, "envs": 3}])
def test_the_users_settings_win(given):
    chainerdqn.train(env="CartPole-v1", steps=40, eval_every=0, out="run", **QUIET, **given)
    assert stored("run").items() >= given.items()


@pytest.mark.parametrize(
    ("shape", "dtype", "channels"),
    [
        ((5, 3), np.float32, None),
        ((10, 10, 3), np.float32, [16]),
        ((7, 7, 3), np.uint8, [16]),
        ((4, 4, 12), np.uint8, [64]),
        ((32, 40), np.uint8, [16, 32]),
    ],
)
def test_the_network_fits_the_observations(shape, dtype, channels):
    run = chainerdqn.train(env=Sign(5, shape=shape, dtype=dtype), steps=20, capacity=64, out="run", **QUIET)
    assert (stored("run")["channels"], run.steps) == (channels, 20)


@pytest.mark.parametrize("units", [{"centre": 5e4, "unit": 100, "prize": 1e-5}, {"unit": 1e-6, "prize": 1e7}])
def test_it_learns_in_any_units(units):
    chainerdqn.train(env=lambda: Sign(**units), steps=1200, batch_size=32, out="run", **QUIET)
    assert chainerdqn.evaluate("run", 20, env=Sign(**units)).mean == pytest.approx(units["prize"])


@pytest.mark.parametrize("name", ["general", "quick", "pqn"])
@pytest.mark.parametrize("share", [0.001, 0.05, 3])
def test_one_rule_fits_the_schedules_of_a_named_recipe(name, share):
    usual = RECIPES[name]().settings
    fitted = RECIPES[name](steps=int(share * usual["steps"]), epsilon_steps=7).settings
    assert fitted["decay_steps"] == pytest.approx(max(share, 0.01) * usual["decay_steps"])
    assert fitted["eval_every"] == pytest.approx(max(share, 0.2) * usual["eval_every"])
    assert fitted["epsilon_steps"] == 7 and RECIPES["nature"](steps=100).settings["epsilon_steps"] == 10**6


def test_the_replay_is_sized_by_what_a_step_really_takes():
    class Screens(Sign):
        def __init__(self, is_noise):
            super().__init__(shape=(240, 256, 3), dtype=np.uint8)
            self._is_noise = is_noise

        def step(self, action):
            frame = self.np_random.integers(256 if self._is_noise else 1, size=(240, 256, 3), dtype=np.uint8)
            return frame, 0.0, False, False, {}

    class Masked(Sign):
        action_space = spaces.Discrete(30_000)

        def action_masks(self):
            return np.ones(30_000, bool)

    assert choose({}, lambda: Screens(False)).replay.capacity > 100_000
    assert 5000 < choose({}, lambda: Screens(True)).replay.capacity < 6000
    assert 100_000 < choose({"steps": 10**6}, Masked).replay.capacity < 2**30 / (2 * 30_000 / 8)


def test_a_slow_environment_gets_processes_but_no_more_than_environments(monkeypatch):
    class Slow(Sign):
        def step(self, action):
            time.sleep(0.004)
            return super().step(action)

    monkeypatch.setattr("chainerdqn.recipes.fitting.usable_cores", lambda: 4)
    monkeypatch.setitem(gymnasium.registry, "Slow-v0", gymnasium.envs.registration.EnvSpec("Slow-v0", Slow))
    assert choose({"env": "Slow-v0", "envs": "3"}, None).settings["env_processes"] == 3
    slow, usual = choose({}, Slow).settings, RECIPES["general"]().settings
    assert slow["env_processes"] == 0
    assert slow["update_every"] < usual["update_every"]
    assert slow["steps"] // slow["update_every"] == usual["steps"] // usual["update_every"]


def test_a_vector_and_an_environment_that_cannot_be_copied():
    alone = Sign()
    alone.lock = threading.Lock()
    for out, env in {"alone": alone, "vector": gymnasium.make_vec("CartPole-v1", 3, "sync")}.items():
        assert chainerdqn.train(env=env, steps=60, out=out, **QUIET).steps >= 60
    assert stored("alone")["envs"] == 1


def test_a_vector_made_from_a_generator_is_evaluated():
    def vector():
        return gymnasium.vector.SyncVectorEnv(lambda: gymnasium.make("CartPole-v1") for _ in range(3))

    for out, env in {"object": vector(), "function": vector}.items():
        chainerdqn.train(env=env, steps=60, eval_every=30, eval_episodes=1, out=out, **QUIET)
        assert Path(out, "best.npz").exists()


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("CartPole-v1 --steps soon", "steps must be"),
        ("CartPole-v1 --sticky 1", "sticky"),
    ],
)
def test_bad_input_gets_one_line(cli, flags, words):
    cli("train", "--env", *flags.split()).refused(words)
    assert not Path("runs").exists()


def test_a_long_survey_is_announced(monkeypatch, capsys):
    monkeypatch.setattr(survey, "_PATIENCE_SECONDS", 0)
    choose({}, Sign)
    assert "from 200 random steps" in capsys.readouterr().err


def test_two_time_limits_are_refused(cli):
    cli("train", "--env", "CartPole-v1", "--env-arg", "max_episode_steps=5", "--max-steps", 7).refused(
        "two time limits"
    )
