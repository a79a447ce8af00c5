from functools import partial

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn._ext import kernels
from chainerdqn.networks.torsos import Fovea

from .oracle import SLOPES, assert_close, check_against_stock, eighths, filled, normal, pick


def images(rng, dtype, *shape):
    return rng.integers(256, size=shape, dtype=np.uint8) if dtype == np.uint8 else eighths(rng, *shape)


@pytest.mark.parametrize("seed", range(120))
def test_conv_block_on_random_shapes(seed):
    rng = np.random.default_rng(seed)
    channels, filters = pick(rng, 1, 2, 3, 7, 16, 19), pick(rng, 1, 3, 5, 10, 16, 17, 32, 50, 83)
    kernel, stride, pad = (tuple(rng.integers(*bounds, size=2).tolist()) for bounds in ((1, 7), (1, 6), (0, 3)))
    window = tuple(rng.integers(1, 6, size=2).tolist())
    pool = pick(rng, None, (window, tuple(int(rng.integers(side)) + 1 for side in window)))
    size = [k + s * (w - 1) + int(rng.integers(24)) for k, s, w in zip(kernel, stride, window, strict=True)]
    link = L.Convolution2D(channels, filters, kernel, stride, pick(rng, 0, pad), nobias=pick(rng, False, True))
    x = images(rng, pick(rng, np.uint8, np.float32), pick(rng, 1, 2, 5, 9), channels, *size)
    block = partial(ops.conv_block, slope=pick(rng, *SLOPES), pool=pool, scale=pick(rng, 1.0, 1.0, 0.25))
    check_against_stock(block, [x], [filled(link, rng)], rng)


@pytest.mark.parametrize(
    ("dtype", "shape", "convolution", "pool"),
    [
        (np.uint8, (3, 3, 210, 160), (10, 10, (4, 3)), (6, 3)),
        (np.float32, (9, 10, 16, 16), (10, 3, 1, 1), (7, 3)),
        (np.uint8, (11, 4, 84, 84), (32, 8, 4), None),
        (np.uint8, (11, 4, 84, 84), (16, 4, 4), None),
        (np.float32, (5, 64, 9, 9), (64, 3), None),
        (np.float32, (2, 3, 5, 5), (4, 3), (4, 2)),
        (np.float32, (3, 2, 41, 70), (3, (5, 23), 2, (1, 2)), (5, 2)),
        (np.uint8, (3, 2, 30, 47), (5, (9, 12), (3, 4)), None),
        (np.float32, (2, 3, 9, 9), (4, 3), (2, None)),
    ],
)
def test_conv_block_on_chosen_shapes(dtype, shape, convolution, pool):
    rng = np.random.default_rng(0)
    link = filled(L.Convolution2D(shape[1], *convolution), rng)
    check_against_stock(partial(ops.conv_block, slope=0.2, pool=pool), [images(rng, dtype, *shape)], [link], rng)


def screens(rng, batch, *shape):
    """One picture with some pixels changed: in no image, in few places or everywhere."""
    x = np.repeat(images(rng, np.uint8, 1, *shape), batch, axis=0)
    for image in x:
        places = rng.integers(image.size, size=pick(rng, 0, 1, 1, 10, 10, 10, image.size))
        image.flat[places] ^= (1 << rng.integers(8, size=len(places))).astype(np.uint8)
    x[int(rng.integers(batch)), -1, -1, -1] ^= 1
    return x


