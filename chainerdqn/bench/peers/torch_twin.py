"""The networks and updates in PyTorch, with the same weights, written to be as quick as it allows."""

from typing import Any

import chainer
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from chainerdqn.agent.objectives import CategoricalQLearning
from chainerdqn.networks import ConvNet, QNetwork
from chainerdqn.replay import Batch


def _with_weights(module: nn.Module, link: chainer.Link) -> nn.Module:
    names = {"W": "weight", "gamma": "weight", "b": "bias", "beta": "bias"}
    for parameter in link.params():
        getattr(module, names[parameter.name]).data = torch.tensor(parameter.array)
    return module


def _on(device: str, array: Any) -> torch.Tensor:
    tensor = torch.as_tensor(array)
    return tensor if device == "cpu" or tensor.is_cuda else tensor.pin_memory().to(device, non_blocking=True)


def _of_actions(outputs: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    """Indexing would do, but its backward pass sorts on a GPU."""
    index = actions.view(-1, *[1] * (outputs.ndim - 1)).expand(-1, 1, *outputs.shape[2:])
    return outputs.gather(1, index).squeeze(1)


def _conv(link: Any) -> nn.Module:
    filters, channels, *kernel = link.W.shape
    return _with_weights(nn.Conv2d(channels, filters, kernel, link.stride, link.pad, bias=link.b is not None), link)


def _linear(link: Any) -> nn.Module:
    return _with_weights(nn.Linear(*reversed(link.W.shape)), link)


def _activation(slope: float) -> nn.Module:
    return nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)


class NoisyLinear(nn.Module):
    def __init__(self, link: Any) -> None:
        super().__init__()
        self.mu, self.sigma = _linear(link.mu), _linear(link.sigma)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        draws = torch.randn(sum(self.mu.weight.shape), device=x.device)
        noise_out, noise_in = draws.abs().sqrt_().copysign_(draws).split(self.mu.weight.shape)
        weight = torch.addcmul(self.mu.weight, self.sigma.weight, torch.outer(noise_out, noise_in))
        return functional.linear(x, weight, torch.addcmul(self.mu.bias, self.sigma.bias, noise_out))


def _convnet(model: ConvNet) -> list[nn.Module]:
    # Pooling before the activation gives the same result with less work.
    return [
        *(_conv(model.c1), nn.MaxPool2d(6, 3, ceil_mode=True), nn.LeakyReLU(0.2)),
        *(_conv(model.c2), nn.MaxPool2d(7, 3, ceil_mode=True), nn.LeakyReLU(0.2)),
        *(nn.Flatten(), _linear(model.l3), _activation(0.2), _linear(model.l4), _activation(0.2)),
    ]


def _body(model: QNetwork) -> list[nn.Module]:
    layers = []
    for index, link in enumerate(model.conv_torso.conv):
        layers.append(_conv(link))
        if model.layout.batch_norm:
            norm = model.conv_torso.batch_norm[index]
            layers.append(_with_weights(nn.BatchNorm2d(len(link.W), norm.eps, 1 - norm.decay), norm))
        layers.append(_activation(0))
    layers.append(nn.Flatten())
    for index, link in enumerate(model.dense_torso.hidden):
        layers.append(_linear(link))
        if model.layout.layer_norm:
            norm = model.dense_torso.layer_norm[index]
            layers.append(_with_weights(nn.LayerNorm(len(link.W), norm.eps), norm))
        layers.append(_activation(model.layout.slope))
    return layers


def _stream(model: QNetwork, links: chainer.ChainList) -> nn.Module:
    linear = _linear if model.layout.noise is None else NoisyLinear
    layers = [layer for link in links for layer in (linear(link), _activation(model.layout.slope))]
    return nn.Sequential(*layers[:-1])


