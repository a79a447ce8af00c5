import numpy as np
import pytest

from chainerdqn._ext import kernels
from chainerdqn.agent import losses
from chainerdqn.networks.heads import mean_of_quantiles

from .oracle import assert_close, eighths, normal, pick, quantile_arguments, transitions


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_loss_equals_its_twin(seed):
    rng = np.random.default_rng(seed)
    rows, actions = pick(rng, 1, 32, 257), pick(rng, 1, 2, 9, 18)
    values, next_values, chooser = pick(rng, np.asarray, np.asfortranarray)(3 * eighths(rng, 3, rows, actions))
    if pick(rng, False, True):  # as masks do
        next_values[:, 1::2] = chooser[:, 1::2] = -np.inf
    next_values, chooser = pick(rng, (None, None), (next_values, None), (next_values, chooser))
    options = {"huber": pick(rng, None, 1.0, 0.3), "munchausen": pick(rng, None, 0.03, 2.0), "chooser": chooser}
    options["divisor"] = pick(rng, 1, actions)
    arguments = values, next_values, transitions(rng.integers(actions, size=rows), *normal(rng, 3, rows))
    twins = kernels.q_learning_loss(*arguments, **options), losses.q_learning_loss(*arguments, **options)
    for result, wanted in zip(*twins, strict=True):
        assert_close(result, np.asarray(wanted))


def valid_arguments():
    return [*np.ones((3, 2, 3), np.float32), np.array([0, 2]), *np.ones((3, 2), np.float32)]


def compiled_loss(values, next_values, chooser, *columns, **options):
    return kernels.q_learning_loss(values, next_values, transitions(*columns), chooser=chooser, **options)


@pytest.mark.parametrize("place", range(7))
@pytest.mark.parametrize("spoil", [lambda a: a[:1], lambda a: a[..., None], lambda a: a.astype(np.float16), list])
def test_arrays_that_do_not_fit_are_refused(place, spoil):
    arguments = valid_arguments()
    arguments[place] = spoil(arguments[place])
    with pytest.raises(kernels.Unsupported):
        compiled_loss(*arguments)


@pytest.mark.parametrize("action", [-1, 3, 2**40])
def test_an_action_out_of_range_is_refused(action):
    arguments = valid_arguments()
    arguments[3][1] = action
    with pytest.raises(kernels.Unsupported):
        compiled_loss(*arguments)


@pytest.mark.parametrize("munchausen", [None, 0.03])
@pytest.mark.parametrize("column", range(3))
def test_a_nan_among_the_next_values_spoils_the_loss(column, munchausen):
    arguments = valid_arguments()
    arguments[1][0, column], arguments[2] = np.nan, None
    assert np.isnan(compiled_loss(*arguments, munchausen=munchausen)[0])


@pytest.mark.parametrize("shape", [(3,), (40, 40), (8, 4, 6, 6)])
def test_an_aligned_copy(shape):
    array = normal(np.random.default_rng(0), *shape).T
    copy = kernels.aligned(array)
    np.testing.assert_array_equal(copy, array)
    assert copy.flags.c_contiguous
    assert copy.size < 1024 or copy.ctypes.data % 64 == 0


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_quantile_loss_equals_its_twin(seed):
    arguments, options = quantile_arguments(np.random.default_rng(seed))
    twins = kernels.quantile_loss(*arguments, **options), losses.quantile_loss(*arguments, **options)
    for result, wanted in zip(*twins, strict=True):
        assert_close(np.asarray(result), np.asarray(wanted), 1e-4)


@pytest.mark.parametrize("place", range(9))
@pytest.mark.parametrize("spoil", [lambda a: a[:2], lambda a: a[..., None], lambda a: a.astype(np.float16), list])
def test_quantiles_that_do_not_fit_are_refused(place, spoil):
    shapes = (3, 2, 4), (3, 4), (3, 2, 4), (3, 2), (3, 2), 3, 3, 3, 3
    arguments = [np.ones(shape, np.int64 if index == 5 else np.float32) for index, shape in enumerate(shapes)]

    def call(quantiles, fractions, following, values, chooser, *columns):
        options = {"fractions": fractions, "values": values, "chooser": chooser, "munchausen": 0.03}
        kernels.quantile_loss(quantiles, following, transitions(*columns), **options)

    call(*arguments)
    arguments[place] = spoil(arguments[place])
    with pytest.raises(kernels.Unsupported):
        call(*arguments)


@pytest.mark.parametrize("size", [1, 3, 8, 9, 31, 128, 129, 200, 256])
def test_the_arithmetic_between_layers_has_the_bits_of_numpy(size):
    rng = np.random.default_rng(size)
    x, other = normal(rng, 2, 5, 3, size)
    np.testing.assert_equal(kernels.mean_of_quantiles(x), x.mean(axis=2))
    np.testing.assert_equal(kernels.add(x, other), x + other)
    for inputs, (mean, factor) in (x, normal(rng, 2, 3, 1)), (x[0], normal(rng, 2, size)):
        np.testing.assert_equal(kernels.standardize(inputs, mean, factor), (inputs - mean) * factor)
    np.testing.assert_equal(mean_of_quantiles(x.T), x.T.mean(axis=2))


@pytest.mark.parametrize("size", [1, 7, 64, 201])
def test_compression_leaves_what_is_inside_the_knee(size):
    rng = np.random.default_rng(size)
    for spread in 0.1, 3, 1e30:
        x = spread * normal(rng, 3, size)
        inside = x.clip(-3, 3)
        np.testing.assert_allclose(kernels.compress(x, 3), inside + np.sign(x) * np.log1p(abs(x - inside)), rtol=1e-6)
        np.testing.assert_equal(kernels.compress(inside, 3), inside)
    for arguments in (x, -1), (x, 2.5), (x.astype(float), 3), (x.tolist(), 3):
        with pytest.raises(kernels.Unsupported):
            kernels.compress(*arguments)


@pytest.mark.parametrize("spoil", [lambda a: a[:1], lambda a: a[0], lambda a: a.T, lambda a: a.astype(float), list])
def test_it_refuses_arrays_that_do_not_fit(spoil):
    x, mean = np.ones((4, 3, 2), np.float32), np.ones((3, 1), np.float32)
    for kernel, *arrays in (kernels.add, x, spoil(x)), (kernels.standardize, x, spoil(mean), spoil(mean)):
        with pytest.raises(kernels.Unsupported):
            kernel(*arrays)
