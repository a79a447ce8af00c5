"""A built-in network as a PyTorch module with a copy of its weights."""

from typing import Any

import chainer
import torch
from torch import nn

from chainerdqn._support.errors import InputError
from chainerdqn.evaluation.pytorch import modules
from chainerdqn.networks import AgentPerGoal, ConvNet, Layout, Network, QNetwork, RecurrentNetwork
from chainerdqn.networks.convnet import SLOPE
from chainerdqn.networks.heads import NoisyLinear
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.networks.torsos import DenseTorso
from chainerdqn.networks.units import BEND, MOST_EXPONENT, Standardizer
from chainerdqn.ops.devices import to_host

# PyTorch's name for each array of a Chainer link.
_NAMES = {
    "W": "weight",
    "gamma": "weight",
    "b": "bias",
    "beta": "bias",
    "avg_mean": "running_mean",
    "avg_var": "running_var",
    "N": "num_batches_tracked",
}


def to_torch(network: Network) -> nn.Module:
    """On the CPU, and in evaluation mode."""
    # A new layer draws its weights, which must not move the program's generator.
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        return _converted(network).float().eval()


def _converted(network: Any) -> nn.Module:
    # A subclass may compute anything, so only the exact classes count.
    if type(network) is AgentPerGoal:
        return modules.AgentPerGoal(list(map(_converted, network)))
    if type(network) is ConvNet:
        return _convnet(network)
    if type(network) is QNetwork:
        return _qnetwork(network)
    if type(network) is RecurrentNetwork:
        return _recurrent(network)
    cause = f"only the built-in networks can be given to PyTorch, and {type(network.chain).__name__} is your own"
    raise InputError(cause, "write it as an ONNX file with export_onnx")


def _convnet(model: ConvNet) -> nn.Module:
    # Pooling before the activation gives the same result with less work.
    convolutions = nn.Sequential(
        *(_conv(model.c1), nn.MaxPool2d(6, 3, ceil_mode=True), _relu(SLOPE)),
        *(_conv(model.c2), nn.MaxPool2d(7, 3, ceil_mode=True), _relu(SLOPE)),
    )
    hidden, head = (nn.Sequential(_linear(link), _relu(SLOPE)) for link in (model.l3, model.l4))
    return modules.QNetwork(nn.Identity(), convolutions, hidden, head, _in_units(model, nn.Identity()))


def _qnetwork(model: QNetwork) -> modules.QNetwork:
    parts = (
        _preprocess(model),
        _convolutions(model),
        _hidden(model.dense_torso, model.layout),
        _head(model),
        _in_units(model, _expectation(model)),
    )
    return modules.QNetwork(*parts, takes_goals=model.goal_size > 0)


def _recurrent(model: RecurrentNetwork) -> nn.Module:
    core = model.core
    cell = nn.GRUCell(model.layout.hidden[-1], model.state_size)
    links = {"ih": core.projection, "hh": core.recurrence}
    cell.load_state_dict(
        {f"{_NAMES[name]}_{end}": tensor for end, link in links.items() for name, tensor in _tensors(link).items()}
    )
    previous, readout = nn.Sequential(*_standardizer(core.previous)), _hidden(core.readout, model.layout)
    return modules.RecurrentNetwork(_qnetwork(model), previous, cell, readout)


def _standardizer(link: Standardizer) -> list[nn.Module]:
    amounts, layers = _tensors(link), list[nn.Module]()
    layers += [modules.Changes(link.frame)] if link.frame else []
    layers.append(modules.Standardize(amounts["input_mean"], amounts["input_factor"]))
    return [*layers, modules.Compress(link.knee)] if link.knee else layers


def _preprocess(model: QNetwork) -> nn.Module:
    layout, layers = model.layout, nn.Sequential()
    if not layout.convolutions:
        layers.append(nn.Flatten())
    elif len(layout.observation) == 2:
        layers.append(nn.Unflatten(1, (1, layout.observation[0])))
    elif len(layout.observation) > 3:  # stacked frames and their channels share one axis
        layers.append(nn.Flatten(1, -3))
    if layout.standardize:
        layers.extend(_standardizer(model.standardizer))
    return layers if layout.scale == 1 else layers.append(modules.Scale(layout.scale))


