"""An optimizer that its user may have set up already, and may adjust while it trains."""

from collections.abc import Mapping

import chainer
import numpy as np


def attach(optimizer: chainer.Optimizer, link: chainer.Link) -> None:
    """`setup`, but hooks stay, as does everything else if the optimizer is set up for this link already."""
    if optimizer.target is not link:
        hooks = optimizer._hookable
        optimizer.setup(link)
        optimizer._hookable = hooks or optimizer._hookable


def given_settings(optimizer: chainer.Optimizer) -> dict[str, float]:
    values = optimizer.hyperparam.get_dict()
    return {name: float(value) for name, value in values.items() if isinstance(value, float | np.floating)}


def changed_settings(optimizer: chainer.Optimizer, given: Mapping[str, float]) -> dict[str, list[float]]:
    """For each that has moved, such as a rate that a callback decays, its first value and its value now."""
    now = given_settings(optimizer)
    return {name: [first, now[name]] for name, first in given.items() if now.get(name, first) != first}


def repeat_changes(optimizer: chainer.Optimizer, changes: Mapping[str, list[float]]) -> dict[str, float]:
    """A setting that is given anew with a third value is meant that way, and stays. Returns the first values."""
    now = given_settings(optimizer)
    repeated = {name: values for name, values in changes.items() if now.get(name) in values}
    for name, (_, last) in repeated.items():
        setattr(optimizer.hyperparam, name, float(last))
    return {name: first for name, (first, _) in repeated.items()}
