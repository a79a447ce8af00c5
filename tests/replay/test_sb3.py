"""The drop-in, with the real Stable-Baselines3."""

import copy
import os
import pickle
import subprocess
import sys
from pathlib import Path

import ale_py
import gymnasium
import numpy as np
import pytest

from chainerdqn._support.errors import InputError

if "asan" in os.environ.get("LD_PRELOAD", ""):
    pytest.skip("PyTorch does not run under the sanitizers", allow_module_level=True)
sb3 = pytest.importorskip("stable_baselines3")

import torch  # noqa: E402
from stable_baselines3.common import buffers, env_util, vec_env  # noqa: E402

from chainerdqn.replay import sb3 as drop_in  # noqa: E402
from chainerdqn.replay.sb3 import SB3ReplayBuffer  # noqa: E402


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def small_frames_too(monkeypatch):
    monkeypatch.setattr(drop_in, "MIN_SHARED_BYTES", 0)


def drawn(buffer, size=400, env=None):
    np.random.seed(0)  # noqa: NPY002
    batch = buffer.sample(size, env)
    parts = [part for column in batch for part in (column.values() if isinstance(column, dict) else [column])]
    return [None if part is None else (part.dtype, part.shape, part.numpy().tobytes()) for part in parts]


def short(name="CartPole-v1", envs=2, **options):
    return env_util.make_vec_env(name, envs, seed=0, env_kwargs={"max_episode_steps": 14}, **options)


def stacked_by_gymnasium(padding):
    options = {"stack_size": 3, "padding_type": padding}
    return short(wrapper_class=gymnasium.wrappers.FrameStackObservation, wrapper_kwargs=options)


def with_time(env):
    return gymnasium.wrappers.TimeAwareObservation(env, flatten=False)


def stacked(env):
    return vec_env.VecFrameStack(env, 4)


