import itertools
import subprocess
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest
from gymnasium.wrappers import AtariPreprocessing, FrameStackObservation
from numpy.testing import assert_equal

import chainerdqn
from chainerdqn import InputError, load_agent
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.batch import Observations
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.wrappers import preprocessed

from ..models.test_files import chainerrl_weights
from ..support import COMMAND, LEGACY, SHORT_RUNS, Tiny

gymnasium.register_envs(ale_py)


def atari(game="MsPacman", **options):
    return gymnasium.make(f"ALE/{game}-v5", **{"frameskip": 1} | options)


def play(agent, env, steps=None):
    (observation, _), score = env.reset(seed=0), 0
    for _ in itertools.islice(itertools.count(), steps):
        assert observation in env.observation_space
        observation, reward, terminated, truncated, _ = env.step(agent.act(observation))
        score += reward
        if terminated or truncated:
            break
    return score


def test_the_shipped_agent_plays_well_in_its_own_environment_and_in_a_wrapped_one():
    agent = load_agent()
    assert play(agent, agent.make_env()) > 1000
    assert chainerdqn.evaluate(agent.model, 1, env=lambda: agent.wrap(atari())).mean > 1000


@pytest.mark.parametrize(
    ("game", "changes"),
    [
        ("MsPacman", {"subtract_background": True}),
        ("Pong", {"three_paddle_actions": True}),
        ("Pong", {"screen": "raw"}),
    ],
)
def test_wrapping_gives_the_pixels_and_actions_of_training(game, changes):
    spec = EnvSpec(id=game, stack=3, atari=AtariProtocol(noops=0, **changes))
    maker, rng = EnvMaker(spec), np.random.default_rng(0)
    ours, seen = maker.batch(maker.signature(), [rng]), Observations(maker.signature(), 1, stack=3)
    theirs = preprocessed(atari(game, repeat_action_probability=0, full_action_space=True), spec)
    seen.update(ours.begin())
    assert_equal(theirs.reset(seed=0)[0], seen.frames[0])
    for actions in rng.integers(ours.signature.actions, size=(100, 1)):
        ours.send(actions)
        seen.update(step := ours.receive())
        assert_equal(theirs.step(actions[0])[:2], (seen.frames[0], step["reward"][0]))


def test_gymnasiums_own_preprocessing_is_never_taken_in_silence():
    agent = load_agent()
    with pytest.raises(InputError, match=r"agent\.wrap"):
        chainerdqn.evaluate(agent.model, env=lambda: AtariPreprocessing(atari()))
    standard = FrameStackObservation(AtariPreprocessing(atari()), 4)
    with pytest.warns(match=r"without their background.*agent\.wrap"):
        agent.act(standard.reset()[0])
    for env, cause in ((standard, "preprocessed already"), (atari(frameskip=4), "skips frames")):
        with pytest.raises(InputError, match=f"{cause}.*frameskip=1"):
            agent.wrap(env)
    load_agent().act(agent.make_env().reset()[0])  # no warning


def test_old_files_play():
    agent = load_agent(LEGACY / "convnet_chainer1.24.0.npz")
    for env in (agent.make_env("rgb_array"), agent.wrap(atari(render_mode="rgb_array"))):
        play(agent, env, 3)
        assert (env.observation_space.shape, env.render().shape) == ((3, 210, 160), (210, 160, 3))
    np.savez("model.npz", **chainerrl_weights("nips"))
    agent = load_agent("model.npz")
    with pytest.raises(InputError, match="env="):
        agent.make_env()
    play(agent, agent.wrap(atari()), 3)
    play(agent, load_agent("model.npz", env="MsPacman").make_env(), 3)


@pytest.mark.parametrize("per_goal", [False, True])
def test_an_agent_with_goals_plays(per_goal):
    settings = SHORT_RUNS["dueling"] | {"env": "chainerdqn/Room-v0", "stack": 2, "agent_per_goal": per_goal}
    agent = load_agent(chainerdqn.train("dueling", goals="corners", steps=1, **settings).folder)
    for env in (agent.make_env(), agent.wrap(gymnasium.make("chainerdqn/Room-v0"))):
        assert play(agent, env) in (-1, 0, 1)


def test_values_masks_and_wrong_observations(cli):
    folder = chainerdqn.train("mlp", steps=1, **SHORT_RUNS["mlp"]).folder
    agent, observation = load_agent(folder), [0.1, 0.2, 0.3, 0.4]
    assert_equal(agent.q_values(observation), agent.model(np.float32([observation])).array[0])
    best = agent.act(observation)
    assert type(best) is int and best == agent.q_values(observation).argmax()
    assert agent.act(observation, mask=np.arange(2) != best) == 1 - best
    for mask in ([0, 0], [1, 1, 1]):
        with pytest.raises(InputError, match="action mask"):
            agent.act(observation, mask)
    for wrong in ([observation], (observation, {})):
        with pytest.raises(InputError, match=r"agent\.make_env"):
            agent.act(wrong)
    with pytest.raises(InputError, match="lacks the batch axis"):
        agent.model(np.float32(observation))


def test_a_chain_of_ones_own_is_described_and_plays(cli):
    folder = chainerdqn.train("mlp", model=Tiny(), steps=1, **SHORT_RUNS["mlp"]).folder
    facts = cli("info", folder).out
    assert all(word in facts for word in ("your own class Tiny", "only (2, 4)", "CartPole-v1"))
    agent = load_agent(model := chainerdqn.load_model(folder, into=Tiny()))
    assert agent.model is model and play(agent, agent.make_env()) > 5
    assert "background subtracted" in cli("info", chainerdqn.models.SHIPPED_AGENT).out


def test_a_video_that_does_not_fit_on_the_disk_leaves_the_old_one(monkeypatch):
    resource = pytest.importorskip("resource")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python would keep a bytecode file that was cut short

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))

    Path("game.mp4").write_text("the good one")
    command = [*COMMAND, "play", "--steps", "20", "--video", "game.mp4"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=little_room)
    assert result.returncode == 1 and "could not write game.mp4" in result.stderr
    assert [path.read_text() for path in Path().iterdir()] == ["the good one"]


def test_mistakes_that_would_only_lower_the_score_are_named():
    agent = load_agent()
    observation, _ = agent.make_env().reset(seed=0)
    with pytest.raises(InputError, match="9 actions, but the environment has 6"):
        agent.wrap(atari("Pong"))
    with pytest.raises(InputError, match="mask that holds -inf"):
        agent.act(observation, mask=[0, -np.inf, *[0] * 7])
    with pytest.raises(InputError, match="NaN"):
        agent.act(observation * np.nan)
    with pytest.warns(UserWarning, match="from 0 to 255"):
        agent.act(observation / 255)
