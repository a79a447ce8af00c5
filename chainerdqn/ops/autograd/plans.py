"""Record once, replay often: a whole update or acting pass as one compiled call, with the very same bits.

The first call with inputs of some shapes is an ordinary one, the second is recorded, and the rest replay it. A `Plan`
(ext/kernels/plans.pxi) does that on the CPU, and a CUDA graph (ops/cuda/graphs.py) on a GPU. Neither repeats any
Python but `recordable` functions, so both need parts that allow it, and both last only while a `Watch` holds.
"""

import contextlib
import copy
import functools
import inspect
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

import chainer
import chainer.links as L
import numpy as np

from chainerdqn._ext import kernels
from chainerdqn._ext.kernels import Plan, Snapshot, Unsupported
from chainerdqn.ops.dispatch import count_fallback, kernels_enabled

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_PLANS = 64
_STOCK_LINKS = (chainer.ChainList, L.Linear, L.Convolution2D, L.LayerNormalization, L.BatchNormalization)


def recordable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorates a pure function of arrays and numbers, so that a plan can call it between its kernels."""

    @functools.wraps(function)
    def call(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        return kernels.recorded_call(function, arguments, options)

    return call


def compiled_as(kernel: Callable[..., Any]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """`recordable`, for a function with a compiled twin. On a GPU, CuPy's own kernels serve a graph as well."""

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(function)
        def call(*arrays: np.ndarray) -> Result:
            if type(arrays[0]) is np.ndarray and kernels_enabled():
                try:
                    return kernel(*arrays)
                except Unsupported:
                    pass
            return kernels.recorded_call(function, arrays, {})

        return call

    return decorate


@compiled_as(kernels.add)
def add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return first + second


def is_recordable(part: object) -> bool:
    """Whether a network, an objective or an optimizer allows recording, as do all links within it.

    A class allows it with `is_recordable = True`. That promises that its methods depend on its attributes and their
    arguments alone, change nothing, and never branch on the values in an array. A subclass must promise it again.
    """
    return all(map(_declares, part.links() if isinstance(part, chainer.Link) else [part]))


def _declares(part: object) -> bool:
    kind = type(part)
    if not (kind in _STOCK_LINKS or vars(kind).get("is_recordable") is True) or vars(kind).get("__slots__"):
        return False
    is_patched = any(inspect.isfunction(getattr(kind, name, None)) for name in vars(part))
    return not is_patched and not getattr(part, "_local_link_hooks", None)


class Watch:
    """Tells whether some parts still have the very attributes, links and arrays that they had. It keeps none alive."""

    def __init__(self, parts: Sequence[object]) -> None:
        self.allows_recording = all(map(is_recordable, parts))
        # The weights, the optimizer's moments, and any other arrays that the parts hold.
        self.arrays: list[np.ndarray] = []
        self._identities, self._snapshots = [*map(id, parts)], list[Snapshot]()
        for part in parts:
            self._snapshots.append(Snapshot(weakref.ref(part), self._note_attributes(part)))
            for inner in _within(part):
                self._snapshots.append(Snapshot(vars(inner), self._note_attributes(inner, part)))

    def holds(self, parts: Sequence[object]) -> bool:
        return self._identities == [*map(id, parts)] and kernels.all_hold(self._snapshots)

    def _note_attributes(self, owner: object, part: object = None) -> set[str]:
        """Returns the names of those that any update changes."""
        ignored = {"_plans", "_device", "value_units"} if isinstance(owner, chainer.Link | chainer.Parameter) else set()
        if isinstance(owner, chainer.Parameter):
            ignored |= {"_grad", "_grad_var", "_grad_valid"}
        elif isinstance(owner, chainer.Optimizer | chainer.UpdateRule):
            ignored = {"t", "epoch"}
        elif isinstance(part, chainer.Optimizer) and owner is part.hyperparam:
            ignored = {rate_name(part)}
        for name, value in list(vars(owner).items()):
            if isinstance(value, list | dict) and name not in ignored:
                self._snapshots.append(Snapshot(value))
                items = value.values() if isinstance(value, dict) else value
                self.arrays += [item for item in items if type(item) is np.ndarray]
            elif type(value) is np.ndarray and name not in ignored:
                self.arrays.append(value)
        return ignored


