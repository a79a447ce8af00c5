"""Planning a network's pass once, and running it often.

The first pass of each shape notes the kernels that it calls. Later ones call those on bare arrays, and join
Chainer's graph as one layer. The kernels and their order are the same, and so is every bit of the result.
"""

import weakref
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import chainer
import numpy as np
from chainer import Parameter, Variable

from chainerdqn._ext.kernels import Dense, Unsupported
from chainerdqn.ops.backward import rectifies
from chainerdqn.ops.graph import Call, noting_calls, record
from chainerdqn.ops.runtime import kernels_enabled

_MOST_PLANS = 16
# A pass numbers its arrays: the input, the parameters, None for a missing one, and then each step's result.
_INPUT = 0


class Step(NamedTuple):
    kind: Callable[..., Any]
    places: list[int]
    operands: Callable[[list[Any]], Sequence[Any]]
    options: tuple[Any, ...]
    backward_options: tuple[bool, ...]


class Plan(NamedTuple):
    parameters: list[Parameter]
    steps: list[Step]


class PlannedPass:
    """A layer whose operands are the plan's parameters."""

    def __init__(self, plan: Plan, x: np.ndarray) -> None:
        arrays = [x, *[parameter._data[0] for parameter in plan.parameters], None]
        self._steps, self._first_result, self._layers = plan.steps, len(arrays), []
        for kind, _, operands, options, _ in plan.steps:
            self._layers.append(layer := kind(*operands(arrays), *options))
            arrays.append(layer.y)
        self.y: Any = arrays[-1]

    def backward(self, gy: np.ndarray, want_gx: bool) -> list[Any]:
        gradients: list[Any] = [None] * (self._first_result + len(self._steps))
        gradients[-1] = gy
        for step, layer in zip(reversed(self._steps), reversed(self._layers), strict=True):
            for place, gx in zip(step.places, layer.backward(gradients.pop(), *step.backward_options), strict=False):
                gradients[place] = gx if gradients[place] is None else gradients[place] + gx
        return gradients[_INPUT + 1 :]


def _plan(x: np.ndarray, calls: Sequence[Call], output: Variable) -> Plan | None:
    """None if anything but these calls had a part in the output."""
    used = {id(each): each for call in calls for each in call.operands if type(each) is Parameter}
    places = {identity: place for place, identity in enumerate([id(x), *used, id(None)])}
    steps, rectified, unread = [], set[int](), set[int]()
    for call in calls:
        if not all(id(operand) in places for operand in call.operands):
            return None
        own = [places[id(operand)] for operand in call.operands]
        backward_options = (own[0] != _INPUT, own[0] in rectified)[: 2 if call.kind is Dense else 1]
        operands = itemgetter(*own) if len(own) > 1 else itemgetter(slice(own[0], own[0] + 1))
        steps.append(Step(call.kind, own, operands, call.options, backward_options))
        result = places[id(call.output)] = len(places)
        unread = (unread - set(own)) | {result}
        if rectifies(call.layer):
            rectified.add(result)
    return Plan(list(used.values()), steps) if unread == {places.get(id(output))} else None


class _Plans(dict[tuple[Any, ...], Plan | None]):
    """Those of one network, which hold for as long as none of its links has changed."""

    def __init__(self, network: chainer.Link) -> None:
        links = list(network.links())
        # A user's own link may do more than call kernels.
        self.are_possible = all(type(link).__module__.startswith(("chainer.", "chainerdqn.")) for link in links)
        attributes = [vars(link) for link in links]
        self._now = attributes + [each for own in attributes for each in own.values() if isinstance(each, list | dict)]
        self._then = [each.copy() for each in self._now]

    def are_current(self) -> bool:
        try:
            return self._now == self._then  # quick, since containers compare their items by identity first
        except Exception:  # another Variable or array refuses to be compared
            return False


# Not an attribute of the network, or its copies would share them.
_plans: weakref.WeakKeyDictionary[chainer.Link, _Plans] = weakref.WeakKeyDictionary()


def planned(forward: Callable[..., Variable], network: chainer.Link, x: Any, goals: Any, noise: Any) -> Variable:
    """`forward(network, x, goals, noise)`, which must take the same way whatever values its arrays hold."""
    if type(x) is not np.ndarray or goals is not None or not kernels_enabled():
        return forward(network, x, goals, noise)
    plans = _plans.get(network)
    if plans is None or not plans.are_current():
        plans = _plans[network] = _Plans(network)
    key = forward, x.shape, x.dtype, noise is None, chainer.config.enable_backprop
    if plan := plans.get(key):
        try:
            return record(PlannedPass(plan, x), *plan.parameters)
        except Unsupported:  # a parameter has another kind of array now
            plans.clear()
    if key in plans or len(plans) >= _MOST_PLANS or not plans.are_possible:
        return forward(network, x, goals, noise)
    with noting_calls() as calls:
        output = forward(network, x, goals, noise)
    plans[key] = _plan(x, calls, output)
    return output
