"""Each CUDA kernel against its plain twin on the host: stock Chainer, or the loss in NumPy."""

import copy
from functools import partial

import chainer
import chainer.links as L
import numpy as np
import pytest

from chainerdqn import ops
from chainerdqn.agent import losses
from chainerdqn.agent.learner import moved
from chainerdqn.networks.torsos import Fovea
from chainerdqn.ops import stock
from chainerdqn.ops.devices import to_host

from ..ops.oracle import SLOPES, assert_close, eighths, filled, normal, pick, quantile_arguments, transitions

pytestmark = pytest.mark.gpu


def outcome(block, inputs, links, xp):
    """The output and every gradient, from fresh copies of the links."""
    device = chainer.backend.get_device_from_array(xp.zeros(1))
    links = [copy.deepcopy(link).to_device(device) for link in links]
    inputs = [chainer.Variable(xp.asarray(x), requires_grad=x.dtype == np.float32) for x in inputs]
    variables = [x for x in inputs if x.requires_grad] + [each for link in links for each in link.params()]
    for variable in variables:
        variable.cleargrad()
    y = block(*inputs, *links)
    y.grad = xp.asarray(normal(np.random.default_rng(0), *y.shape))
    y.backward()
    return [to_host(array) for array in (y.array, *(variable.grad for variable in variables))]


@pytest.fixture
def check(cupy, in_both_orders):
    def against_stock(name, inputs, links=(), tolerance=1e-5, **options):
        expected = outcome(partial(getattr(stock, name), **options), inputs, links, np)
        results = in_both_orders(lambda: outcome(partial(getattr(ops, name), **options), inputs, links, cupy))
        assert not ops.fallbacks()
        for result, wanted in zip(results, expected, strict=True):
            assert_close(result, wanted, tolerance)

    return against_stock


def images(rng, dtype, *shape):
    return rng.integers(256, size=shape, dtype=np.uint8) if dtype == np.uint8 else eighths(rng, *shape)


@pytest.mark.parametrize("seed", range(40))
def test_convolutions_of_random_shapes(check, seed):
    rng = np.random.default_rng(seed)
    channels, filters = pick(rng, 1, 2, 3, 7, 16), pick(rng, 1, 3, 10, 32, 33, 70)
    kernel, stride, pad = (tuple(rng.integers(*bounds, size=2).tolist()) for bounds in ((1, 6), (1, 5), (0, 3)))
    window = tuple(rng.integers(1, 5, size=2).tolist())
    pool = pick(rng, None, (window, tuple(int(rng.integers(side)) + 1 for side in window)))
    size = [k + s * (w - 1) + int(rng.integers(12)) for k, s, w in zip(kernel, stride, window, strict=True)]
    link = L.Convolution2D(channels, filters, kernel, stride, pick(rng, 0, pad), nobias=pick(rng, False, True))
    x = images(rng, pick(rng, np.uint8, np.float32), pick(rng, 1, 2, 5), channels, *size)
    check("conv_block", [x], [filled(link, rng)], slope=pick(rng, *SLOPES), pool=pool, scale=pick(rng, 1.0, 0.25))


@pytest.mark.parametrize(
    ("dtype", "shape", "convolution", "pool"),
    [
        (np.uint8, (2, 3, 210, 160), (10, 10, (4, 3)), (6, 3)),
        (np.float32, (3, 10, 16, 16), (10, 3, 1, 1), (7, 3)),
        (np.uint8, (3, 4, 84, 84), (32, 8, 4), None),
        (np.float32, (3, 64, 9, 9), (64, 3), None),
        (np.float32, (1, 1, 1, 1), (1, 1), (1, None)),
    ],
)
def test_the_convolutions_of_our_networks(check, dtype, shape, convolution, pool):
    rng = np.random.default_rng(0)
    link = filled(L.Convolution2D(shape[1], *convolution), rng)
    check("conv_block", [images(rng, dtype, *shape)], [link], slope=0.2, pool=pool)


@pytest.mark.parametrize("seed", range(30))
def test_dense_layers(check, seed):
    rng = np.random.default_rng(seed)
    rows, inputs, outputs = pick(rng, 1, 2, 31, 32, 33, 150), pick(rng, 1, 4, 63, 64, 65, 700), pick(rng, 1, 9, 32, 161)
    link = filled(L.Linear(inputs, outputs, nobias=pick(rng, False, False, True)), rng)
    check("dense", [eighths(rng, rows, inputs)], [link], slope=pick(rng, *SLOPES))


@pytest.mark.parametrize("seed", range(10))
def test_layer_norm(check, seed):
    rng = np.random.default_rng(seed)
    rows, columns = pick(rng, 1, 3, 33), pick(rng, 3, 31, 256, 257, 600)
    link = filled(L.LayerNormalization(columns), rng, normal)
    check("layer_norm", [normal(rng, rows, columns) + 3], [link], 1e-4, slope=pick(rng, *SLOPES))


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (3, 5, 7, 4), (2, 16, 21, 21), (2, 30, 2, 33)])
def test_the_fovea(cupy, in_both_orders, shape):
    rng = np.random.default_rng(0)
    x, link = normal(rng, *shape), Fovea(shape[1:], (0, 1, 3))
    link.W.array[...] = normal(rng, *link.W.shape) / (3 * shape[1])
    results = in_both_orders(lambda: outcome(lambda x, link: link(x), [x], [link], cupy))
    assert not ops.fallbacks()
    expected = outcome(lambda x, link: stock.fovea(x, link.W, link.down, link.across, link.SHARPNESS), [x], [link], np)
    for result, wanted in zip(results, expected, strict=True):
        assert_close(result, wanted, 1e-4)