def _within(part: object) -> Iterator[object]:
    if isinstance(part, chainer.Link):
        yield from part.links(skipself=True)
        yield from part.params()
    elif isinstance(part, chainer.Optimizer):
        rules = [parameter.update_rule for parameter in part.target.params() if parameter.update_rule]
        yield from rules
        for owner in (part, *rules):
            yield from (owner.hyperparam, owner._hookable)


def rate_name(optimizer: chainer.Optimizer) -> str:
    """The hyperparameter that is its learning rate."""
    return "alpha" if isinstance(optimizer, chainer.optimizers.Adam) else "lr"


def generator_state(generator: np.random.Generator | None) -> object:
    """A call that moves its generator draws on the host, and cannot be recorded."""
    return generator and repr(generator.bit_generator.state)


class PlanCache:
    """The plans of one function, one for each form of its inputs. Threads may share it, and its copies are empty."""

    # Beside the plans, it has None for a form that came once, and a text for one that cannot be planned.
    _state: tuple[Watch, dict[Hashable, Plan | str | None]] = Watch(()), {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return type(self), ()

    def call(
        self,
        function: Callable[..., Result],
        inputs: list[np.ndarray | None],
        parts: Sequence[object],
        variant: Hashable = None,
        generator: np.random.Generator | None = None,
    ) -> Result:
        """`function(*inputs)`, which may depend on `parts` and on `variant` too, and may draw from `generator`."""
        watch, plans = self._state
        if not watch.holds(parts):
            if not all(vars(type(part)).get("is_recordable") for part in parts):
                return function(*inputs)
            watch, plans = self._state = Watch(parts), {}
        if not (watch.allows_recording and kernels_enabled()) or kernels.is_recording():
            return function(*inputs)
        if (forms := kernels.forms(inputs)) is None:
            inputs = [np.array(each, order="C") if type(each) is np.ndarray else each for each in inputs]
            if (forms := kernels.forms(inputs)) is None:
                return function(*inputs)
        key = forms, variant, generator is None
        plan = plans.get(key)
        if type(plan) is Plan:
            if (result := plan.run(inputs)) is not NotImplemented:
                return result
            plans.pop(key, None)  # The ordinary call words any error.
        elif isinstance(plan, str):
            if plan:
                count_fallback("plan", plan)
        elif key in plans:
            result, plans[key] = _recorded(function, inputs, watch.arrays, generator)
            return result
        else:
            if len(plans) >= MOST_PLANS:
                plans.clear()
            plans[key] = None
        return function(*inputs)


def _recorded(
    function: Callable[..., Result],
    inputs: list[np.ndarray | None],
    held: list[np.ndarray],
    generator: np.random.Generator | None,
) -> tuple[Result, Plan | str]:
    """The call's result, and its plan or the obstacle. An obstacle that is no one's oversight is an empty text."""
    before = copy.deepcopy(generator)
    try:
        result, plan = kernels.record(function, inputs, held)
    except ValueError:  # NumPy refuses to write to a recording's arrays
        if generator and before:
            generator.bit_generator.state = before.bit_generator.state
        result, plan = function(*inputs), "an array that is changed in place"
    return result, plan if generator_state(generator) == generator_state(before) else ""


class Branching(Protocol):
    """A CUDA graph that is being recorded. Only it can run work side by side."""

    def branch(self) -> contextlib.AbstractContextManager[object]: ...

    def rejoin(self) -> None: ...


class _Thread(threading.local):
    graph: Branching | None = None


thread = _Thread()
_IN_LINE = contextlib.nullcontext()


def is_recording() -> bool:
    return kernels.is_recording() or thread.graph is not None


def beside() -> contextlib.AbstractContextManager[object]:
    """Marks work that may run beside what follows. Until `rejoin`, nothing may read its results or write its inputs."""
    return thread.graph.branch() if thread.graph else _IN_LINE


def rejoin() -> None:
    if thread.graph:
        thread.graph.rejoin()
