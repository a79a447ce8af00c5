"""Planning a network's pass once, and running it often.

The first pass of each shape notes the kernels that it calls. Every pass then calls those on bare arrays, and joins
Chainer's graph as one layer. The kernels and their order are the same, and so is every bit of the result.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import chainer
import chainer.links as L
import numpy as np
from chainer import Parameter, Variable

from chainerdqn._ext.kernels import Dense, Unsupported
from chainerdqn.ops.autograd.backward import rectifies
from chainerdqn.ops.autograd.tape import Call, noting_calls, record
from chainerdqn.ops.dispatch import kernels_enabled

_MOST_PLANS = 64
_STOCK_LINKS = (chainer.ChainList, L.Linear, L.Convolution2D, L.LayerNormalization, L.BatchNormalization)
# A pass numbers its arrays: None for any missing one, the input, the parameters, and then each step's result.
_MISSING, _INPUT, _FIRST_PARAMETER = range(3)


class Step(NamedTuple):
    kind: Callable[..., Any]
    places: list[int]
    options: tuple[Any, ...]
    backward_options: tuple[bool, ...]


class Plan(NamedTuple):
    parameters: list[Parameter]
    steps: list[Step]


class PlannedPass:
    """A layer whose operands are the plan's parameters."""

    def __init__(self, plan: Plan, x: np.ndarray) -> None:
        arrays = [None, x, *[parameter._data[0] for parameter in plan.parameters]]
        self._steps, self._first_result, self._layers = plan.steps, len(arrays), []
        for kind, places, options, _ in plan.steps:
            self._layers.append(layer := kind(*map(arrays.__getitem__, places), *options))
            arrays.append(layer.y)
        self.y: Any = arrays[-1]

    def backward(self, gy: np.ndarray, want_gx: bool) -> list[Any]:
        gradients: list[Any] = [None] * (self._first_result + len(self._steps))
        gradients[-1] = gy
        for step, layer in zip(reversed(self._steps), reversed(self._layers), strict=True):
            for place, gx in zip(step.places, layer.backward(gradients.pop(), *step.backward_options), strict=True):
                if place >= _FIRST_PARAMETER:
                    gradients[place] = gx if gradients[place] is None else gradients[place] + gx
        return gradients[_FIRST_PARAMETER:]


def _plan(x: np.ndarray, calls: Sequence[Call], output: Variable) -> Plan | None:
    """None if anything but these calls had a part in the output."""
    used = {id(each): each for call in calls for each in call.operands if type(each) is Parameter}
    places = {identity: place for place, identity in enumerate([id(None), id(x), *used])}
    steps, rectified, unread = [], set[int](), set[int]()
    for call in calls:
        if not all(id(operand) in places for operand in call.operands):
            return None
        own = [places[id(operand)] for operand in call.operands]
        want_gx = own[0] != _INPUT
        backward_options = (want_gx, own[0] in rectified) if call.kind is Dense else (want_gx,)
        steps.append(Step(call.kind, own, call.options, backward_options))
        result = places[id(call.output)] = len(places)
        unread = (unread - set(own)) | {result}
        if rectifies(call.layer):
            rectified.add(result)
    return Plan(list(used.values()), steps) if unread == {places.get(id(output))} else None


def _only_calls_kernels(link: chainer.Link) -> bool:
    is_known = type(link) in _STOCK_LINKS or type(link).__module__.startswith("chainerdqn.")
    return is_known and "forward" not in vars(link)


class _Plans(dict[tuple[Any, ...], Plan | None]):
    """Those of one network, which hold for as long as none of its parts has changed."""

    def __init__(self, network: chainer.Chain) -> None:
        self.are_possible = all(map(_only_calls_kernels, network.links()))
        # The network's other attributes are not kept, since one that leads back to it would keep it alive.
        self._parts_of = itemgetter(*network._children)
        self._parts = self._parts_of(vars(network))
        attributes = [vars(link) for link in network.links(skipself=True)]
        self._now = attributes + [each for own in attributes for each in own.values() if isinstance(each, list | dict)]
        self._then = [each.copy() for each in self._now]

    def hold_for(self, network: chainer.Chain) -> bool:
        try:
            # Quick, since containers compare their items by identity first.
            return self._parts_of(vars(network)) == self._parts and self._now == self._then
        except Exception:  # a part is gone, or another Variable or array refuses to be compared
            return False


# Not an attribute of the network, or its copies would share them.
_plans: weakref.WeakKeyDictionary[chainer.Chain, _Plans] = weakref.WeakKeyDictionary()


def planned(forward: Callable[..., Variable], network: chainer.Chain, x: Any, goals: Any, noise: Any) -> Variable:
    """`forward(network, x, goals, noise)`, which must take the same way whatever values its arrays hold.

    Even a first pass joins the graph by its plan. Gradients are summed in the graph's order, which a resume must keep.
    """
    if type(x) is not np.ndarray or goals is not None or not kernels_enabled():
        return forward(network, x, goals, noise)
    plans = _plans.get(network)
    if plans is None or len(plans) > _MOST_PLANS or not plans.hold_for(network):
        plans = _plans[network] = _Plans(network)
    key = forward, x.shape, x.dtype, noise is None, chainer.config.enable_backprop
    if plans.are_possible and key not in plans:
        with noting_calls() as calls:
            output = forward(network, x, goals, noise)
        plans[key] = _plan(x, calls, output)
        if plans[key] is None:
            return output
    if plan := plans.get(key):
        try:
            return record(PlannedPass(plan, x), *plan.parameters)
        except Unsupported:  # a parameter has another kind of array now
            pass
    return forward(network, x, goals, noise)
