"""Fitting a file's weights to a network that differs from it only in the number of quantiles."""

import chainer

from chainerdqn._support.errors import InputError
from chainerdqn.models.description import Description
from chainerdqn.models.foreign import Arrays
from chainerdqn.networks import Layout, QNetwork


def with_quantiles_of(model: chainer.Link, arrays: Arrays, description: Description | None) -> Arrays:
    """Each of the model's quantiles starts at the mean of the file's, so the Q-values are the file's.

    Arrays that do not fit are left as they are. A file with no description has no quantiles, unless it fits already.
    """
    theirs = description.layout if description else None
    if not isinstance(model, QNetwork) or any(map(_has_another_head, (model.layout, theirs))):
        return arrays
    given, wanted = getattr(theirs, "quantiles", 0) or 1, model.quantiles or 1
    if given == wanted:
        return arrays
    if isinstance(theirs, Layout) and theirs.actions != model.actions:
        cause = f"it has {theirs.actions} actions, where this network has {model.actions}"
        raise InputError(cause, "give a file of the same network, for as many actions")
    fitted = dict(arrays)
    for branch, outputs in {"advantage": model.actions, "value": 1}.items():
        last = len(getattr(model.head, branch)) - 1
        for name in arrays.keys() & {f"{branch}/{last}/W", f"{branch}/{last}/b"}:
            if arrays[name].shape[:1] == (outputs * given,):
                by_output = arrays[name].reshape(outputs, given, *arrays[name].shape[1:])
                fitted[name] = by_output.mean(axis=1).repeat(wanted, axis=0)
    return fitted


def _has_another_head(layout: object) -> bool:
    return isinstance(layout, Layout) and (layout.implicit or layout.atoms > 1 or layout.noise is not None)
