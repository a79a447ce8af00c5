import numpy as np
import pytest

from chainerdqn._ext.screens import shrink


def overlaps(size, out_size):
    """[output cell, source cell]: the share of the first that the second covers."""
    return np.eye(size).repeat(out_size, axis=0).reshape(out_size, size, size).mean(axis=1)


def plain_shrink(first, second, greys, shape):
    return overlaps(first.shape[0], shape[0]) @ greys[first, second] @ overlaps(first.shape[1], shape[1]).T


@pytest.mark.parametrize("seed", range(40))
def test_shrink_matches_its_plain_twin(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 60, 2)
    first, second = rng.integers(0, 256, (2, *size), np.uint8)
    greys, out = rng.integers(0, 256, (256, 256), np.uint16), np.empty(rng.integers(1, size + 1), np.uint8)
    assert shrink(first, second, greys, out)
    assert abs(out - plain_shrink(first, second, greys, out.shape)).max() <= 0.5 + 1e-9
    greys[first[-1, -1], second[-1, -1]] = 256
    assert not shrink(first, second, greys, out)


@pytest.mark.parametrize(
    "shapes",
    [
        [(4, 4), (4, 5), (256, 256), (2, 2)],
        [(4, 4), (4, 4), (256, 255), (2, 2)],
        [(4, 4), (4, 4), (256, 256), (5, 2)],
        [(4, 4), (4, 4), (256, 256), (0, 2)],
        [(4, 513), (4, 513), (256, 256), (2, 2)],
    ],
)
def test_wrong_shapes_are_refused(shapes):
    with pytest.raises(ValueError, match="must"):
        shrink(*map(np.zeros, shapes, "BBHB"))
