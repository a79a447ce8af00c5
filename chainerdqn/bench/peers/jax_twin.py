"""Updates in JAX, with the same weights: each is one compiled call, whose old state is donated to the new."""

from typing import Any

import chainer
import jax
import jax.numpy as jnp
import numpy as np
import optax

from chainerdqn.agent.objectives import QLearning
from chainerdqn.networks import Layout, QNetwork
from chainerdqn.networks.torsos import Fovea, bands
from chainerdqn.replay import Batch

Weights = dict[str, jax.Array]
# On a CPU, handing a small call to another thread costs more than it hides.
jax.config.update("jax_cpu_enable_async_dispatch", False)


def _weights(model: QNetwork) -> Weights:
    """Kernels are HWIO and matrices [inputs, outputs], as XLA prefers."""
    axes = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}
    return {name: jnp.array(each.array.transpose(axes[each.ndim])) for name, each in model.namedparams()}


def _view(maps: jax.Array, scorer: jax.Array, reaches: tuple[int, ...]) -> jax.Array:
    scores = jax.lax.conv_general_dilated(maps, scorer, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    gaze = jax.nn.softmax(Fovea.SHARPNESS * scores[..., 0], (1, 2))
    rows = jnp.einsum("bg,gny->bny", gaze.sum(2), bands(maps.shape[1], reaches))
    columns = jnp.einsum("bg,gmx->bmx", gaze.sum(1), bands(maps.shape[2], reaches))
    return jnp.einsum("bmx,bnxc->bnmc", columns, jnp.einsum("bny,byxc->bnxc", rows, maps)).reshape(len(maps), -1)


def _outputs(layout: Layout, weights: Weights, x: jax.Array) -> jax.Array:
    """Q-values, or quantiles [batch, actions, quantiles]."""

    def dense(name: str, h: jax.Array) -> jax.Array:
        return h @ weights[f"{name}/W"] + weights[f"{name}/b"]

    if layout.convolutions:
        x, views = x.transpose(0, 2, 3, 1) * jnp.float32(layout.scale), []
        for index, (_, _, stride, pad) in enumerate(layout.convolutions):
            shape = (stride, stride), [(pad, pad)] * 2
            x = jax.lax.conv_general_dilated(
                x, weights[f"/conv/{index}/W"], *shape, dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.nn.relu(x + weights[f"/conv/{index}/b"])
            if layout.fovea and not index:
                views.append(_view(x, weights["/fovea/W"], layout.fovea))
        x = jnp.concatenate([x.transpose(0, 3, 1, 2).reshape(len(x), -1), *views], 1)
    for index in range(len(layout.hidden)):
        x = dense(f"/hidden/{index}", x)
        if layout.layer_norm:
            gamma, beta = (weights[f"/layer_norm/{index}/{name}"] for name in ("gamma", "beta"))
            x = jax.nn.standardize(x, epsilon=1e-6) * gamma + beta
        x = jax.nn.relu(x)
    rows = (len(x), -1, layout.quantiles) if layout.quantiles else (len(x), -1)
    advantage = dense("/advantage/0", x).reshape(rows)
    if not layout.dueling:
        return advantage
    return advantage + dense("/value/0", x).reshape(rows) - advantage.mean(1, keepdims=True)


def _mean(outputs: jax.Array) -> jax.Array:
    return outputs if outputs.ndim == 2 else outputs.mean(2)


def _transformation(optimizer: Any) -> optax.GradientTransformation:
    if isinstance(optimizer, chainer.optimizers.Adam):
        method = optax.adam(optimizer.alpha, eps=optimizer.eps)
    else:
        method = optax.rmsprop(optimizer.lr, optimizer.alpha, optimizer.eps, centered=True)
    return optax.chain(optax.clip_by_global_norm(optimizer.clip_norm), method) if optimizer.clip_norm else method


class Agent:
    """For networks with no BatchNorm, noise, atoms or hidden layers in their branches."""

    def __init__(self, model: QNetwork, optimizer: Any, objective: QLearning) -> None:
        self._layout, self._objective, self._transformation = model.layout, objective, _transformation(optimizer)
        self.online, self._target = _weights(model), _weights(model)
        self._state = self._transformation.init(self.online)
        self._compiled_step = jax.jit(self._step, donate_argnums=(0, 1))
        self._compiled_values = jax.jit(self._values)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return np.asarray(self._compiled_values(self.online, observations))

    def update(self, batch: Batch) -> jax.Array:
        """Returns the loss, once the update is done."""
        self.online, self._state, loss = self._compiled_step(self.online, self._state, self._target, *batch[1:7])
        return loss.block_until_ready()

    def _values(self, weights: Weights, observations: jax.Array) -> jax.Array:
        return _mean(_outputs(self._layout, weights, observations))

    def _step(self, online: Weights, state: Any, target: Weights, *batch: jax.Array) -> tuple[Weights, Any, jax.Array]:
        loss, gradients = jax.value_and_grad(self._loss)(online, target, *batch)
        steps, state = self._transformation.update(gradients, state)
        return optax.apply_updates(online, steps), state, loss

    def _loss(self, online: Weights, target: Weights, *batch: jax.Array) -> jax.Array:
        observations, actions, returns, discounts, next_observations, weights = batch
        objective, rows = self._objective, jnp.arange(len(actions))
        outputs, later = _outputs(self._layout, online, observations), _outputs(self._layout, target, next_observations)
        values, following = _mean(outputs), _mean(later)
        if temperature := objective.munchausen:
            chosen = temperature * jax.nn.logsumexp(following / temperature, axis=1)
            if self._layout.quantiles:
                policy = jax.nn.softmax(following / temperature)[:, :, None]
                chosen = chosen[:, None] + (policy * (later - following[:, :, None])).sum(1)
            log_policy = temperature * jax.nn.log_softmax(values / temperature)[rows, actions]
            returns = returns + 0.9 * jnp.maximum(log_policy, -1)
        else:
            chooser = self._values(online, next_observations) if objective.double else following
            chosen = later[rows, chooser.argmax(1)]
        taken, targets = outputs[rows, actions], jax.lax.stop_gradient(returns + discounts * chosen.T).T
        if count := self._layout.quantiles:
            errors = taken[:, :, None] - targets[:, None]
            weights = 2 * weights[:, None, None] * abs((jnp.arange(count)[:, None] + 0.5) / count - (errors > 0))
        else:
            errors = taken - targets
        losses = errors**2 if objective.huber is None else optax.huber_loss(errors, delta=objective.huber)
        return (weights * losses).mean()
