"""Frames by name. Their contents and places are checked against the oracle."""

import numpy as np
import pytest

from chainerdqn._support.errors import InputError

from .helpers import filled


@pytest.mark.parametrize("alpha", [0, 0.6])
def test_named_batches_are_the_plain_ones(alpha):
    plain, named = (filled(50, capacity=20, stack=3, n_step=2, alpha=alpha) for _ in range(2))
    expected = [plain.sample(7, 0.5), *plain.sweep(8), plain.sample(7)]
    found = [named.sample_named(7, 0.5), *named.sweep_named(8), named.sample_named(7)]
    for batch, twin in zip(found, expected, strict=True):
        frames = np.empty((2, *twin.observations.shape), np.int32)
        named.read_frames(np.ravel([batch.observations, batch.next_observations]), frames.reshape(-1))
        assert all(map(np.array_equal, batch._replace(observations=frames[0], next_observations=frames[1]), twin))


def test_only_live_frames_are_read_and_only_into_a_fitting_array():
    buffer, out = filled(50, capacity=20), np.zeros(2, np.int32)
    buffer.read_frames([], out[:0])
    for name in [-1, 59, 100, 2**63 - 1]:
        with pytest.raises(InputError, match="does not hold"):
            buffer.read_frames([60, name], out)
    for unfit in [out[:1], out.astype(np.int64), np.zeros(4, np.int32)[::2], [0, 0]]:
        with pytest.raises(InputError, match="out must be"):
            buffer.read_frames([60, 99], unfit)
    assert not out.any()
    buffer.read_frames([60, 99], out)
    assert out.tolist() == [30, 50]