class Network(nn.Module):
    """Returns Q-values, or logits or quantiles [batch, actions, atoms]."""

    def __init__(self, model: ConvNet | QNetwork, channels_last: bool = False) -> None:
        super().__init__()
        self.scale, self.atoms, self.advantage, self.value = 1.0, 1, nn.Sequential(), None
        if isinstance(model, ConvNet):
            self.body = nn.Sequential(*_convnet(model))
        else:
            self.scale, self.atoms = model.layout.scale, model.quantiles or model.layout.atoms
            self.body, self.advantage = nn.Sequential(*_body(model)), _stream(model, model.head.advantage)
            self.value = _stream(model, model.head.value) if model.layout.dueling else None
        self.memory_format = torch.channels_last if channels_last else torch.preserve_format
        if channels_last:
            self.to(memory_format=self.memory_format)

    def prepare(self, observations: np.ndarray, device: str = "cpu") -> torch.Tensor:
        x = _on(device, observations).to(torch.float32, memory_format=self.memory_format, copy=self.scale != 1)
        return x if self.scale == 1 else x.mul_(self.scale)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.body(x)
        advantage = self._with_atoms(self.advantage(features))
        if self.value is None:
            return advantage
        return advantage + (self._with_atoms(self.value(features)) - advantage.mean(1, keepdim=True))

    def _with_atoms(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs if self.atoms == 1 else outputs.view(len(outputs), -1, self.atoms)


class Agent:
    def __init__(
        self, model: ConvNet | QNetwork, optimizer: Any, objective: Any, channels_last: bool, device: str = "cpu"
    ) -> None:
        self.online, self.target = (Network(model, channels_last).to(device) for _ in range(2))
        self.target.eval()
        self._device = device
        self._objective = objective
        self._parameters = list(self.online.parameters())
        self._norms = [module for module in self.online.modules() if isinstance(module, nn.BatchNorm2d)]
        self._clip_value, self._clip_norm = (getattr(optimizer, n, None) for n in ("clip_value", "clip_norm"))
        if isinstance(optimizer, chainer.optimizers.Adam):
            self._optimizer = torch.optim.Adam(self._parameters, optimizer.alpha, eps=optimizer.eps, fused=True)
        else:
            self._optimizer = torch.optim.RMSprop(
                self._parameters, optimizer.lr, optimizer.alpha, optimizer.eps**0.5, centered=True
            )
        self._has_quantiles, atoms = bool(model.quantiles), self.online.atoms
        self._fractions = (torch.arange(atoms, device=device)[:, None] + 0.5) / atoms
        if model.support:
            self._support = torch.linspace(*model.support, atoms, device=device)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.values_on_device(observations).cpu().numpy()

    def values_on_device(self, observations: Any) -> torch.Tensor:
        self._train_statistics(False)
        with torch.inference_mode():
            return self._values(self.online(self.online.prepare(observations, self._device)))

    def update(self, batch: Batch) -> torch.Tensor:
        """Returns the loss, without waiting for a GPU."""
        columns = batch.actions, batch.returns, batch.discounts, batch.weights
        actions, returns, discounts, weights = (_on(self._device, column) for column in columns)
        self._train_statistics(False)
        observations = self.online.prepare(batch.observations, self._device)
        temperature = getattr(self._objective, "munchausen", None)
        with torch.no_grad():
            following = self.online.prepare(batch.next_observations, self._device)
            outputs = self.target(following)
            if temperature:
                chosen = self._soft_values(outputs, temperature)
            else:
                best = self._values(self.online(following) if self._objective.double else outputs).argmax(1)
                chosen = _of_actions(outputs, best)
        self._train_statistics(True)
        all_actions = self.online(observations)
        taken = _of_actions(all_actions, actions)
        if temperature:
            logits = self._values(all_actions.detach()) / temperature
            log_policy = temperature * _of_actions(logits.log_softmax(1), actions)
            returns = returns + 0.9 * log_policy.clamp_(min=-1)
        if isinstance(self._objective, CategoricalQLearning):
            targets = self._project(returns, discounts, chosen.softmax(1))
            losses = functional.cross_entropy(taken, targets, reduction="none")
        elif self._has_quantiles:
            losses = self._quantile_losses(taken, torch.addcmul(returns[:, None], discounts[:, None], chosen))
        else:
            losses = self._td_losses(taken, torch.addcmul(returns, discounts, chosen))
            if self._objective.mean_over_actions:
                weights = weights / all_actions.shape[1]
        loss = (losses * weights).mean()
        self._optimizer.zero_grad()
        loss.backward()
        if self._clip_value:
            nn.utils.clip_grad_value_(self._parameters, self._clip_value, foreach=True)
        if self._clip_norm:
            nn.utils.clip_grad_norm_(self._parameters, self._clip_norm, foreach=True)
        self._optimizer.step()
        return loss.detach()

    def _train_statistics(self, training: bool) -> None:
        for norm in self._norms:
            norm.training = training

    def _values(self, outputs: torch.Tensor) -> torch.Tensor:
        if outputs.ndim == 2:
            return outputs
        return outputs.mean(2) if self._has_quantiles else outputs.softmax(2) @ self._support

    def _soft_values(self, outputs: torch.Tensor, temperature: float) -> torch.Tensor:
        if outputs.ndim == 2:
            return temperature * (outputs / temperature).logsumexp(1)
        log_policy = (outputs.mean(2, keepdim=True) / temperature).log_softmax(1)
        return (log_policy.exp() * (outputs - temperature * log_policy)).sum(1)

    def _quantile_losses(self, quantiles: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        own, wanted = torch.broadcast_tensors(quantiles[:, :, None], targets[:, None])
        shares = torch.where(own > wanted, 1 - self._fractions, self._fractions)
        return 2 * (shares * self._td_losses(own, wanted)).mean((1, 2))

    def _td_losses(self, values: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        if self._objective.huber is None:
            return functional.mse_loss(values, targets, reduction="none")
        return functional.huber_loss(values, targets, reduction="none", delta=self._objective.huber)

    def _project(self, returns: torch.Tensor, discounts: torch.Tensor, chances: torch.Tensor) -> torch.Tensor:
        support = self._support
        moved = torch.addcmul(returns[:, None], discounts[:, None], support).clamp_(support[0], support[-1])
        place = (moved - support[0]) / (support[1] - support[0])
        below = place.long().clamp_(max=len(support) - 2)
        upper_share = chances * (place - below)
        targets = torch.zeros_like(chances).scatter_add_(1, below, chances - upper_share)
        return targets.scatter_add_(1, below + 1, upper_share)
