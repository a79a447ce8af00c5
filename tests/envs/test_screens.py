import numpy as np
import pytest

from chainerdqn._ext.screens import Shrinker


def overlaps(size, out_size):
    """[output cell, source cell]: the share of the first that the second covers."""
    return np.eye(size).repeat(out_size, axis=0).reshape(out_size, size, size).mean(axis=1)


def plain_shrink(first, second, greys, shape):
    return overlaps(first.shape[0], shape[0]) @ greys[first, second] @ overlaps(first.shape[1], shape[1]).T


@pytest.mark.parametrize("seed", range(40))
def test_shrink_matches_its_plain_twin(seed):
    rng = np.random.default_rng(seed)
    size = rng.integers(1, 60, 2)
    screens, greys = rng.integers(255, size=(2, *size), dtype=np.uint8), rng.integers(256, size=(256, 256), dtype="H")
    greys[255] = greys[:, 255] = 256
    shape = rng.integers(1, size + 1)
    shrinker = Shrinker(size, shape, greys)
    for changes in (0, 1, 1, 1, 1, 0, 5, 1000):
        screens.ravel()[rng.integers(screens.size, size=changes)] = rng.integers(255, size=changes)
        assert abs(shrinker.shrink(*screens) - plain_shrink(*screens, greys, shape)).max() <= 0.5 + 1e-9
    plain, background = shrinker.shrink(*screens), rng.integers(256, size=shape, dtype=np.uint8)
    shrinker.subtract(background)
    assert np.array_equal(shrinker.shrink(*screens), abs(plain.astype(int) - background))
    shrinker.subtract(background * 0)
    assert shrinker.shrink(*screens) is not None and shrinker.knows(screens[1])
    screens[1].ravel()[rng.integers(size.prod())] = 255
    assert not shrinker.knows(screens[1]) and shrinker.shrink(*screens) is None
    greys[255] = greys[:, 255] = 7
    assert abs(shrinker.shrink(*screens) - plain_shrink(*screens, greys, shape)).max() <= 0.5 + 1e-9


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
    first, second, greys, small = map(np.zeros, shapes, "BBHB")
    with pytest.raises(ValueError, match="must"):
        Shrinker(first.shape, small.shape, greys).shrink(first, second)
