"""The drop-in, with the real Stable-Baselines3."""

import os
import subprocess
import sys

import ale_py
import gymnasium
import numpy as np
import pytest

from chainerdqn._support.errors import InputError

if "asan" in os.environ.get("LD_PRELOAD", ""):
    pytest.skip("PyTorch does not run under the sanitizers", allow_module_level=True)
sb3 = pytest.importorskip("stable_baselines3")

import torch  # noqa: E402
from stable_baselines3.common import buffers, env_util, evaluation, vec_env  # noqa: E402

from chainerdqn.replay.sb3 import SB3ReplayBuffer  # noqa: E402


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


class Beside(SB3ReplayBuffer):
    """Feeds the library's own buffer too."""

    def __init__(self, *arguments, stack=1, n_steps=1, gamma=None, **options):
        super().__init__(*arguments, stack=stack, n_steps=n_steps, gamma=gamma, **options)
        if n_steps == 1:
            self.theirs = buffers.ReplayBuffer(*arguments, **options)
        else:
            self.theirs = buffers.NStepReplayBuffer(*arguments, n_steps=n_steps, gamma=gamma, **options)

    def add(self, *step):
        super().add(*step)
        self.theirs.add(*step)


def transitions(buffer, size, env):
    columns = [column.numpy() for column in buffer.sample(size, env) if column is not None]
    layout = [(column.dtype, column.shape) for column in columns]
    columns[5:] = [discounts * (1 - columns[3]) for discounts in columns[5:]]  # as the algorithms use them
    return layout, {hash(tuple(column.tobytes() for column in row)) for row in zip(*columns, strict=True)}


def check_against_the_library(model, size):
    buffer, env = model.replay_buffer, model.get_vec_normalize_env()
    (layout, ours), (their_layout, theirs) = transitions(buffer, size, env), transitions(buffer.theirs, size, env)
    assert layout == their_layout and buffer.size() == buffer.theirs.size()
    assert ours <= theirs and len(theirs - ours) <= (buffer.buffer.n_step - 1) * buffer.n_envs  # those still wait


def short_pole(**options):
    return env_util.make_vec_env("CartPole-v1", 2, seed=0, env_kwargs={"max_episode_steps": 14}, **options)


def stacked_by_gymnasium():
    return short_pole(wrapper_class=gymnasium.wrappers.FrameStackObservation, wrapper_kwargs={"stack_size": 3})


@pytest.mark.parametrize(
    ("make_env", "options"),
    [
        (short_pole, {}),
        (short_pole, {"handle_timeout_termination": False}),
        (lambda: vec_env.VecNormalize(short_pole()), {}),
        (lambda: vec_env.VecFrameStack(short_pole(), 4), {"stack": 4, "n_steps": 3, "gamma": 0.5}),
        (stacked_by_gymnasium, {"stack": 3}),
        (lambda: "FrozenLake-v1", {}),
    ],
)
def test_it_gives_the_transitions_of_the_librarys_buffer(make_env, options, tmp_path):
    size = 1000 if "n_steps" in options else 100
    model = sb3.DQN(
        "MlpPolicy", make_env(), buffer_size=size, replay_buffer_class=Beside, replay_buffer_kwargs=options, seed=0
    )
    model.learn(120)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    # A new call resets the environments in mid-episode, which the library's n-step returns overlook.
    model.learn(60, reset_num_timesteps="n_steps" not in options)
    check_against_the_library(model, 5000)


@pytest.mark.parametrize("stack", [1, 4])
def test_dqn_runs_on_atari_with_stacked_frames(stack):
    gymnasium.register_envs(ale_py)
    env = vec_env.VecFrameStack(env_util.make_atari_env("BreakoutNoFrameskip-v4", seed=0), 4)
    options = {"replay_buffer_class": Beside, "replay_buffer_kwargs": {"stack": stack}}
    model = sb3.DQN("CnnPolicy", env, buffer_size=40, learning_starts=52, batch_size=4, seed=0, **options).learn(60)
    assert model._n_updates == 2 and model.replay_buffer.theirs.dones.any()
    check_against_the_library(model, 500)


def test_sac_learns_pendulum():
    envs = env_util.make_vec_env("Pendulum-v1", 4, seed=0)
    options = {
        "learning_rate": 3e-3,
        "batch_size": 128,
        "gamma": 0.95,
        "tau": 0.03,
        "policy_kwargs": {"net_arch": [64, 64]},
    }
    returns = {"replay_buffer_kwargs": {"n_steps": 3, "gamma": 0.95}}
    model = sb3.SAC("MlpPolicy", envs, replay_buffer_class=SB3ReplayBuffer, seed=0, **options, **returns).learn(5000)
    assert evaluation.evaluate_policy(model, envs, 8)[0] > -500  # random play scores about -1,200


def test_optimize_memory_usage_is_harmless():
    model = sb3.DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=SB3ReplayBuffer, optimize_memory_usage=True)
    with pytest.warns(UserWarning, match="truncated"):
        model.learn(8).learn(8)
    assert model.replay_buffer.size() == 16


def test_what_it_cannot_store_is_refused():
    box, actions = gymnasium.spaces.Box(0, 9, (4,)), gymnasium.spaces.Discrete(2)
    for space, options in [(gymnasium.spaces.Dict(a=box), {}), (box, {"stack": 3}), (box, {"n_steps": 2})]:
        with pytest.raises(InputError):
            SB3ReplayBuffer(9, space, actions, **options)
    buffer, rest = SB3ReplayBuffer(9, box, actions, stack=2), ([0], [0], [False], [{}])
    with pytest.raises(InputError, match="do not move on"):
        buffer.add([0, 0, 1, 2], [3, 4, 5, 6], *rest)
    with pytest.warns(UserWarning, match="midway"):
        buffer.add([1, 2, 3, 4], [3, 4, 5, 6], *rest)
    assert np.array_equal(buffer.sample(1).observations, [[3, 4, 3, 4]])


def test_it_imports_no_chainer():
    program = "import sys; sys.modules['chainer'] = None; import chainerdqn.replay.sb3"
    subprocess.run([sys.executable, "-c", program], timeout=120, check=True)
