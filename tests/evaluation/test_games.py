import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import chainer
import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import chainerdqn
from chainerdqn.models import SHIPPED_AGENT

from ..support import BEACON, COMMAND, LEGACY, ROOT, wait_for

OLD = LEGACY / "convnet_chainer1.24.0.npz"
MAZE_PINK = (228, 111, 111)


def test_eval_needs_only_the_file_and_its_games_do_not_depend_on_their_number(cli):
    chainerdqn.train("mlp", steps=10, out="run")
    Path("run/model.npz").rename("alone")
    result = json.loads(cli("eval", "alone", "--episodes", 8, "--epsilon", 0.5, "--json").out)
    assert result["mean"] == np.mean(result["scores"]) and result["scores"] == result["lengths"]
    assert result["interval"][0] < result["mean"] < result["interval"][1]
    assert chainerdqn.evaluate("alone", 3, epsilon=0.5).scores == result["scores"][:3]
    assert chainerdqn.evaluate("alone", 8, epsilon=0.5, seed=1).scores != result["scores"]
    cli("eval", "alone", "--env", "Acrobot-v1").refused("observations of shape (4,)")
    cli("eval", "alone", "--episodes", 0).refused("at least 1")
    cli("eval", "alone", "--protocol", "nature").refused("Atari")


def test_an_old_file_is_scored_on_whole_games_and_names_the_protocol():
    result = chainerdqn.evaluate(OLD, 1, protocol="nature")
    assert result.protocol.startswith("MsPacman, epsilon 0.05, no sticky actions, up to 30 no-ops")
    # One life takes under 300 steps, and a dot is worth 10.
    assert result.lengths[0] > 400 and result.mean >= 60 and result.mean % 10 == 0


def test_the_shipped_agent_is_small_and_plays_well(cli):
    assert SHIPPED_AGENT.stat().st_size < 2e6
    assert json.loads(cli("eval", "--episodes", 4, "--json").out)["mean"] > 1500
    assert "game.mp4" in cli("play", "--steps", 2).out


def test_with_no_display_the_game_goes_to_a_new_video_and_says_so(cli):
    Path("game.mp4").write_text("mine")
    outcome = cli("play", OLD, "--steps", 25)
    assert "no display" in outcome.err and "game-2.mp4" in outcome.out
    assert imageio_ffmpeg.count_frames_and_secs("game-2.mp4")[0] == 26
    assert Path("game.mp4").read_text() == "mine"


def test_with_no_display_an_environment_that_draws_with_pygame_prints_no_error():
    chainerdqn.train("mlp", steps=10, out="run", quiet=True)
    unset = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")
    headless = {name: value for name, value in os.environ.items() if name not in unset}
    command = [sys.executable, "-m", "chainerdqn", "play", "run", "--steps", "2", "--video", "game.gif"]
    assert subprocess.run(command, env=headless, capture_output=True, text=True, check=True).stderr == ""


def test_an_agent_that_never_serves_is_pointed_out(capsys):
    class Idle(chainer.Chain):
        def forward(self, screens):
            return chainer.Variable(np.eye(1, 2, dtype="f").repeat(len(screens), 0))

    class Waiting(gymnasium.Env):
        observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

        def reset(self, **options):
            return np.zeros(1, "f"), {}

        def step(self, action):
            return np.zeros(1, "f"), 0.0, False, False, {}

        def render(self):
            return np.zeros((224, 16, 3), np.uint8)

    for steps, notices in {1999: 0, 2100: 1}.items():
        chainerdqn.play(Idle(), env=Waiting, steps=steps, video=f"{steps}.mp4")
        assert capsys.readouterr().err.count("has stood still") == notices


def test_a_folder_of_agents_names_one_of_them(cli):
    Path("result/best").mkdir(parents=True)
    Path("result/best/model.npz").touch()
    assert "such as result/best" in cli("eval", "result").err


def test_a_gif_with_q_values_needs_no_system_ffmpeg(cli, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert cli("play", OLD, "--steps", 5, "--q-values", "--video=-my game: é.GIF").status == 0
    with Image.open("-my game: é.GIF") as gif:
        assert gif.size == (540, 420) and gif.info["duration"] == 40
        assert MAZE_PINK in [colour for _, colour in gif.convert("RGB").getcolors()]
    cli("play", OLD, "--video", "game.avi").refused(".mp4 or .gif")


def colours_on(screen):
    return np.frombuffer(screen.read_bytes()[-800 * 600 * 4 :], np.uint8).reshape(-1, 4)[:, 2::-1]


@pytest.mark.parametrize(
    "argv", [["play", OLD], ["train", "async", "--env", "MsPacman", "--actors", "2", "--show-training"]]
)
def test_a_real_window_shows_the_maze(xvfb, argv):
    with subprocess.Popen([*COMMAND, *argv], stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: (colours_on(xvfb) == MAZE_PINK).all(axis=1).sum() > 5000, process)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not list(Path().rglob("*.mp4"))


def test_the_reproduction_script_trains_saves_reloads_and_plays():
    command = [sys.executable, ROOT / "scripts" / "reproduce_mspacman.py", "--episodes", "1", "--out", "run"]
    result = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stderr for word in ("device: ", "score", "epsilon", "steps/s", "left"))
    assert "test game: score" in result.stdout and "run/game.mp4" in result.stdout
    names = {path.name.partition(".out")[0] for path in Path("run").iterdir()}
    assert names >= {"config.json", "metrics.jsonl", "model.npz", "checkpoints", "events", "curve.png", "game.mp4"}


def test_the_original_async_flags_train_and_test(cli):
    original = f"--experiment x --game {BEACON} --num_concurrent 2 --tmax 200 --agent_history_length=2 --gamma 0.9 "
    original += "--network_update_frequency 4 --target_network_update_frequency 50 --anneal_epsilon_timesteps 10 "
    original += "--resized_width 42 --resized_height 40 --learning_rate 0.01 --summary_dir s --checkpoint_dir c "
    original += "--summary_interval 1 --checkpoint_interval 9 --noshow_training --eval_dir e --num_eval_episodes 3"
    assert cli("train", "async", *original.split(), "--testing=False").status == 0
    config = json.loads(Path("c/x/config.json").read_text())
    expected = {"actors": 2, "steps": 200, "stack": 2, "update_every": 4, "width": 42, "checkpoint_seconds": 9}
    assert config | expected == config
    assert len(list(Path("s/x").glob("events.out.tfevents.*"))) == 1
    assert "over 3 games" in cli("train", "async", *original.split(), "--testing", "--checkpoint_path", "c/x").out
    assert imageio_ffmpeg.count_frames_and_secs("e/x/eval.mp4")[0] > 1