@pytest.mark.parametrize("shape", [(1, 1), (32, 9), (101, 18), (3, 4, 51)])
def test_the_dueling_head(check, shape):
    rng = np.random.default_rng(0)
    check("dueling", [normal(rng, shape[0], 1, *shape[2:]), normal(rng, *shape)])


@pytest.mark.parametrize("seed", range(20))
def test_the_loss(cupy, in_both_orders, seed):
    rng = np.random.default_rng(seed)
    rows, actions = pick(rng, 1, 32, 257, 600), pick(rng, 1, 2, 9, 18)
    values, next_values, chooser = 3 * eighths(rng, 3, rows, actions)
    options = {"chooser": pick(rng, None, chooser)}
    arguments = values, next_values, transitions(rng.integers(actions, size=rows), *normal(rng, 3, rows))
    options |= {"huber": pick(rng, None, 1.0, 0.3), "munchausen": pick(rng, None, None, 0.03, 2.0)}
    options["divisor"] = pick(rng, 1, actions)
    results = in_both_orders(lambda: on_device(cupy, losses.fused_q_learning_loss, *arguments, **options))
    for result, wanted in zip(results, losses.q_learning_loss(*arguments, **options), strict=True):
        assert_close(result, np.asarray(wanted))
    assert not ops.fallbacks()


def on_device(cupy, loss, outputs, next_outputs, batch, **options):
    options = {name: cupy.asarray(each) if isinstance(each, np.ndarray) else each for name, each in options.items()}
    return list(map(to_host, loss(cupy.asarray(outputs), cupy.asarray(next_outputs), moved(batch, cupy), **options)))


@pytest.mark.parametrize("seed", range(12))
def test_the_quantile_loss(cupy, in_both_orders, seed):
    arguments, options = quantile_arguments(np.random.default_rng(seed))
    results = in_both_orders(lambda: on_device(cupy, losses.fused_quantile_loss, *arguments, **options))
    for result, wanted in zip(results, losses.quantile_loss(*arguments, **options), strict=True):
        assert_close(result, np.asarray(wanted), 1e-4)
    assert not ops.fallbacks()


@pytest.mark.parametrize(("action", "value"), [(-1, 0), (2, 0), (2**40, 0), (0, np.nan)])
def test_a_bad_action_or_a_nan_spoils_the_loss(cupy, action, value):
    values, ones = cupy.asarray(np.float32([[0, value]])), cupy.asarray(np.float32([1]))
    columns = cupy.asarray(np.array([action])), ones, ones, ones
    assert np.isnan(float(losses.fused_q_learning_loss(values, values, transitions(*columns), huber=1.0).value))


@pytest.mark.parametrize("kind", [ops.Adam, ops.RMSpropGraves])
@pytest.mark.parametrize("seed", range(6))
def test_optimizers(cupy, in_both_orders, kind, seed):
    rng = np.random.default_rng(seed)
    sizes = [pick(rng, 1, 5, 1023, 1024, 1025, 3000) for _ in range(pick(rng, 1, 3, 17))]
    model = filled(chainer.ChainList(*(L.Linear(size, 1) for size in sizes)), rng, normal)
    gradients = [[normal(rng, *each.shape) for each in model.params()] for _ in range(3)]
    limits = {"clip_value": pick(rng, None, 0.5), "clip_norm": pick(rng, None, 1.0, 1e4)}

    def steps(xp, update):
        link = copy.deepcopy(model).to_device(chainer.backend.get_device_from_array(xp.zeros(1)))
        optimizer = kind(0.01, **limits).setup(link)
        for step in gradients:
            for parameter, gradient in zip(link.params(), step, strict=True):
                parameter.grad = xp.array(gradient)
            update(optimizer)
        return [to_host(array) for each in link.params() for array in (each.array, *each.update_rule.state.values())]

    expected = steps(np, chainer.GradientMethod.update)
    for result, wanted in zip(in_both_orders(lambda: steps(cupy, kind.update)), expected, strict=True):
        assert_close(result, wanted)
    assert not ops.fallbacks()


@pytest.mark.parametrize("change", [lambda x: x.astype(np.float64), lambda x: x[:0], lambda x: x[:, :2]])
def test_what_a_kernel_cannot_take_is_left_to_chainer(cupy, change):
    from chainerdqn.ops.cuda.backend import Dense

    x, w = cupy.ones((2, 3), np.float32), cupy.ones((4, 3), np.float32)
    with pytest.raises(ops.dispatch.Unsupported):
        Dense(change(x), w, None, None)


def test_strided_inputs_are_copied(cupy):
    from chainerdqn.ops.cuda.backend import Dense

    x, w = normal(np.random.default_rng(0), 2, 6, 6)
    assert_close(to_host(Dense(cupy.asarray(x)[:, ::2], cupy.asarray(w).T[:, :3], None, None).y), x[:, ::2] @ w[:3])