def _convolutions(model: QNetwork) -> nn.Module:
    torso, layers = model.conv_torso, nn.Sequential()
    for index, link in enumerate(torso.conv):
        layers.append(_conv(link))
        if model.layout.batch_norm:
            norm = torso.batch_norm[index]
            layers.append(_with_weights(nn.BatchNorm2d(len(link.W), norm.eps, 1 - norm.decay), norm))
        if model.layout.channel_norm:
            layers.append(modules.ChannelNorm(_layer_norm(torso.channel_norm[index])))
        layers.append(_relu(0))
    if (fovea := torso.fovea) is None:
        return layers
    conv, first = nn.Conv2d(fovea.W.shape[1], 1, 3, padding=1, bias=False), len(layers) // len(torso.conv)
    scores = nn.Sequential(_with_weights(conv, fovea), modules.Scale(fovea.SHARPNESS))
    bands = (torch.tensor(to_host(each)) for each in (fovea.down, fovea.across))
    return modules.Foveated(layers[:first], layers[first:], scores, *bands)


def _hidden(torso: DenseTorso, layout: Layout) -> nn.Module:
    layers = nn.Sequential()
    for index, link in enumerate(torso.hidden):
        layers.append(_linear(link))
        if layout.layer_norm:
            layers.append(_layer_norm(torso.layer_norm[index]))
        layers.append(getattr(nn, layout.activations[index])() if layout.activations else _relu(layout.slope))
    return layers


def _head(model: QNetwork) -> nn.Module:
    layout = model.layout

    def branch(links: chainer.ChainList) -> nn.Module:
        layers = nn.Sequential(*[layer for link in links for layer in (_linear(link), _relu(layout.slope))][:-1])
        has_atoms = layout.atoms > 1 or (layout.quantiles and not layout.implicit)
        return layers.append(nn.Unflatten(1, (-1, layout.quantiles or layout.atoms))) if has_atoms else layers

    head = branch(model.head.advantage)
    head = nn.Sequential(head, modules.Refine(_tensors(model.head.levels)["refinement"])) if layout.levels else head
    head = modules.Dueling(branch(model.head.value), head) if layout.dueling else head
    return modules.ImplicitQuantiles(_linear(model.head.embedding), head, layout.quantiles) if layout.implicit else head


def _expectation(model: QNetwork) -> nn.Module:
    if model.support:
        return modules.MeanOfCategories(*model.support, model.layout.atoms)
    return modules.MeanOfQuantiles() if model.quantiles else nn.Identity()


def _in_units(model: Network, expectation: nn.Module) -> nn.Module:
    if (units := model.value_units).is_identity:
        return expectation
    expand = [] if units.knee is None else [modules.Expand(units.knee, BEND, MOST_EXPONENT)]
    return nn.Sequential(expectation, *expand, modules.Scale(units.scale))


def _conv(link: Any) -> nn.Module:
    filters, channels, *kernel = link.W.shape
    conv = nn.Conv2d(channels, filters, tuple(kernel), link.stride, link.pad, bias=link.b is not None)
    return _with_weights(conv, link)


def _linear(link: Any) -> nn.Module:
    if isinstance(link, NoisyLinear):
        return modules.NoisyLinear(_linear(link.mu), _linear(link.sigma))
    return _with_weights(nn.Linear(*reversed(link.W.shape)), link)


def _layer_norm(link: Any) -> nn.Module:
    return _with_weights(nn.LayerNorm(len(link.gamma), link.eps), link)


def _relu(slope: float) -> nn.Module:
    return nn.LeakyReLU(slope, inplace=True) if slope else nn.ReLU(inplace=True)


def _with_weights(module: nn.Module, link: chainer.Link) -> nn.Module:
    module.load_state_dict({_NAMES[name]: tensor for name, tensor in _tensors(link).items()})
    return module


def _tensors(link: chainer.Link) -> dict[str, torch.Tensor]:
    return {name: torch.tensor(array) for name, array in arrays_of(link).items()}
