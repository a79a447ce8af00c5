"""The codec and the compressed store's memory. Its batches are checked in test_against_oracle.py."""

import itertools
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from chainerdqn._ext import replay as compiled
from chainerdqn._support.errors import InputError
from chainerdqn.envs.atari.game import Atari, AtariProtocol
from chainerdqn.replay import ReplayBuffer

from . import oracle
from .helpers import bits, contents, drifting


@pytest.mark.parametrize("size", [8, 9, 15, 16, 17, 100, 1031, 65536, 65537])
def test_patches_are_those_of_the_plain_twin(size):
    frames = np.stack(list(itertools.islice(drifting(np.random.default_rng(size), size), 12 if size > 2000 else 200)))
    frames[-1, -1] += 1
    expected = [frames[0].tobytes()]
    for old, new in itertools.pairwise(map(bytes, frames)):
        expected.append(min(new, oracle.patches(old, new), key=len))
    lengths, content = compiled.pack_frames(frames)
    assert lengths.tolist() == list(map(len, expected)) and content.tobytes() == b"".join(expected)
    assert np.array_equal(compiled.unpack_frames(lengths, content, size), frames)


@pytest.mark.parametrize(
    ("lengths", "tail"),
    [([10], []), ([40, 9], [0] * 9), ([40, 10], [33] + [0] * 9), ([40, 10], []), ([40, 41], [0] * 41), ([40, -1], [])],
)
def test_unsound_patches_are_refused(lengths, tail):
    with pytest.raises(InputError):
        compiled.unpack_frames(lengths, [0] * lengths[0] + tail, 40)


def feed(buffer, frames, steps, episode=50):
    for step in range(steps):
        stream = step % buffer.streams
        if step // buffer.streams % episode == 0:
            buffer.begin(next(frames), stream)
        buffer.append(step, 0, next(frames), False, False, stream)


@pytest.fixture
def held():
    """The bytes allocated since the test began, whether or not their pages were touched."""
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_a_real_game_takes_under_800_bytes_a_step_and_is_kept_exactly(request):
    env, rng = Atari("ms_pacman", AtariProtocol()), np.random.default_rng(0)
    frames = [env.reset(seed=0)[0], *(env.step(action)[0] for action in rng.integers(9, size=400))]
    held = request.getfixturevalue("held")
    buffer = ReplayBuffer(4000, (84, 84), np.uint8, alpha=0.6, compress=True)
    feed(buffer, itertools.cycle(frames), 5000, episode=400)
    assert held() < 800 * len(buffer)
    batch = buffer.sample(100)
    assert np.array_equal(batch.next_observations, [frames[step % 400 + 1] for step in batch.actions])


@pytest.mark.parametrize("episode", [1, 50])
def test_memory_does_not_creep(episode, request):
    frames = itertools.cycle(list(itertools.islice(drifting(np.random.default_rng(0), 2000), 301)))
    held = request.getfixturevalue("held")
    buffer = ReplayBuffer(1000, (2000,), np.uint8, 4, 3, streams=3, compress=True)
    feed(buffer, frames, 2000, episode)
    settled = held()
    feed(buffer, frames, 10_000, episode)
    assert held() <= settled + 70_000  # a slab


@pytest.mark.parametrize("size", [16, 1024, 7056])
def test_noise_costs_at_most_a_twentieth_more(size, request):
    noise = itertools.cycle(np.random.default_rng(0).integers(256, size=(2, size), dtype=np.uint8))
    held, costs = request.getfixturevalue("held"), []
    for compress in (False, True):
        start = held()
        buffer = ReplayBuffer(5000, (size,), np.uint8, compress=compress)
        feed(buffer, noise, 6000, episode=500)
        costs.append(held() - start)
        del buffer
    assert costs[1] <= 1.05 * costs[0]


def test_frames_over_64_kb_are_kept_exactly():
    pair = [ReplayBuffer(20, (3, 210, 160), np.uint8, 2, seed=0, compress=compress) for compress in (False, True)]
    for buffer in pair:
        feed(buffer, drifting(np.random.default_rng(0), (3, 210, 160)), 50, episode=17)
    assert bits(contents(pair[0])) == bits(contents(pair[1]))


def run_out_of_memory(path):
    import resource

    import psutil

    noise = np.random.default_rng(0).integers(256, size=(8, 2**20), dtype=np.uint8)
    buffer, zeros = ReplayBuffer(10_000, (2**20,), np.uint8, compress=True), [0] * 8
    buffer.begin(noise[-1])
    _, unlimited = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 120 * 2**20, unlimited))
    with pytest.raises(InputError, match=r"ulimit -v.*; lower its capacity"):
        for rounds in itertools.count():  # noqa: B007
            buffer.extend(range(8), zeros, noise, zeros, zeros, zeros)
    assert len(buffer) == 8 * rounds > 0
    buffer.save(path)
    with pytest.raises(InputError, match="does not fit in memory"):
        ReplayBuffer.load(path)
    resource.setrlimit(resource.RLIMIT_AS, (unlimited, unlimited))
    buffer.extend(range(8), zeros, noise, zeros, zeros, zeros)
    for batch in buffer.sweep(4):
        assert np.array_equal(batch.observations, noise[batch.actions - 1])
        assert np.array_equal(batch.next_observations, noise[batch.actions])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
def test_running_out_of_memory_is_an_error_that_leaves_the_buffer_whole(tmp_path):
    program = "import sys, tests.replay.test_compression as tests; tests.run_out_of_memory(sys.argv[1])"
    command = [sys.executable, "-c", program, tmp_path / "file"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], timeout=60, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("compress", "episode"), [(True, 100), (True, 3), (False, 100), (False, 3)])
def test_a_few_steps_tell_what_a_full_buffer_takes(compress, episode):
    def fill(steps):
        buffer = ReplayBuffer(steps, (2000,), np.uint8, alpha=0.5, streams=8, compress=compress)
        frame = np.zeros(2000, np.uint8)
        for step in range(steps):
            frame[step * 97 % 2000] += 1
            stream, age = divmod(step, steps // 8)
            if age % episode == 0:
                buffer.begin(frame, stream)
            buffer.append(0, 0, frame, False, False, stream)
        return buffer

    tracemalloc.start()
    try:
        full = fill(8000)
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert full.bytes_per_step * 8000 == pytest.approx(held, rel=0.2)
    assert fill(2000).bytes_per_step == pytest.approx(full.bytes_per_step, rel=0.15)
