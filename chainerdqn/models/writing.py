"""Saving a model."""

import chainer
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, atomic_write
from chainerdqn.models.archive import require_weights
from chainerdqn.models.description import ENTRY, Description
from chainerdqn.networks import as_network
from chainerdqn.networks.serialization import arrays_of


def save_model(model: chainer.Link, path: StrPath) -> None:
    """Write `model` to exactly `path`, atomically. Stock Chainer's `load_npz` reads the file too."""
    if not isinstance(model, chainer.Link):
        raise InputError(f"save_model takes a chainer.Chain and then a path, not {type(model).__name__}")
    arrays = arrays_of(model)
    for name, array in arrays.items():
        if array.dtype.hasobject:
            raise InputError(f"{name} has no value yet", "run the model once before saving it")
        require_weights(name, array)
    arrays[ENTRY] = np.array(Description.of(as_network(model)).to_json())
    with atomic_write(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]
