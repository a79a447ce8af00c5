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
    if isinstance(theirs, Layout) and theirs.actions != model.actions and given != wanted:
        cause = f"it has {theirs.actions} actions, where this network has {model.actions}"
        raise InputError(cause, "give a file of the same network, for as many actions")
    fitted = dict(arrays)
    for branch in ("advantage", "value") if given != wanted else ():
        links = getattr(model.head, branch)
        for path, parameter in links[-1].namedparams() if len(links) else ():
            name, (rows, *columns) = f"{branch}/{len(links) - 1}{path}", parameter.shape
            if name in arrays and arrays[name].shape == (rows // wanted * given, *columns):
                fitted[name] = arrays[name].reshape(-1, given, *columns).mean(axis=1).repeat(wanted, axis=0)
    return fitted


def _has_another_head(layout: object) -> bool:
    return isinstance(layout, Layout) and (layout.implicit or layout.atoms > 1 or layout.noise is not None)
