"""Each program here prints what its calls gave, as JSON. The .json beside it is its output on Python 3.6, with the
packages that its first line names: python NAME.py > NAME.json
"""

import json

import numpy as np

_results = {}


def _plain(value):
    if isinstance(value, (np.ndarray, np.generic)):
        return {"dtype": str(value.dtype), "shape": list(value.shape), "values": _plain(value.tolist())}
    if isinstance(value, (list, tuple)):
        return [_plain(part) for part in value]
    if isinstance(value, dict):
        return {name: _plain(part) for name, part in value.items()}
    return value


def keep(name, value):
    _results[name] = _plain(value)


def record(function):
    keep(function.__name__, function())


def report():
    print("{\n" + ",\n".join(json.dumps(name) + ": " + json.dumps(value) for name, value in _results.items()) + "\n}")
