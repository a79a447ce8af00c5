"""Every block on stock Chainer functions: the path for CuPy and unusual links, and the kernels' oracle."""

import chainer
import chainer.functions as F
import chainer.links as L
from chainer import Variable

from chainerdqn.ops.dispatch import Array, Tensor, Window


def activate(x: Variable, slope: float | None) -> Variable:
    if slope is None:
        return x
    return F.leaky_relu(x, slope) if slope else F.relu(x)


def as_float(x: Tensor, link: chainer.Link) -> Tensor:
    """Converts integers to the link's precision, on the device that holds them."""
    if x.dtype.kind == "f":
        return x
    return chainer.as_array(x).astype(chainer.get_dtype() if link.W.array is None else link.W.dtype)


def conv_block(
    x: Tensor,
    link: L.Convolution2D,
    *,
    slope: float | None = None,
    pool: tuple[Window, Window | None] | None = None,
    scale: float = 1.0,
) -> Variable:
    x = as_float(x, link)
    y = activate(link(x if scale == 1 else x * float(scale)), slope)
    return y if pool is None else F.max_pooling_2d(y, *pool)


def fovea(x: Tensor, W: Tensor, down: Array, across: Array, scale: float) -> Variable:
    (_, channels, height, width), bands = x.shape, down.shape[1]
    gaze = F.softmax(F.convolution_2d(x, W, pad=1).reshape(-1, height * width) * scale).reshape(-1, height, width)
    rows = F.linear(F.sum(gaze, axis=2), down.reshape(height, -1).T).reshape(-1, bands, height)
    columns = F.linear(F.sum(gaze, axis=1), across.reshape(width, -1).T).reshape(-1, bands, width)
    strips = F.matmul(rows, F.transpose(x, (0, 2, 1, 3)).reshape(-1, height, channels * width))
    cells = F.matmul(strips.reshape(-1, bands * channels, width), F.transpose(columns, (0, 2, 1)))
    return F.transpose(cells.reshape(-1, bands, channels, bands), (0, 1, 3, 2)).reshape(-1, bands * bands * channels)


def dense(x: Tensor, link: L.Linear, *, slope: float | None = None) -> Variable:
    return activate(link(as_float(x, link)), slope)


def mix(x: Tensor, matrix: Array) -> Variable:
    return F.linear(x, matrix)


def batch_norm(x: Tensor, link: L.BatchNormalization, *, slope: float | None = None) -> Variable:
    return activate(link(x), slope)


def layer_norm(x: Tensor, link: L.LayerNormalization, *, slope: float | None = None) -> Variable:
    if x.ndim != 4:
        return activate(link(x), slope)
    _, channels, height, width = x.shape
    pixels = link(F.transpose(x, (0, 2, 3, 1)).reshape(-1, channels))
    return activate(F.transpose(pixels.reshape(-1, height, width, channels), (0, 3, 1, 2)), slope)


def noisy_dense(
    x: Tensor, mu: L.Linear, sigma: L.Linear, noise_in: Tensor, noise_out: Tensor, *, slope: float | None = None
) -> Variable:
    flat = F.reshape(x, (len(x), noise_in.size))
    # Scaling the input and the output by the noise equals adding its outer product to the weights.
    return activate(mu(flat) + sigma(flat * noise_in) * noise_out, slope)


def dueling(value: Tensor, advantage: Tensor) -> Variable:
    return advantage + (value - F.mean(advantage, axis=1, keepdims=True))


def gru(projected: Tensor, state: Tensor, W: Tensor, b: Tensor, starts: Array | None = None) -> Variable:
    rows = len(projected), len(state)
    if projected.shape != (*rows, 3 * state.shape[-1]) or (starts is not None and starts.shape != rows):
        raise ValueError("a GRU takes projections of [T, B, 3H], a state of [B, H] and starts of [T, B]")
    xp, states = chainer.backend.get_array_module(state), []
    for step, x in enumerate(F.separate(projected)):
        if starts is not None:
            goes_on = xp.broadcast_to(starts[step, :, None] == 0, state.shape)
            state = F.where(goes_on, state, xp.zeros(state.shape, state.dtype))
        (x_r, x_z, x_n), (h_r, h_z, h_n) = F.split_axis(x, 3, 1), F.split_axis(F.linear(state, W, b), 3, 1)
        candidate = F.tanh(x_n + F.sigmoid(x_r + h_r) * h_n)
        state = candidate + F.sigmoid(x_z + h_z) * (state - candidate)
        states.append(state)
    return F.stack(states)


def product(first: Tensor, second: Tensor) -> Variable:
    return chainer.as_variable(first) * second


def swap_last_axes(x: Tensor) -> Variable:
    return F.transpose(x, (0, 2, 1))


def join(first: Tensor, second: Tensor) -> Variable:
    return F.concat([first, second])
