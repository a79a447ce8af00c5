import zlib

import ale_py
import cv2
import numpy as np
import pytest

from chainerdqn import InputError
from chainerdqn.envs.atari.game import GYM_V0, Atari, AtariProtocol
from chainerdqn.envs.maker import make_env
from chainerdqn.envs.names import canonical_id
from chainerdqn.envs.spec import EnvSpec


@pytest.mark.parametrize("game", ["ms_pacman", "pong", "breakout"])
def test_frames_match_ales_own_env_with_opencv_in_every_episode(game):
    ours = Atari(game, AtariProtocol(noops=0))
    theirs = ale_py.AtariEnv(game, frameskip=1, repeat_action_probability=0.0)
    rng = np.random.default_rng(0)
    for _ in range(2):
        ours.reset()
        assert np.array_equal(theirs.reset()[0], ours.render())
        for action in rng.integers(ours.action_space.n, size=120):
            screens, rewards, *_ = zip(*(theirs.step(action) for _ in range(4)), strict=True)
            grey = cv2.cvtColor(np.maximum(*screens[-2:]), cv2.COLOR_RGB2GRAY)
            frame, reward, *_ = ours.step(action)
            assert reward == sum(rewards)
            assert abs(frame - cv2.resize(grey.astype(np.float32), (84, 84), interpolation=cv2.INTER_AREA)).max() < 0.51


@pytest.mark.parametrize("game", ["ms_pacman", "pong", "breakout"])
def test_subtracting_the_background_leaves_the_same_game_and_little_but_sprites(game):
    plain = Atari(game, AtariProtocol(sticky=0.25))
    subtracted = Atari(game, AtariProtocol(sticky=0.25, subtract_background=True))
    idle = Atari(game, AtariProtocol(skip=(1, 1), noops=0))
    idle.reset()
    background = np.median([idle.step(0)[0] for _ in range(63)], axis=0)
    assert np.array_equal(subtracted.reset(seed=0)[0], abs(plain.reset(seed=0)[0] - background))
    for action in np.random.default_rng(0).integers(plain.action_space.n, size=120):
        (screen, *outcome), (changes, *same_outcome) = plain.step(action), subtracted.step(action)
        assert outcome == same_outcome
        assert changes.dtype == np.uint8 and np.array_equal(changes, abs(screen - background))
    assert 0 < np.count_nonzero(changes) < 0.1 * changes.size


def test_the_background_of_random_play_has_no_ghost_of_the_player():
    plain, opening, play = (
        Atari("breakout", AtariProtocol(noops=0, **fields))
        for fields in ({}, {"subtract_background": True}, {"subtract_background": True, "background": "play"})
    )
    for game in plain, opening, play:
        game.reset(seed=0)
    for _ in range(20):
        screens = [game.step(game.action_names.index("LEFT"))[0] for game in (plain, opening, play)]
    # In the paddle's rows, short of the right wall, where random play keeps it for long.
    paddle, with_ghost, without = (screen[74:79, 5:-10].any(axis=0) for screen in screens)
    assert paddle.any() and np.array_equal(without, paddle) and with_ghost.sum() > paddle.sum() + 5
    # Models depend on every pixel of it.
    assert zlib.crc32(play.screen.background) == 2088261215


@pytest.mark.parametrize("game", ["qbert", "tetris"])
def test_the_first_game_is_like_any_other(game):
    env, games = Atari(game, AtariProtocol(noops=0)), []
    for _ in range(2):
        env.reset(seed=0)
        games.append([env.step(step // 5)[0].tobytes() + env.ale.getRAM().tobytes() for step in range(25)])
    assert games[0] == games[1]


def test_the_first_observation_has_no_background_either():
    observation, _ = Atari("ms_pacman", AtariProtocol(noops=0, subtract_background=True)).reset()
    assert np.count_nonzero(observation) < 0.1 * observation.size


def test_the_v0_protocol_reshapes_skips_two_to_four_and_has_a_time_limit():
    env = Atari("ms_pacman", AtariProtocol(**vars(GYM_V0) | {"max_steps": 60}))
    env.reset(seed=0)
    frames, ends = [env.ale.getEpisodeFrameNumber()], []
    for _ in range(60):
        observation, _, terminated, truncated, _ = env.step(0)
        frames.append(env.ale.getEpisodeFrameNumber())
        ends.append((terminated, truncated))
    assert set(np.diff(frames)) == {2, 3, 4}
    assert np.array_equal(observation, env.render().reshape(3, 210, 160))
    assert ends == [(False, False)] * 59 + [(False, True)]
    with pytest.raises(InputError, match="action 9"):
        env.step(9)


def test_a_quarter_of_frames_keep_the_last_action():
    env = Atari("pong", AtariProtocol(skip=(1, 1), sticky=0.25))
    env.reset(seed=0)
    stuck = 0
    for _ in range(1500):
        held = env._held
        env.step(int(held == env._actions[0]))
        stuck += env._held == held
    assert stuck / 1500 == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    "name",
    ["ALE/MsPacmanNoFrameskip-v4", "mspacman", "ms_pacman", "Ms. Pac-Man", "MsPacmanDeterministic-v4", "MsPacman-v0"],
)
def test_spellings_of_a_game(name):
    assert canonical_id(name) == "MsPacman"


def test_other_names():
    assert [canonical_id(name) for name in ("cartpole", "CartPole-v0", "pacman", "ALE/Pong-ram-v5")] == [
        "CartPole-v1",
        "CartPole-v0",
        "Pacman",
        "Pong-ram",
    ]
    for name, hint in [("Brekout", "'Breakout'"), ("CartPole-v9", "'CartPole-v")]:
        with pytest.raises(InputError, match=hint):
            canonical_id(name)


def test_a_rom_without_rules_is_refused_instead_of_ending_the_process():
    with pytest.raises(InputError, match="single-player"):
        make_env(EnvSpec(id="Combat"))


def test_a_new_game_has_its_lives_back():
    env = Atari("atlantis2", AtariProtocol(noops=0, skip=(32, 32)))
    env.reset()
    while not env.step(0)[2]:
        pass
    assert env.reset()[1] == {"lives": 6}
