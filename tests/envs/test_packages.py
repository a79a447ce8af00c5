"""Real environments by name, their arguments, and environments in old Gym's style."""

import copy
import json

import gymnasium
import numpy as np
import pytest

import chainerdqn
from chainerdqn.envs.maker import make_env
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.networks import Layout, QNetwork

from ..support import DATA, Tiny, building
from .support import SHORT, Clock, assert_trains_resumes_and_plays, stored_items


@pytest.mark.filterwarnings("ignore:.*(no __module__|pkg_resources|render_fps)")
@pytest.mark.parametrize(
    ("name", "package", "shape"),
    [
        ("Taxi", "gymnasium", (500,)),
        ("Blackjack-v1", "gymnasium", (45,)),
        ("MiniGrid-Empty-5x5-v0", "minigrid", (151,)),
        ("MinAtar/SpaceInvaders-v1", "minatar", (6, 10, 10)),
        ("Pong-ram", "ale_py", (128,)),
    ],
)
def test_real_environments_train_resume_and_play(name, package, shape):
    pytest.importorskip(package)
    agent = assert_trains_resumes_and_plays("mlp", name, max_steps=25, **SHORT)
    assert agent.model.observation_shape == shape
    assert ("next_mask" in stored_items("whole").extras) == (name == "Taxi")
    assert chainerdqn.play("parts", video="game.gif", steps=1, q_values=True).video.stat().st_size


def test_a_minatar_episode_does_not_depend_on_the_one_before():
    pytest.importorskip("minatar")
    env, screens = make_env(EnvSpec(id="MinAtar/Breakout-v1", env_args={"sticky_action_prob": 1.0})), []
    for last_action in (1, 3):
        env.unwrapped.game.last_action = last_action
        env.reset(seed=0)
        screens.append(env.step(0)[0])
    assert np.array_equal(*screens)


def test_arguments_are_stored_with_the_run_and_the_model(cli):
    arguments = ["--env-arg", "map_name=8x8", "--env-arg=is_slippery=False"]
    assert cli("train", "mlp", "--env", "FrozenLake", *arguments, "--steps", 20, "--out", "run").status == 0
    assert cli("resume", "run", "--steps", 30).status == 0
    lake = chainerdqn.load_agent("run").make_env()
    assert lake.observation_space.shape == (64,) and len(lake.unwrapped.P[0][0]) == 1
    result = json.loads(cli("eval", "run", "--episodes", 1, "--env-arg", "is_slippery=true", "--json").out)
    assert 'map_name="8x8", is_slippery=true' in result["protocol"]


@pytest.mark.parametrize("typed", [False, True])
def test_arguments_reach_the_environment_as_they_were_given(monkeypatch, typed):
    given, received = (
        {"door": (3, 4), "walls": [(0, 1)], "prizes": {(1, 2): 5, 7: [1]}, "windy": False, "fog": "no"},
        [],
    )
    texts = ["door=3,4", "walls=[(0, 1)]", "prizes={(1, 2): 5, 7: [1]}", "windy=FALSE", 'fog="no"']

    def make(**arguments):
        received.append(copy.deepcopy(arguments))
        arguments["walls"].clear()
        return Clock()

    monkeypatch.setitem(gymnasium.registry, "Maze-v0", gymnasium.envs.registration.EnvSpec("Maze-v0", make))
    assert_trains_resumes_and_plays("mlp", "Maze-v0", env_args=texts if typed else given, **SHORT)
    assert received and all(each == given for each in received)
    assert "door=(3, 4)" in chainerdqn.evaluate("parts", 1).protocol


@pytest.mark.parametrize("damaged", [{"$tuple": 5}, {"$dict": [[[1], 2]]}, {"$dict": [[1]]}])
def test_damaged_arguments_are_refused(damaged):
    with pytest.raises(chainerdqn.InputError, match="env_args"):
        EnvSpec(id="CartPole-v1", env_args={"door": damaged})


@pytest.mark.parametrize("lives", [None, [3, 2], "many", "falling"])
def test_no_key_of_info_ends_a_return_unless_the_user_asks(lives):
    class Mortal(Clock):
        def _info(self):
            return {"lives": -self.time if lives == "falling" else lives, "goal_reached": True}

    for asked in [{}, {"life_loss": True}, {"life_cost": 1000}] if lives == "falling" else [{}]:
        run = chainerdqn.train("mlp", env=lambda: Mortal(None), steps=30, n_step=1, **SHORT, **asked)
        time, mark = (batch := stored_items(run)).next_observations.T
        assert np.array_equal(batch.discounts == 0, bool(asked) | (time == 2 + (8 * mark).astype(int)))
        assert ((batch.returns < -900) == ("life_cost" in asked)).all()


def test_lives_count_in_an_atari_game_of_the_users_own():
    def make():
        return gymnasium.make("ale_py:ALE/Breakout-v5", obs_type="ram")

    with building("mlp", {"env": make}, eval_every=0) as (recipe, builder):
        assert recipe.returns.life_loss and builder.signature.has_lives


