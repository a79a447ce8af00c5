import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn.agent import losses
from chainerdqn.agent.quantiles import quantile_q_learning_loss

from .oracle import assert_close, eighths, normal, pick, quantile_arguments


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_loss_equals_its_twin(seed):
    rng = np.random.default_rng(seed)
    rows, actions = pick(rng, 1, 32, 257), pick(rng, 1, 2, 9, 18)
    values, next_values, chooser = pick(rng, np.asarray, np.asfortranarray)(3 * eighths(rng, 3, rows, actions))
    if pick(rng, False, True):  # as masks do
        next_values[:, 1::2] = chooser[:, 1::2] = -np.inf
    following = pick(rng, (None, None), (next_values, None), (next_values, chooser))
    settings = pick(rng, None, 1.0, 0.3), pick(rng, None, 0.03, 2.0), pick(rng, 1, actions)
    arguments = values, *following, rng.integers(actions, size=rows), *normal(rng, 3, rows), *settings
    for result, wanted in zip(kernels.q_learning_loss(*arguments), losses.q_learning_loss(*arguments), strict=True):
        assert_close(np.asarray(result), np.asarray(wanted))


def valid_arguments():
    return [*np.ones((3, 2, 3), np.float32), np.array([0, 2]), *np.ones((3, 2), np.float32), 1.0, None, 1]


@pytest.mark.parametrize("place", range(7))
@pytest.mark.parametrize("spoil", [lambda a: a[:1], lambda a: a[..., None], lambda a: a.astype(np.float16), list])
def test_arrays_that_do_not_fit_are_refused(place, spoil):
    arguments = valid_arguments()
    arguments[place] = spoil(arguments[place])
    with pytest.raises(kernels.Unsupported):
        kernels.q_learning_loss(*arguments)


@pytest.mark.parametrize("action", [-1, 3, 2**40])
def test_an_action_out_of_range_is_refused(action):
    arguments = valid_arguments()
    arguments[3][1] = action
    with pytest.raises(kernels.Unsupported):
        kernels.q_learning_loss(*arguments)


@pytest.mark.parametrize("munchausen", [None, 0.03])
@pytest.mark.parametrize("column", range(3))
def test_a_nan_among_the_next_values_spoils_the_loss(column, munchausen):
    arguments = valid_arguments()
    arguments[1][0, column], arguments[2], arguments[8] = np.nan, None, munchausen
    assert np.isnan(losses.fused_q_learning_loss(*arguments).value)
    assert not ops.fallbacks()


@pytest.mark.parametrize("shape", [(3,), (40, 40), (8, 4, 6, 6)])
def test_an_aligned_copy(shape):
    array = normal(np.random.default_rng(0), *shape).T
    copy = kernels.aligned(array)
    np.testing.assert_array_equal(copy, array)
    assert copy.flags.c_contiguous
    assert copy.size < 1024 or copy.ctypes.data % 64 == 0


@pytest.mark.parametrize("seed", range(60))
def test_the_compiled_quantile_loss_equals_its_twin(seed):
    arguments = quantile_arguments(np.random.default_rng(seed))
    for result, wanted in zip(kernels.quantile_loss(*arguments), quantile_q_learning_loss(*arguments), strict=True):
        assert_close(np.asarray(result), np.asarray(wanted), 1e-4)


@pytest.mark.parametrize("place", range(9))
@pytest.mark.parametrize("spoil", [lambda a: a[:2], lambda a: a[..., None], lambda a: a.astype(np.float16), list])
def test_quantiles_that_do_not_fit_are_refused(place, spoil):
    shapes = (3, 2, 4), (3, 4), (3, 2, 4), (3, 2), (3, 2), 3, 3, 3, 3
    arguments = [np.ones(shape, np.int64 if index == 5 else np.float32) for index, shape in enumerate(shapes)]
    kernels.quantile_loss(*arguments, 1.0, 0.03)
    arguments[place] = spoil(arguments[place])
    with pytest.raises(kernels.Unsupported):
        kernels.quantile_loss(*arguments, 1.0, 0.03)
