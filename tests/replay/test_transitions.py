import gymnasium
import numpy as np
import psutil
import pytest

from chainerdqn.replay import ReplayBuffer

from .helpers import contents, filled, play
from .oracle import Oracle


@pytest.mark.parametrize("earlier_steps", range(1, 9))
def test_a_short_episode_is_padded_wherever_the_ring_ends(earlier_steps):
    buffer = filled(earlier_steps, capacity=2, stack=4)
    play(buffer, [21, 22, 23], terminated=True)
    items = contents(buffer)
    assert items.observations.tolist() == [[21, 21, 21, 21], [21, 21, 21, 22]]
    assert items.next_observations.tolist() == [[21, 21, 21, 22], [21, 21, 22, 23]]


@pytest.mark.parametrize("truncated", [True, False])
def test_a_time_limit_or_an_early_begin_bootstraps_from_the_last_frame(truncated):
    buffer = ReplayBuffer(9, (), np.int32, gamma=0.5)
    play(buffer, [1, 2, 3], truncated=truncated)
    buffer.begin(50)
    play(buffer, [60, 61])
    items = contents(buffer)
    assert items.observations.tolist() == [1, 2, 60]
    assert items.next_observations.tolist() == [2, 3, 61]
    assert items.discounts.tolist() == [0.5] * 3


@pytest.mark.parametrize(("terminated", "discount"), [(True, 0), (False, 0.5)])
def test_a_return_stops_with_its_episode(terminated, discount):
    buffer = ReplayBuffer(9, (), np.int32, n_step=3, gamma=0.5)
    play(buffer, [1, 2], terminated=terminated, truncated=True)
    play(buffer, [7, 8, 9])
    items = contents(buffer)
    assert (items.returns.tolist(), items.discounts.tolist()) == ([2], [discount])


def test_no_return_crosses_the_write_position():
    items = contents(filled(5, capacity=4, n_step=2, gamma=0.5))
    assert items.returns.tolist() == [1 + 2 / 2, 2 + 3 / 2, 3 + 4 / 2, 4 + 5 / 2]
    assert items.next_observations.tolist() == [2, 3, 4, 5]
    assert items.discounts.tolist() == [0.25] * 4


def test_a_lost_life_ends_the_return_but_not_the_stack():
    buffer = ReplayBuffer(9, (), np.int32, stack=3, n_step=2, gamma=0.5)
    buffer.begin(0)
    for frame in range(1, 5):
        buffer.append(0, frame, frame, False, False, life_lost=frame == 2)
    items = contents(buffer)
    assert items.returns.tolist() == [1 + 2 / 2, 2, 3 + 4 / 2]
    assert items.discounts.tolist() == [0, 0, 0.25]
    assert items.observations[2].tolist() == [0, 1, 2]


@pytest.mark.parametrize("episode_steps", [1, 10, 700])
def test_the_capacity_is_exact_for_episodes_of_any_length(episode_steps):
    buffer = ReplayBuffer(500, (), np.int32, stack=4, n_step=3)
    for steps in range(episode_steps, 1500, episode_steps):
        play(buffer, range(episode_steps + 1), terminated=True)
        assert len(buffer) == min(steps, 500)


@pytest.mark.parametrize("dtype", [bool, "int8", "uint64", "float16", ">f8", np.longdouble, "complex64"])
def test_any_numeric_dtype(dtype, tmp_path):
    buffer = ReplayBuffer(3, (1, 3), dtype, stack=2)
    frames = np.array([[[0, 1, 1]], [[1, 0, 1]]], dtype)
    buffer.begin(frames[0])
    buffer.append(0, 0, frames[1], True, False)
    buffer.save(tmp_path / "file")
    batch = ReplayBuffer.load(tmp_path / "file").sample(1)
    assert batch.next_observations.dtype == np.dtype(dtype).newbyteorder("=")
    assert np.array_equal(batch.next_observations, [frames])


def test_memory_is_one_frame_per_step_and_taken_only_when_used():
    def resident():
        return psutil.Process().memory_info().rss

    steps, before = 20_000, resident()
    buffer = ReplayBuffer(steps, (84, 84), np.uint8, stack=4, n_step=3, alpha=0.5)
    assert resident() - before < 1000 * steps
    for _ in range(2 * steps // 250):
        play(buffer, range(251), terminated=True)
    assert resident() - before < 1.1 * 84 * 84 * steps  # a margin for huge pages


def test_short_episodes_reuse_their_memory():
    buffer, frame = ReplayBuffer(4, (100_000,), np.uint8), np.ones(100_000, np.uint8)
    before = psutil.Process().memory_info().rss
    for _ in range(1000):
        buffer.begin(frame)
        buffer.append(0, 0, frame, True, False)
    assert psutil.Process().memory_info().rss - before < 20e6


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_vector_environment_gives_what_single_ones_give(mode):
    options = {"id": "CartPole-v1", "max_episode_steps": 18}
    envs = gymnasium.make_vec(num_envs=3, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **options)
    buffer = ReplayBuffer(3000, (4,), np.float32, stack=2, n_step=3, streams=3)
    frames, _ = envs.reset(seed=10)
    for stream, frame in enumerate(frames):
        buffer.begin(frame, stream)
    ended, taken = np.zeros(3, bool), [[], [], []]
    for actions in np.random.default_rng(0).integers(2, size=(200, 3)):
        frames, rewards, terminated, truncated, info = envs.step(actions)
        for stream in np.flatnonzero(~ended):
            taken[stream].append(actions[stream])
        if mode == "NextStep":
            buffer.extend(actions, rewards, frames, terminated, truncated, begins=ended)
            ended = terminated | truncated
        else:
            done = terminated | truncated
            last = [info["final_obs"][i] if done[i] else frames[i] for i in range(3)]
            buffer.extend(actions, rewards, last, terminated, truncated)
            for stream in np.flatnonzero(done):
                buffer.begin(frames[stream], stream)

    oracle = Oracle(3000, stack=2, n_step=3, streams=3)
    for stream, actions in enumerate(taken):
        env = gymnasium.make(**options)
        oracle.begin(env.reset(seed=10 + stream)[0], stream)
        for action in actions:
            frame, reward, terminated, truncated, _ = env.step(action)
            oracle.append(action, reward, frame, terminated, truncated, stream)
            if terminated or truncated:
                oracle.begin(env.reset()[0], stream)
    assert len(buffer) == len(oracle.live()) > 500
    oracle.check(contents(buffer))