def test_a_dict_of_observation_and_goal_is_a_goal_task_only_if_something_says_so():
    space = gymnasium.spaces.Dict(observation=Clock.observation_space, goal=gymnasium.spaces.Box(0, 9, (1,)))

    def make():
        return gymnasium.wrappers.TransformObservation(Clock(None), lambda x: {"observation": x, "goal": x[:1]}, space)

    class Told(Tiny):
        def forward(self, x, goal):
            return super().forward(x) + goal

    plain = assert_trains_resumes_and_plays("mlp", make, n_step=1, **SHORT).model
    batch = stored_items("whole")
    assert plain.goal_size == 0 and np.array_equal(batch.next_observations[:, 2], batch.next_observations[:, 0])
    for way in ({"goal_input": True}, {"model": Told(4)}):
        run = chainerdqn.train("mlp", env=make, steps=30, **SHORT, **way)
        assert stored_items(run).goals is not None and chainerdqn.evaluate(run.model, 1, env=make).lengths


@pytest.mark.parametrize(("name", "arguments"), [("Pong-ram-v0", None), ("Pong", {"obs_type": "ram"})])
def test_only_a_model_that_learnt_from_our_scaled_ram_gets_it_scaled(name, arguments):
    class Watchful(Tiny):
        def forward(self, x):
            self.largest = x.max()
            return super().forward(x)

    old, ours = Watchful(6), Watchful(6)
    chainerdqn.train("mlp", env="Pong-ram", model=ours, steps=1, **SHORT)
    for model in (old, ours):
        chainerdqn.play(model, env=name, env_args=arguments, steps=1, video="game.gif")
    assert old.largest > 200 and 0.8 < ours.largest <= 1


def test_an_environment_that_takes_no_render_mode_cannot_be_played(cli, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Clock-v0", gymnasium.envs.registration.EnvSpec("Clock-v0", Clock))
    chainerdqn.train("mlp", env="Clock-v0", steps=1, out="run", **SHORT)
    cli("play", "run", "--video", "game.gif").refused("cannot be drawn", "render_mode")


def test_a_stored_model_that_standardizes_its_inputs_gives_its_q_values():
    agent = chainerdqn.load_agent(DATA / "model_v2_standardized.npz")
    assert agent.q_values([-0.5, 0.01]).tolist() == pytest.approx([-0.330297, -0.818749, -0.352331], abs=1e-5)


def test_a_model_stored_in_format_2_opens_whole():
    agent = chainerdqn.load_agent(DATA / "model_v2.npz")
    spec = agent.model.environment
    assert spec.env_args == {"is_slippery": False} and spec.signature.encoding.parts[0].one_hot == (16,)
    assert chainerdqn.evaluate(agent.model, 1).mean == 1


@pytest.mark.parametrize(
    ("argv", "words"),
    [
        ("--env-arg gravity=3", ["gravity", "--env-arg"]),
        ("--env-arg gravity", ["KEY=VALUE"]),
        ("--env FrozenLake --env-arg is_slippery=no", ["is_slippery=no", "write false"]),
        ("--env Pong-ram --env-arg mode=7", ["no mode 7", "0, 1"]),
        ("--env Pong-ram --env-arg frameskip=1", ["frameskip", "difficulty"]),
        ("--env Pong-ram --env-arg actions=JUMP", ["JUMP", "UPFIRE"]),
    ],
)
def test_refusals(cli, argv, words):
    cli("train", "mlp", *argv.split()).refused(*words)


def test_ram_modes_and_difficulties_are_ales():
    arguments = {"obs_type": "ram", "mode": 4, "difficulty": 1, "full_action_space": True}
    spec = EnvSpec(id="Breakout", env_args=arguments, atari={"noops": 0})
    ours, theirs = make_env(spec), gymnasium.make("ALE/Breakout-v5", repeat_action_probability=0.0, **arguments)
    usual = make_env(spec.with_args({"mode": 0, "difficulty": 0}))
    for env in (ours, theirs, usual):
        env.reset(seed=0)
    for action in np.random.default_rng(0).integers(18, size=30):
        ram = ours.step(action)[0]
        assert np.array_equal((ram * 255).round(), theirs.step(action)[0])
        assert not np.array_equal(ram, usual.step(action)[0])


def test_a_model_with_old_gyms_six_actions_plays_breakout():
    model = QNetwork(Layout(observation=(84, 84), actions=6))
    assert chainerdqn.play(model, env="Breakout", video="game.gif", steps=2).steps == 2
    names = chainerdqn.load_agent(model, env="Breakout").make_env().unwrapped.action_names
    assert names == ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]


@pytest.mark.parametrize("kind", ["no gymnasium.Env", "a gymnasium.Env", "registered", "takes a seed"])
def test_old_gyms_signatures_and_a_reward_in_an_array_work(kind, monkeypatch):
    class Old(object if kind == "no gymnasium.Env" else gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 9, (2,)), gymnasium.spaces.Discrete(2)

        def seed(self, seed):
            self._mark = seed % 7

        def reset(self):
            self._time = 0
            return np.array([0, self._mark])

        def step(self, action):
            self._time += 1
            info = {"TimeLimit.truncated": self._mark > 3}
            return np.array([self._time, self._mark]), np.array([2.0]), self._time == 4, info

    class Newer(Old):
        def reset(self, seed=None):
            self.seed(seed)
            return super().reset()

    monkeypatch.setitem(gymnasium.registry, "Old-v0", gymnasium.envs.registration.EnvSpec("Old-v0", Old))
    assert_trains_resumes_and_plays(
        "mlp", {"registered": "Old-v0", "takes a seed": Newer}.get(kind, Old), n_step=1, **SHORT
    )
    batch = stored_items("whole")
    time, mark = batch.next_observations.T
    assert (batch.returns == 2).all() and np.array_equal(batch.discounts == 0, (time == 4) & (mark <= 3))
