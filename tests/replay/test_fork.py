import multiprocessing
import threading

import numpy as np
import pytest

from chainerdqn.replay import ReplayBuffer

FRAMES = np.tri(65, 20_000, dtype=np.uint8)  # frame i has i + 1 ones


def write(buffer):
    rows, zeros = np.arange(65), [0] * 65
    buffer.extend(rows, zeros, FRAMES, zeros, zeros, zeros, begins=rows == 0)


def read(buffer):
    batch = buffer.sample(64)
    assert np.array_equal(batch.observations, FRAMES[batch.actions - 1])
    assert np.array_equal(batch.next_observations, FRAMES[batch.actions])


def use(buffer):
    read(buffer)
    write(buffer)
    read(buffer)


@pytest.mark.forks_beside_threads
@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("work", [lambda buffer: buffer.sample(500), write], ids=["sampling", "extending"])
def test_a_child_can_use_a_buffer_that_another_thread_was_using(work, compress):
    buffer, done = ReplayBuffer(100, FRAMES.shape[1:], np.uint8, alpha=0.6, compress=compress), threading.Event()
    write(buffer)

    def keep_working():
        while not done.is_set():
            work(buffer)

    thread = threading.Thread(target=keep_working)
    thread.start()
    try:
        for _ in range(5):
            child = multiprocessing.get_context("fork").Process(target=use, args=[buffer])
            child.start()
            child.join(20)
            child.kill()
            assert child.exitcode == 0
    finally:
        done.set()
        thread.join()