N_STEPS = {"n_steps": 3, "gamma": 0.5}
CASES = {
    "plain": ("DQN", short, {}),
    "time limits as ends": ("DQN", short, {"handle_timeout_termination": False}),
    "Discrete": ("DQN", lambda: short("FrozenLake-v1", 3), N_STEPS),
    "normalized stacks": ("DQN", lambda: vec_env.VecNormalize(stacked(short(envs=1)), clip_obs=1), {"stack": 4}),
    "stacks and n steps": ("DQN", lambda: stacked(short()), {"stack": 4, **N_STEPS}),
    "padded with copies": ("DQN", lambda: stacked_by_gymnasium("reset"), {"stack": 3}),
    "padded with other values": ("DQN", lambda: stacked_by_gymnasium(np.full(4, 0.1, np.float32)), {"stack": 3}),
    "no stacks at all": ("DQN", short, {"stack": 2}),
    "Dict": ("DQN", lambda: stacked(short(wrapper_class=with_time)), {"stack": 4}),
    "more envs than steps": ("SAC", lambda: short("Pendulum-v1", 24), N_STEPS),
    "clipped rewards": ("TD3", lambda: vec_env.VecNormalize(short("Pendulum-v1", 5), clip_reward=1), N_STEPS),
    "one slot": ("DDPG", lambda: stacked(short("Pendulum-v1", 40)), {"stack": 4}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_run_is_the_one_that_the_librarys_buffer_gives(case, small_frames_too, tmp_path):
    algorithm, make_env, options = CASES[case]

    def run(**buffer):
        env = make_env()
        policy = "MultiInputPolicy" if case == "Dict" else "MlpPolicy"
        small = {"buffer_size": 70, "learning_starts": 10, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}}
        pace = {"train_freq": 16} if algorithm == "DQN" else {"train_freq": 1 if env.num_envs > 9 else 8}
        model = getattr(sb3, algorithm)(policy, env, seed=0, **small, **pace, **buffer).learn(100)
        model.save_replay_buffer(tmp_path / "buffer")
        model.load_replay_buffer(tmp_path / "buffer")
        model.learn(30)  # which resets the environments in mid-episode
        batch = drawn(model.replay_buffer, env=model.get_vec_normalize_env())
        model.replay_buffer.reset()
        model.learn(30, reset_num_timesteps=False)  # and now the buffer joins the episodes midway
        assert model._n_updates > 0
        return batch, drawn(model.replay_buffer), model.policy.parameters_to_vector().tobytes()

    theirs = {"replay_buffer_kwargs": {name: value for name, value in options.items() if name != "stack"}}
    theirs["replay_buffer_class"] = buffers.NStepReplayBuffer if "n_steps" in options else None
    assert run(replay_buffer_class=SB3ReplayBuffer, replay_buffer_kwargs=options) == run(**theirs)


@pytest.mark.parametrize("seed", range(6))
def test_any_observations_come_back_as_they_went_in(seed, small_frames_too):
    rng, stack, spaces = np.random.default_rng(seed), 1 + seed % 3 * 2, [gymnasium.spaces.Discrete(2)]
    spaces.insert(0, gymnasium.spaces.Box(-1, 1, (stack, 2)))
    ours, theirs = SB3ReplayBuffer(60, *spaces, n_envs=3, stack=stack), buffers.ReplayBuffer(60, *spaces, n_envs=3)

    def spoilt(stacks):
        """Few values, so that stacks often look padded or unbroken by chance."""
        others = rng.choice(np.array([0, -0.0, 1], np.float32), stacks.shape)
        chosen = [stacks, others, others * (np.arange(stack) == stack - 1)[:, None] + 0, 0 * stacks + others[:, :1]]
        return np.array([chosen[kind][env] for env, kind in enumerate(rng.choice(4, 3, p=[0.85, 0.05, 0.05, 0.05]))])

    following = np.zeros((3, stack, 2), np.float32)
    for step in range(200):
        now = spoilt(following)
        following = spoilt(np.concatenate([now[:, 1:], rng.choice(np.float32([0, 1]), (3, 1, 2))], axis=1))
        for buffer in (ours, theirs):
            buffer.add(now, following, np.zeros(3), np.zeros(3), np.zeros(3), [{}] * 3)
        ours = copy.deepcopy(ours) if step % 70 == 0 else ours
        assert ours.observations[: ours.size()].tobytes() == theirs.observations[: ours.size()].tobytes()
        assert ours.next_observations[: ours.size()].tobytes() == theirs.next_observations[: ours.size()].tobytes()
    assert np.array_equal(ours.observations[3, 1:, -1], theirs.observations[3, 1:, -1])


@pytest.mark.parametrize("stack", [1, 4])
def test_atari_stacks_are_exact_and_small(stack):
    gymnasium.register_envs(ale_py)
    env = stacked(env_util.make_atari_env("BreakoutNoFrameskip-v4", seed=0))
    env = vec_env.VecTransposeImage(env)
    spaces = env.observation_space, env.action_space
    ours, theirs = SB3ReplayBuffer(60, *spaces, stack=stack), buffers.ReplayBuffer(60, *spaces)
    now = env.reset()
    for _ in range(90):
        following, *rest = env.step(action := np.array([1]))
        for buffer in (ours, theirs):
            buffer.add(now, rest[2][0].get("terminal_observation", following[0])[None], action, *rest)
        now = following
    assert theirs.dones.any() and drawn(ours, 200) == drawn(theirs, 200)
    history = ours.observations._history
    assert history.wholes is None and history.frames.bytes_per_step < (1500 if stack == 4 else 8000)


def test_a_buffer_in_the_first_layout_opens_whole():
    """It has two environments, of which the first pads with zeros, ends at step 6 and is cut at step 11."""
    buffer = pickle.loads((Path(__file__).parents[1] / "data" / "sb3_buffer_v1.pkl").read_bytes())
    assert (buffer.size(), buffer.n_steps, buffer.gamma) == (10, 3, 0.5)
    assert buffer.rewards.tolist() == [[step, -step] for step in range(5, 15)]
    assert buffer.actions[:, :, 0].tolist() == [[step % 2, 1] for step in range(5, 15)]
    assert np.argwhere(buffer.dones * (1 - buffer.timeouts)).tolist() == [[1, 0], [3, 1]]
    assert np.flatnonzero(buffer.timeouts[:-1, 0]).tolist() == [6]
    assert buffer.observations[:3, 0].tolist() == [[5, 7, 9], [7, 9, 11], [0, 0, 56]]
    assert buffer.next_observations[3:5, 1].tolist() == [[14, 16, 18], [78, 78, 20]]


def test_optimize_memory_usage_is_harmless():
    model = sb3.DQN("MlpPolicy", "CartPole-v1", replay_buffer_class=SB3ReplayBuffer, optimize_memory_usage=True)
    with pytest.warns(UserWarning, match="truncated"):
        model.learn(8).learn(8)
    assert model.replay_buffer.size() == 16


def test_wrong_options_are_refused():
    box, actions = gymnasium.spaces.Box(0, 9, (4,)), gymnasium.spaces.Discrete(2)
    for space, options in [(gymnasium.spaces.Dict(a=box), N_STEPS), (box, {"stack": 3}), (box, {"n_steps": 2})]:
        with pytest.raises(InputError):
            SB3ReplayBuffer(9, space, actions, **options)


def test_it_imports_no_chainer():
    program = "import sys; sys.modules['chainer'] = None; import chainerdqn.replay.sb3"
    subprocess.run([sys.executable, "-c", program], timeout=120, check=True)
