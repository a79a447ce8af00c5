"""Our updates in PyTorch, on the networks that `to_torch` gives, written to be as quick as it allows."""

from typing import Any

import chainer
import numpy as np
import torch
from torch import nn
from torch.nn import functional

from chainerdqn.agent.objectives import CategoricalQLearning
from chainerdqn.evaluation.pytorch.conversion import to_torch
from chainerdqn.networks import ConvNet, QNetwork
from chainerdqn.replay import Batch


def _on(device: str, array: Any) -> torch.Tensor:
    tensor = torch.as_tensor(array)
    return tensor if device == "cpu" or tensor.is_cuda else tensor.pin_memory().to(device, non_blocking=True)


def _of_actions(outputs: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    """Indexing would do, but its backward pass sorts on a GPU."""
    index = actions.view(-1, *[1] * (outputs.ndim - 1)).expand(-1, 1, *outputs.shape[2:])
    return outputs.gather(1, index).squeeze(1)


class Agent:
    def __init__(
        self, model: ConvNet | QNetwork, optimizer: Any, objective: Any, channels_last: bool, device: str = "cpu"
    ) -> None:
        self._memory_format = torch.channels_last if channels_last else torch.preserve_format
        # Noisy layers draw in every pass, as ours do in training. BatchNorm learns in only one.
        self.online, self.target = (
            to_torch(model).to(device, memory_format=self._memory_format).train() for _ in range(2)
        )
        for module in self.target.modules():
            module.training = not isinstance(module, nn.BatchNorm2d)
        for module in self.online.preprocess.modules():
            module.inplace = True  # the pixels that it scales are a copy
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
        self._has_quantiles, atoms = bool(model.quantiles), model.quantiles or getattr(model.layout, "atoms", 1)
        self._fractions = (torch.arange(atoms, device=device)[:, None] + 0.5) / atoms
        if model.support:
            self._support = torch.linspace(*model.support, atoms, device=device)

    def values(self, observations: np.ndarray) -> np.ndarray:
        return self.values_on_device(observations).cpu().numpy()

    def values_on_device(self, observations: Any) -> torch.Tensor:
        self._train_statistics(False)
        with torch.inference_mode():
            return self._values(self.online.outputs(self._prepared(observations)))

    def update(self, batch: Batch) -> torch.Tensor:
        """Returns the loss, without waiting for a GPU."""
        columns = batch.actions, batch.returns, batch.discounts, batch.weights
        actions, returns, discounts, weights = (_on(self._device, column) for column in columns)
        self._train_statistics(False)
        observations = self._prepared(batch.observations)
        temperature = getattr(self._objective, "munchausen", None)
        with torch.no_grad():
            following = self._prepared(batch.next_observations)
            outputs = self.target.outputs(following)
            if temperature:
                chosen = self._soft_values(outputs, temperature)
            else:
                best = self._values(self.online.outputs(following) if self._objective.double else outputs).argmax(1)
                chosen = _of_actions(outputs, best)
        self._train_statistics(True)
        all_actions = self.online.outputs(observations)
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

    def _prepared(self, observations: Any) -> torch.Tensor:
        x = _on(self._device, observations)
        return self.online.preprocess(x.to(torch.float32, memory_format=self._memory_format, copy=x.ndim > 2))

    def _train_statistics(self, training: bool) -> None:
        for norm in self._norms:
            norm.training = training

    def _values(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs if outputs.ndim == 2 else self.online.expectation(outputs)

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