@pytest.mark.parametrize("seed", range(60))
def test_conv_block_on_images_that_are_mostly_alike(seed):
    rng = np.random.default_rng(seed)
    kernel = tuple(rng.integers(1, 10, size=2).tolist())
    stride = tuple(int(rng.integers((side + 1) // 2, side + 2)) for side in kernel)
    channels, height, width = pick(rng, 1, 3, 4), int(rng.integers(9, 30)), pick(rng, 31, 32, 33, 47, 64, 84)
    link = L.Convolution2D(channels, pick(rng, 3, 16, 19, 32, 48), kernel, stride, nobias=pick(rng, False, True))
    x = screens(rng, pick(rng, 8, 13, 32, 70), channels, height, width)
    block = partial(ops.conv_block, slope=pick(rng, *SLOPES), scale=pick(rng, 1.0, 0.25))
    check_against_stock(block, [x], [filled(link, rng)], rng)


@pytest.mark.parametrize("seed", range(16))
def test_conv_block_on_alike_images_with_any_padding_and_overlap(seed):
    rng = np.random.default_rng(seed)
    kernel, stride, pad = (tuple(rng.integers(low, high, size=2).tolist()) for low, high in ((1, 11), (1, 4), (0, 3)))
    x = screens(rng, pick(rng, 16, 19), pick(rng, 1, 3, 16), *rng.integers(32, 44, 2))
    x = pick(rng, x, x / np.float32(256))
    link = L.Convolution2D(x.shape[1], pick(rng, 10, 16, 19), kernel, stride, pad, nobias=pick(rng, False, True))
    check_against_stock(partial(ops.conv_block, slope=pick(rng, None, 0.2)), [x], [filled(link, rng)], rng, 1e-4)


@pytest.mark.parametrize("seed", range(40))
def test_conv_block_whose_relu_leaves_few_outputs(seed):
    rng = np.random.default_rng(seed)
    kernel, stride = (tuple(rng.integers(1, 5, size=2).tolist()) for _ in range(2))
    x = eighths(rng, pick(rng, 2, 9, 20), *rng.integers(8, 22, 2), pick(rng, 4, 16, 32, 48)).transpose(0, 3, 1, 2)
    link = filled(L.Convolution2D(x.shape[1], pick(rng, 5, 32, 64, 65), kernel, stride), rng)
    link.b.array -= np.quantile(link(x).array, pick(rng, 0.75, 0.9, 0.99), method="lower")
    check_against_stock(partial(ops.conv_block, slope=0.0), [x], [link], rng)


@pytest.mark.parametrize("convolution", [(16, 4, 4), (32, 5, 5), (32, 8, 4), (16, 5, 2), (32, 3, 1, 1)])
def test_the_output_for_a_screen_does_not_depend_on_the_rest_of_its_batch(convolution):
    rng = np.random.default_rng(0)
    link, x = filled(L.Convolution2D(4, *convolution), rng, normal), screens(rng, 16, 4, 84, 84)
    x[1] = x[2] = x[-1]
    block = partial(ops.conv_block, link=link, slope=0.0, scale=1 / 255)
    assert np.array_equal(block(x).array, np.concatenate([block(image[None]).array for image in x]))


@pytest.mark.parametrize("seed", range(50))
def test_dense(seed):
    rng = np.random.default_rng(seed)
    features = pick(rng, (1,), (4,), (37,), (256,), (1100,), (3, 5), (19, 3, 7), (32, 4, 4))
    link = L.Linear(np.prod(features), pick(rng, 1, 2, 9, 13, 64, 65, 200), nobias=pick(rng, False, True))
    x = eighths(rng, pick(rng, 1, 2, 4, 7, 13, 32, 50, 100), *features)
    check_against_stock(partial(ops.dense, slope=pick(rng, *SLOPES)), [x], [filled(link, rng)], rng)


def mostly_negative(rng, *shape):
    return np.where(rng.random(shape) < pick(rng, 0, 0.03, 0.1, 0.2), abs(eighths(rng, *shape)), np.float32(-1))


@pytest.mark.parametrize("seed", range(40))
def test_dense_on_inputs_that_are_mostly_zero(seed):
    """After a ReLU the gradient of a zero may be skipped; after anything else it may not."""
    rng = np.random.default_rng(seed)
    features = pick(rng, (256,), (257,), (700,), (32, 7, 7), (19, 5, 3))
    link = L.Linear(np.prod(features), pick(rng, 128, 129, 200, 256, 300), nobias=pick(rng, False, True))
    x = mostly_negative(rng, pick(rng, 16, 31, 64, 65, 130), *features)
    slope, before = pick(rng, *SLOPES), pick(rng, "nothing", "relu", "relu", "relu and reshape")

    def block(x, link):
        with ops.routed():
            h = x if before == "nothing" else F.relu(x)
            return ops.dense(h.reshape(len(h), -1) if "reshape" in before else h, link, slope=slope)

    check_against_stock(block, [np.maximum(x, 0) if before == "nothing" else x], [filled(link, rng)], rng)


@pytest.mark.parametrize("seed", range(24))
def test_small_dense_layers_beside_a_relu(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = pick(rng, (3, 128), (16, 256), (70, 128), (128, 128), (128, 40), (256, 33))
    link = L.Linear(inputs, outputs, nobias=pick(rng, False, True))
    x = np.maximum(eighths(rng, pick(rng, 1, 32, 45, 100), inputs), 0)
    check_against_stock(partial(ops.dense, slope=pick(rng, 0.0, 0.0, None)), [x], [filled(link, rng)], rng)


@pytest.mark.parametrize("slope", [0.0, None])
def test_skipping_zeros_in_a_small_layer_changes_no_bit(slope):
    """One more input and output, of zeros, leave the sums as they are and rule out the paths that skip."""
    rng = np.random.default_rng(0)
    x, w, gy = np.maximum(normal(rng, 70, 128), 0), normal(rng, 128, 128), normal(rng, 70, 128)
    layer, padded = (
        kernels.Dense(x, w, None, slope),
        kernels.Dense(np.pad(x, [(0, 0), (0, 1)]), np.pad(w, (0, 1)), None, slope),
    )
    gx, gw, _ = padded.backward(np.pad(gy, [(0, 0), (0, 1)]), True)
    np.testing.assert_equal([layer.y, *layer.backward(gy, True)[:2]], [padded.y[:, :-1], gx[:, :-1], gw[:-1, :-1]])


def test_only_a_gated_gradient_skips_the_zeros():
    rng = np.random.default_rng(0)
    x = np.float32(rng.random((32, 512)) < 0.05)
    layer, gy = kernels.Dense(x, normal(rng, 128, 512), None, None), normal(rng, 32, 128)
    whole, gated = (layer.backward(gy, True, is_gated)[0] for is_gated in (False, True))
    assert whole.all()
    assert_close(gated, whole * x)


def test_skipping_zeros_changes_no_bit_of_an_output():
    rng = np.random.default_rng(0)
    link, sparse = filled(L.Linear(600, 256), rng, normal), normal(rng, 32, 600) * (rng.random((32, 600)) < 0.1)
    mixed = np.concatenate([sparse[:1], normal(rng, 31, 600)])
    assert np.array_equal(ops.dense(sparse, link).array[0], ops.dense(mixed, link).array[0])


@pytest.mark.parametrize("seed", range(12))
def test_noisy_dense(seed):
    rng = np.random.default_rng(seed)
    inputs, outputs = pick(rng, 3, 48, 301), pick(rng, 1, 51, 130)
    links = [filled(L.Linear(inputs, outputs), rng) for _ in range(2)]
    noise = {"noise_in": eighths(rng, inputs), "noise_out": eighths(rng, outputs)}
    x = eighths(rng, pick(rng, 1, 5, 32), inputs)
    check_against_stock(partial(ops.noisy_dense, slope=pick(rng, *SLOPES), **noise), [x], links, rng)


def test_noisy_dense_follows_its_formula():
    mu, sigma = L.Linear(2, 1, initialW=1, initial_bias=10), L.Linear(2, 1, initialW=2, initial_bias=5)
    x, noise_in, noise_out = np.float32([[1, 2]]), np.float32([1, -3]), np.float32([0.5])
    assert ops.noisy_dense(x, mu, sigma, noise_in, noise_out).item() == 1 * 2 + 2 * -2 + 12.5


@pytest.mark.parametrize("train", [True, False])
@pytest.mark.parametrize("seed", range(15))
def test_batch_norm(seed, train):
    rng = np.random.default_rng(seed)
    channels = pick(rng, 1, 5, 16, 35)
    link = filled(L.BatchNormalization(channels, decay=0.8), rng, normal)
    link.avg_mean[:], link.avg_var[:] = normal(rng, channels), 0.5 + rng.random(channels)
    x = 3 + 2 * normal(rng, pick(rng, 4, 9), channels, *pick(rng, (), (1, 1), (3, 5), (20, 19)))
    with chainer.using_config("train", train):
        check_against_stock(partial(ops.batch_norm, slope=pick(rng, *SLOPES)), [x], [link], rng, 2e-4)


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean():
    x = 1000 + normal(np.random.default_rng(0), 20_000, 3)
    link = L.BatchNormalization(3, decay=0)
    ops.batch_norm(x, link)
    np.testing.assert_allclose(link.avg_var, x.astype(np.float64).var(axis=0, ddof=1), rtol=1e-3)


@pytest.mark.parametrize("seed", range(24))
def test_layer_norm(seed):
    rng = np.random.default_rng(seed)
    size = pick(rng, 3, 16, 37, 512)
    link = filled(L.LayerNormalization(size), rng, normal)
    x = 3 + 2 * normal(rng, pick(rng, 1, 5, 32), size, *pick(rng, (), (), (1, 1), (3, 5)))
    check_against_stock(partial(ops.layer_norm, slope=pick(rng, *SLOPES)), [x], [link], rng, 1e-4)


@pytest.mark.parametrize("atoms", [(), (1,), (51,)])
@pytest.mark.parametrize("actions", [1, 9])
def test_dueling(actions, atoms):
    rng = np.random.default_rng(0)
    check_against_stock(ops.dueling, [normal(rng, 5, 1, *atoms), normal(rng, 5, actions, *atoms)], [], rng)


@pytest.mark.parametrize("shapes", [((4, 1, 5), (4, 3, 5)), ((4, 1, 5), (1, 3, 5)), ((2, 3), (2, 3))])
def test_product(shapes):
    rng = np.random.default_rng(0)
    check_against_stock(ops.product, [normal(rng, *shape) for shape in shapes], [], rng)


def test_join():
    rng = np.random.default_rng(0)
    check_against_stock(ops.join, [normal(rng, 4, 3), normal(rng, 4, 2)], [], rng)


def test_swap_last_axes():
    rng = np.random.default_rng(0)
    check_against_stock(ops.swap_last_axes, [normal(rng, 2, 3, 4)], [], rng)


def test_reshape():
    rng = np.random.default_rng(0)
    check_against_stock(
        lambda x, link: ops.conv_block(x, link).reshape(2, -1, 3),
        [eighths(rng, 2, 3, 4, 5)],
        [filled(L.Convolution2D(3, 6, 2), rng)],
        rng,
    )


@pytest.mark.parametrize("seed", range(30))
def test_fovea(seed):
    rng = np.random.default_rng(seed)
    shape = pick(rng, 1, 3, 8, 16, 19, 32), pick(rng, 1, 2, 5, 21), pick(rng, 1, 3, 17, 21, 40)
    link = Fovea(shape, pick(rng, (0,), (0, 1, 3, 6), tuple(range(16))))
    link.W.array[...] = normal(rng, *link.W.shape) * pick(rng, 0, 0.02, 0.2, 0.5) / np.sqrt(shape[0])
    check_against_stock(lambda x, link: link(x), [normal(rng, pick(rng, 1, 4, 9), *shape)], [link], rng, 2e-4)


def test_a_foveas_view_is_the_same_wherever_the_thing_that_it_finds_stands():
    link, x = Fovea((2, 9, 12), (0, 1, 3)), np.zeros((2, 2, 9, 12), np.float32)
    link.W.array[0, 0, 1, 1] = 100
    for image, (row, column) in zip(x, [(2, 3), (7, 8)], strict=True):
        image[0, row, column], image[1, row - 1, column + 3] = 1, 2
    expected = np.zeros((7, 7, 2))
    # The second thing is in the band just above the gaze, and in one of two columns to its right.
    expected[3, 3, 0], expected[2, 5, 1] = 0.7**2, 2 * 0.7**2 / np.sqrt(2)
    np.testing.assert_allclose(link(x).array, [expected.ravel()] * 2, rtol=1e-5, atol=1e-7)
