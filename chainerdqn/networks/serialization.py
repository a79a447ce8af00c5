"""Links and optimizers to named arrays and back, without the silent broadcasting of `load_npz`."""

from collections.abc import Mapping
from typing import Any

import chainer
import numpy as np

from chainerdqn._support.errors import InputError


def arrays_of(owner: chainer.Link | chainer.Optimizer) -> dict[str, np.ndarray]:
    """Host arrays under Chainer's own names. On the CPU they share memory with `owner`."""
    serializer = chainer.serializers.DictionarySerializer()
    serializer.save(owner)
    # Chainer walks a set, whose order changes from process to process.
    return dict(sorted(serializer.target.items()))


def restore(owner: chainer.Link | chainer.Optimizer, arrays: Mapping[str, np.ndarray]) -> None:
    _StrictDeserializer(arrays).load(owner)


class _StrictDeserializer(chainer.serializer.Deserializer):
    def __init__(self, arrays: Mapping[str, np.ndarray], path: str = "") -> None:
        self._arrays, self._path = arrays, path

    def __getitem__(self, key: str) -> "_StrictDeserializer":
        return _StrictDeserializer(self._arrays, f"{self._path}{key.strip('/')}/")

    def __call__(self, key: str, value: Any) -> Any:
        name = self._path + key.lstrip("/")
        if value is None:
            return self._arrays.get(name)
        if name not in self._arrays:
            raise InputError(f"it lacks {name}")
        stored = self._arrays[name]
        if stored.shape != np.shape(value):
            raise InputError(f"{name} has shape {stored.shape}, not {np.shape(value)}")
        if not hasattr(value, "shape") or isinstance(value, np.generic):
            return type(value)(stored)
        device = chainer.backend.get_device_from_array(value)
        with chainer.using_device(device):
            value[...] = device.xp.asarray(stored.astype(value.dtype, copy=False))
        return value
