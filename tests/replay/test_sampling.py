from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from chainerdqn.replay import ReplayBuffer

from .helpers import contents, filled, play, shares
from .oracle import find, uniforms


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_draws_match_the_plain_twin(alpha):
    buffer, priorities = filled(300, alpha=alpha, seed=5), np.random.default_rng(0).exponential(size=300)
    buffer.update_priorities(range(300), priorities)
    draws = uniforms(np.random.default_rng(5).integers(2**64, dtype=np.uint64), 64)
    masses = priorities**alpha
    expected = find(masses, (np.arange(64) + draws) * masses.sum() / 64) if alpha else (draws * 300) // 1
    assert np.array_equal(buffer.sample(64).keys, expected)


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_frequencies_over_unequal_wrapped_streams(alpha):
    buffer = ReplayBuffer(80, (), np.int32, stack=2, n_step=2, alpha=alpha, streams=5, seed=1)
    for stream, steps in enumerate([50, 0, 3, 0, 21]):
        play(buffer, range(steps + 1), truncated=True, stream=stream)
    keys = contents(buffer).keys
    priorities = np.random.default_rng(0).uniform(0.1, 5, len(keys))
    buffer.update_priorities(keys, priorities)
    drawn = np.concatenate([buffer.sample(4).keys for _ in range(10_000)])
    expected = len(drawn) * priorities**alpha / (priorities**alpha).sum()
    counts = (drawn == keys[:, None]).sum(axis=1)
    assert len(keys) == 35
    assert counts.sum() == len(drawn)
    assert ((counts - expected) ** 2 / expected).sum() < 65.2  # chi-squared, 34 degrees, p = 0.001


def test_every_order_of_a_sweep_is_as_likely():
    buffer = filled(3)
    _, counts = np.unique([next(buffer.sweep(3)).keys for _ in range(3000)], axis=0, return_counts=True)
    assert len(counts) == 6
    assert ((counts - 500) ** 2 / 500).sum() < 20.5  # chi-squared, 5 degrees, p = 0.001


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_a_nearly_empty_buffer_can_be_sampled_again_and_again(alpha):
    buffer = filled(2, capacity=1000, alpha=alpha)
    assert {buffer.sample(1).keys[0] for _ in range(1000)} == {0, 1}
    assert set(buffer.sample(1000).keys) == {0, 1}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_errors_of_zero_or_just_below_stay_drawable(dtype):
    buffer = filled(2, alpha=1)
    buffer.update_priorities([0, 1], np.array([0, -2e-6], dtype))
    assert shares(buffer) == {0: 0.5, 1: 0.5}


def test_a_late_update_spares_the_items_that_took_the_place():
    buffer = filled(2, alpha=1)
    late = buffer.sample(2)
    play(buffer, [7, 8, 9])
    buffer.update_priorities(late.keys, [100, 1e-3])
    assert shares(buffer) == {2: 0.5, 3: 0.5}
    play(buffer, [7, 8])
    assert shares(buffer) == {3: 0.5, 4: 0.5}


def test_a_new_item_gets_the_largest_priority_with_alpha_applied_once():
    buffer = filled(2, capacity=3, alpha=0.5)
    buffer.update_priorities([0, 1], [16, 1])
    play(buffer, [7, 8])
    assert shares(buffer) == pytest.approx({0: 4 / 9, 1: 1 / 9, 2: 4 / 9}, abs=1e-4)


def test_alpha_zero_ignores_priorities():
    buffer = filled(2)
    buffer.update_priorities([0, 1], [1, 1000])
    assert shares(buffer) == pytest.approx({0: 0.5, 1: 0.5}, abs=0.01)
    assert (buffer.sample(50).weights == 1).all()


def test_weights_are_normalised_by_the_batch():
    buffer = filled(2, alpha=1)
    buffer.update_priorities([0, 1], [1, 100])
    alone, both = buffer.sample(1), buffer.sample(202, beta=0.5)
    assert (alone.keys.tolist(), alone.weights.tolist()) == ([1], [1])
    assert np.allclose(both.weights, np.where(both.keys == 0, 1, 0.1))


def test_seeds_decide_the_draws():
    first, again, other = (filled(100, seed=seed).sample(20).keys.tolist() for seed in (1, 1, 2))
    assert first == again != other


def test_a_batch_is_overwritten_only_on_request():
    buffer = filled(100)
    batch = buffer.sample(20)
    kept = batch.observations.copy()
    play(buffer, range(200, 400))
    buffer.sample(20)
    assert np.array_equal(batch.observations, kept)
    reused = buffer.sample(20, out=batch)
    assert all(new is old for new, old in zip(reused, batch, strict=True))
    assert batch.observations.min() >= 200
    assert np.array_equal(batch.next_observations, batch.observations + 1)


@pytest.mark.parametrize("reuse", [False, True])
def test_a_sweep_reuses_arrays_only_on_request(reuse):
    batches = list(filled(25).sweep(10, reuse=reuse))
    assert [len(batch.keys) for batch in batches] == [10, 10, 5]
    assert np.shares_memory(batches[0].observations, batches[2].observations) == reuse


@pytest.mark.parametrize("reuse", [False, True])
def test_a_sweep_leaves_out_items_evicted_meanwhile(reuse):
    buffer = filled(40)
    sweep = buffer.sweep(3, reuse=reuse)
    play(buffer, range(100, 131))
    assert sorted(frame for batch in sweep for frame in batch.observations.tolist()) == list(range(30, 40))


def test_an_empty_buffer_has_an_empty_sweep():
    assert list(ReplayBuffer(5, (), np.uint8).sweep(2)) == []


def test_threads_never_see_a_torn_item(tmp_path):
    buffer = ReplayBuffer(16, (2000,), np.int32, stack=2, alpha=0.5, streams=2)
    play(buffer, [0, 1])

    def check(batch):
        assert (batch.next_observations[:, 1] == batch.actions[:, None]).all()
        assert (batch.observations[:, 1] == batch.actions[:, None] - 1).all()

    def learn():
        for _ in range(150):
            check(batch := buffer.sample(32))
            buffer.update_priorities(batch.keys, batch.returns)

    def checkpoint():
        for _ in range(5):
            buffer.save(tmp_path / "live")
            check(contents(ReplayBuffer.load(tmp_path / "live")))

    def act(stream):
        while not all(reader.done() for reader in readers):
            play(buffer, range(30), terminated=True, stream=stream)

    with ThreadPoolExecutor(5) as pool:
        readers = [pool.submit(job) for job in (learn, learn, checkpoint)]
        for future in readers + [pool.submit(act, stream) for stream in (0, 1)]:
            future.result()
