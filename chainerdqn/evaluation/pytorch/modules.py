"""The modules that `to_torch` builds from. They need no Chainer, and TorchScript can compile them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


class QNetwork(nn.Module):
    """Maps observations [batch, ...] of any number type, and goals [batch, goals] if it takes any, to Q-values."""

    def __init__(
        self,
        preprocess: nn.Module,
        convolutions: nn.Module,
        hidden: nn.Module,
        head: nn.Module,
        expectation: nn.Module,
        takes_goals: bool = False,
    ) -> None:
        super().__init__()
        self.preprocess, self.convolutions, self.hidden, self.head = preprocess, convolutions, hidden, head
        self.expectation, self.takes_goals = expectation, takes_goals
        # It follows the module's `to`, and so tells which type the weights have.
        self.register_buffer("like_weights", torch.zeros(()), persistent=False)

    def forward(self, observations: Tensor, goals: Tensor | None = None) -> Tensor:
        return self.expectation(self.outputs(self.preprocess(observations.to(self.like_weights.dtype)), goals))

    def outputs(self, preprocessed: Tensor, goals: Tensor | None = None) -> Tensor:
        """What a loss learns from: values [batch, actions], or logits or quantiles [batch, actions, atoms]."""
        features = self.convolutions(preprocessed).flatten(1)
        if self.takes_goals:
            assert goals is not None, "this network takes goals as its second argument"
            features = torch.cat([features, goals.to(features.dtype)], 1)
        return self.head(self.hidden(features))


class RecurrentNetwork(nn.Module):
    """Maps observations, `previous` and `state`, and then goals if it takes any, to Q-values and the next state."""

    def __init__(self, plain: QNetwork, previous: nn.Module, cell: nn.GRUCell, readout: nn.Module) -> None:
        super().__init__()
        self.preprocess, self.convolutions, self.hidden = plain.preprocess, plain.convolutions, plain.hidden
        self.previous, self.cell, self.readout = previous, cell, readout
        self.head, self.expectation = plain.head, plain.expectation

    def forward(
        self, observations: Tensor, previous: Tensor, state: Tensor, goals: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        dtype = self.cell.weight_hh.dtype
        parts = [self.convolutions(self.preprocess(observations.to(dtype))).flatten(1)]
        if goals is not None:
            parts.append(goals.to(dtype))
        parts.append(self.previous(previous.to(dtype)))
        features = self.hidden(torch.cat(parts, 1))
        state = self.cell(features, state.to(dtype))
        return self.expectation(self.head(self.readout(torch.cat([features, state], 1)))), state


class AgentPerGoal(nn.Module):
    """Network k answers where the one-hot goal is k."""

    def __init__(self, agents: list[nn.Module]) -> None:
        super().__init__()
        self.agents = nn.ModuleList(agents)

    def forward(self, observations: Tensor, goals: Tensor) -> Tensor:
        values = torch.stack([agent(observations) for agent in self.agents], 1)
        return (values * goals[:, : len(self.agents), None].to(values.dtype)).sum(1)


class Scale(nn.Module):
    def __init__(self, factor: float) -> None:
        super().__init__()
        self.factor, self.inplace = factor, False

    def forward(self, x: Tensor) -> Tensor:
        return x.mul_(self.factor) if self.inplace else x * self.factor


class Changes(nn.Module):
    """Of flattened frames of this size, each but the last becomes the change from it to the next."""

    def __init__(self, frame: int) -> None:
        super().__init__()
        self.frame = frame

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[:, self.frame :] - x[:, : -self.frame], x[:, -self.frame :]], 1)


class Standardize(nn.Module):
    """Shifts and scales each feature or channel by fixed amounts."""

    def __init__(self, mean: Tensor, factor: Tensor) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("factor", factor)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) * self.factor


class Compress(nn.Module):
    """Beyond `knee` in size, an excess e becomes log(1 + e)."""

    def __init__(self, knee: float) -> None:
        super().__init__()
        self.knee = float(knee)

    def forward(self, x: Tensor) -> Tensor:
        inside = x.clamp(-self.knee, self.knee)
        return inside + x.sign() * (x - inside).abs().log1p()


class Expand(nn.Module):
    """Beyond `knee` in size, an excess grows by a factor of e for each `bend`, up to `most_exponent`."""

    def __init__(self, knee: float, bend: float, most_exponent: float) -> None:
        super().__init__()
        self.knee, self.bend, self.most_exponent = knee, bend, most_exponent

    def forward(self, x: Tensor) -> Tensor:
        inside = x.clamp(-self.knee, self.knee)
        return inside + x.sign() * self.bend * ((x - inside).abs() / self.bend).clamp(max=self.most_exponent).expm1()


class ChannelNorm(nn.Module):
    """LayerNorm over the channels of each pixel."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.norm = norm

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class Foveated(nn.Module):
    """The flattened output of all the layers, and then a fovea's view of that of the `first`: see `ops.fovea`."""

    def __init__(self, first: nn.Module, rest: nn.Module, scores: nn.Module, down: Tensor, across: Tensor) -> None:
        super().__init__()
        self.first, self.rest, self.scores = first, rest, scores
        self.register_buffer("down", down, persistent=False)
        self.register_buffer("across", across, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        maps = self.first(x)
        gaze = self.scores(maps).flatten(1).softmax(1).unflatten(1, maps.shape[2:])
        rows = torch.einsum("bg,gny->bny", gaze.sum(2), self.down)
        columns = torch.einsum("bg,gmx->bmx", gaze.sum(1), self.across)
        view = torch.einsum("bmx,bnxc->bnmc", columns, torch.einsum("bny,bcyx->bnxc", rows, maps))
        return torch.cat([self.rest(maps).flatten(1), view.flatten(1)], 1)


class NoisyLinear(nn.Module):
    """Draws factorised Gaussian noise in training mode, and uses its means otherwise."""

    def __init__(self, mu: nn.Linear, sigma: nn.Linear) -> None:
        super().__init__()
        self.mu, self.sigma = mu, sigma

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.mu(x)
        sizes = [self.mu.out_features, self.mu.in_features]
        draws = torch.randn(sum(sizes), dtype=x.dtype, device=x.device)
        noise_out, noise_in = draws.abs().sqrt_().copysign_(draws).split(sizes)
        weight = torch.addcmul(self.mu.weight, self.sigma.weight, torch.outer(noise_out, noise_in))
        return functional.linear(x, weight, torch.addcmul(self.mu.bias, self.sigma.bias, noise_out))


class Dueling(nn.Module):
    def __init__(self, value: nn.Module, advantage: nn.Module) -> None:
        super().__init__()
        self.value, self.advantage = value, advantage

    def forward(self, features: Tensor) -> Tensor:
        advantage = self.advantage(features)
        return advantage + (self.value(features) - advantage.mean(1, keepdim=True))


class Refine(nn.Module):
    """Multiplies each stretch of outputs by a fixed matrix, which ties fine levels to their coarser neighbours."""

    def __init__(self, matrix: Tensor) -> None:
        super().__init__()
        self.register_buffer("matrix", matrix)

    def forward(self, outputs: Tensor) -> Tensor:
        return functional.linear(outputs.reshape(-1, self.matrix.shape[0]), self.matrix).reshape(outputs.shape)


class ImplicitQuantiles(nn.Module):
    """Gives `count` quantiles: at random fractions in training mode, and otherwise amid equal shares."""

    def __init__(self, embedding: nn.Linear, head: nn.Module, count: int) -> None:
        super().__init__()
        self.embedding, self.head, self.count = embedding, head, count
        self.register_buffer("middles", (torch.arange(count) + 0.5) / count, persistent=False)
        self.register_buffer("frequencies", torch.arange(embedding.in_features) * math.pi, persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        fractions = torch.rand_like(self.middles) if self.training else self.middles
        mixed = features[:, None] * self.embedding(torch.outer(fractions, self.frequencies).cos()).relu()
        return self.head(mixed.flatten(0, 1)).unflatten(0, (-1, self.count)).transpose(1, 2)


class MeanOfQuantiles(nn.Module):
    def forward(self, quantiles: Tensor) -> Tensor:
        return quantiles.mean(2)


class MeanOfCategories(nn.Module):
    """From the logits of returns that are spaced evenly from `low` to `high`."""

    def __init__(self, low: float, high: float, atoms: int) -> None:
        super().__init__()
        self.register_buffer("support", torch.linspace(low, high, atoms))

    def forward(self, logits: Tensor) -> Tensor:
        return logits.softmax(2) @ self.support
