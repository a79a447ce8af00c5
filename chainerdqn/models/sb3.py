"""A DQN that Stable-Baselines3 saved, as a description and arrays of ours. No code in the file is run.

Its entry `data` is JSON. Beside each pickle, that holds the object's attributes as text, and only those are read.
"""

import base64
import collections
import io
import json
import math
import pickle
import pickletools
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
from gymnasium import spaces

from chainerdqn._support.errors import InputError, needing_extra
from chainerdqn._support.messages import printable, tell
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.encoding import ChannelAxis, Encoding, Shape
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.models.archive import MAX_BYTES, require_bounded
from chainerdqn.models.description import Arrays, Description
from chainerdqn.networks.qnetwork import MAX_ACTIVATIONS, NATURE_CONVOLUTIONS, Layout
from chainerdqn.networks.torsos import Activation

_POLICIES = "stable_baselines3.dqn.policies"
_EXTRACTORS = r"<class 'stable_baselines3\.common\.torch_layers\.(FlattenExtractor|NatureCNN|CombinedExtractor)'>"
_CNN = {f"features_extractor.cnn.{2 * index}": f"conv/{index}" for index in range(3)}
_CNN_OUTPUT = "features_extractor.linear.0"
_STAY = "run it with Stable-Baselines3 itself"
_MAX_DATA_BYTES = 2**26
# The largest screens that our games can give.
_LARGEST_SIDE = 160


def is_saved_by_sb3(archive: zipfile.ZipFile) -> bool:
    return {"data", "_stable_baselines3_version"} <= set(archive.namelist())


def read(path: Path, archive: zipfile.ZipFile) -> tuple[Description, Arrays]:
    if archive.getinfo("data").file_size > _MAX_DATA_BYTES:
        raise InputError(f"its entry data is over the limit of {_MAX_DATA_BYTES:,} bytes", _STAY)
    data = json.loads(archive.read("data"))
    options = data.get("policy_kwargs") or {}
    _require_a_plain_dqn(str(data["policy_class"].get("__module__")), options)
    space, actions = _space(data["observation_space"]), _space(data["action_space"])
    _require_no_normalization(path, data)
    arrays, hidden, activations = _renamed(_weights(archive), _activation(options))
    if isinstance(space, spaces.Box):
        shape, spec = space.shape or (1,), _spec_for_box(space.shape, is_image := _is_image(data["observation_space"]))
    else:
        signature, is_image = Signature(encoding=_encoding(space), actions=int(actions.n)), False
        shape, spec = signature.frame_shape, _spec(signature=signature)
    layout = Layout(
        observation=shape,
        actions=int(actions.n),
        scale=1 / 255 if is_image and options.get("normalize_images", True) else 1.0,
        convolutions=NATURE_CONVOLUTIONS if "conv/0/W" in arrays else (),
        hidden=hidden,
        activations=activations if set(activations) - {"ReLU"} else (),
    )
    return Description(layout=layout, environment=spec), arrays


def _require_a_plain_dqn(module: str, options: Mapping[str, Any]) -> None:
    if module != _POLICIES:
        raise InputError(f"it holds a policy of {module!r:.80}, not that of Stable-Baselines3's DQN", _STAY)
    if (extractor := options.get("features_extractor_class")) and not re.fullmatch(_EXTRACTORS, extractor):
        raise InputError(f"its features extractor {extractor!r:.100} is code, which is never run from a file", _STAY)


def _activation(options: Mapping[str, Any]) -> Any:
    given = options.get("activation_fn")
    name = re.sub(r"^<class 'torch\.nn\.modules\.activation\.(\w+)'>$", r"\1", given or "ReLU")
    if name not in get_args(Activation):
        raise InputError(f"its activation {given!r:.100} is none of {', '.join(get_args(Activation))}", _STAY)
    return name


def _weights(archive: zipfile.ZipFile) -> Arrays:
    """Those of the online network."""
    with needing_extra("torch"):
        import torch
    if torch.__version__ < "2.6":  # it compares as a version
        raise InputError(f"PyTorch {torch.__version__} cannot read a file without running its code", "upgrade it")
    content = io.BytesIO(archive.read("policy.pth"))
    with zipfile.ZipFile(content) as inner:
        require_bounded("its policy.pth", inner, len(content.getbuffer()))
    content.seek(0)
    try:
        tensors = torch.load(content, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError("its policy.pth holds more than weights, and that is never run", "save it again") from None
    online = {name.removeprefix("q_net."): each for name, each in tensors.items() if name.startswith("q_net.")}
    # A tensor may repeat a few stored values to any size.
    if 4 * sum(each.numel() for each in online.values()) > MAX_BYTES:
        raise InputError(f"its weights would take over {MAX_BYTES:,} bytes", _STAY)
    return {name: each.detach().float().numpy() for name, each in online.items()}


def _renamed(weights: Arrays, activation: Any) -> tuple[Arrays, tuple[int, ...], tuple[Any, ...]]:
    """The arrays under our names, and the width and the activation of each hidden layer."""
    if any(name.startswith("features_extractor.extractors.") for name in weights):
        raise InputError("it has a network for each image of a Dict, which no model here has", _STAY)
    # In `q_net`, an activation stands between each two layers.
    *hidden, last = (f"q_net.{2 * index}" for index in range(sum(name.startswith("q_net.") for name in weights) // 2))
    activations, links = [activation] * len(hidden), {last: "advantage/0"}
    if f"{_CNN_OUTPUT}.weight" in weights:
        hidden, activations, links = [_CNN_OUTPUT, *hidden], ["ReLU", *activations], links | _CNN
    links |= {name: f"hidden/{index}" for index, name in enumerate(hidden)}
    parts = {"weight": "W", "bias": "b"}
    names = {f"{theirs}.{part}": f"{ours}/{parts[part]}" for theirs, ours in links.items() for part in parts}
    if odd := names.keys() ^ weights.keys():
        raise InputError(f"its network differs from the library's own in {min(odd)!r:.80}", _STAY)
    widths = tuple(len(weights[f"{name}.weight"]) for name in hidden)
    return {ours: weights[theirs] for theirs, ours in names.items()}, widths, tuple(activations)


def _space(entry: Mapping[str, Any]) -> Any:
    """A space that is encoded as the saved one is. Bounds are left out."""
    kind = entry[":type:"].rstrip("'>").rpartition(".")[2]
    if kind != "Dict":
        sizes = entry.get("nvec") or (entry["n"] if kind == "Discrete" else entry.get("_shape", entry.get("shape")))
        return _leaf(kind, sizes, entry.get("start", 0))
    # The text is a dict's or an OrderedDict's, with the `repr` of each space.
    _, *pieces = re.split(r"'([^'\\]*)'[:,] (\w+)\(", entry["spaces"])
    leaves, size = collections.OrderedDict(), 0
    for key, kind, text in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        sizes, _, start = re.sub(r"dtype=\w+", "", text).partition("start=")
        leaves[key] = _leaf(kind, re.findall(r"\([\d, ]*\)", text)[0] if kind == "Box" else sizes, start)
        if (size := size + spaces.flatdim(leaves[key])) > MAX_ACTIVATIONS:
            raise InputError(f"its observations have over {MAX_ACTIVATIONS:,} values", _STAY)
    return spaces.Dict(leaves)


def _leaf(kind: str, sizes: object, start: object) -> spaces.Space:
    numbers = tuple(map(int, re.findall(r"\d+", str(sizes))))
    if re.search("[1-9]", str(start)):
        raise InputError(f"its {kind} space does not start at 0, which Stable-Baselines3 does not heed", _STAY)
    if kind == "Discrete":
        return spaces.Discrete(numbers[0])
    if kind == "MultiDiscrete" and "..." not in str(sizes):
        return spaces.MultiDiscrete(list(numbers))
    if kind in ("Box", "MultiBinary") and len(numbers) <= 8 and math.prod(numbers) <= MAX_ACTIVATIONS:
        return spaces.Box(0, 1, numbers)
    raise InputError(f"its {kind!r:.40} space cannot be read", _STAY)


def _encoding(space: spaces.Space) -> Encoding:
    """Stable-Baselines3 lays the parts end to end, in the order of the space."""
    encoding = Encoding.of(space, "first")
    if math.prod(encoding.shape) != spaces.flatdim(space):
        raise InputError("its Dict has an image beside other parts, which are joined in another way here", _STAY)
    return encoding


def _is_image(box: Mapping[str, Any]) -> bool:
    """By the rule of Stable-Baselines3, which divides only these by 255."""
    is_bytes = box.get("dtype") == "uint8" and len(box.get("_shape", box.get("shape"))) == 3
    return is_bytes and (set(_numbers(box["low"])), set(_numbers(box["high"]))) == ({0}, {255})


def _spec_for_box(shape: Shape, is_image: bool) -> EnvSpec:
    """An image is saved with its channels first, wherever the environment had them and however many were stacked."""
    if not is_image or shape[0] == shape[1]:
        return _spec()
    if max(shape[1:]) > _LARGEST_SIDE:
        return _spec(channel_axis="auto")
    return _spec(channel_axis="auto", channels=shape[0], atari=AtariProtocol(size=(shape[1], shape[2]), fire=True))


def _spec(channel_axis: ChannelAxis = "first", **fields: Any) -> EnvSpec:
    return EnvSpec(masks=False, goal_input=False, channel_axis=channel_axis, **fields)


def _require_no_normalization(path: Path, data: Mapping[str, Any]) -> None:
    """The file does not record VecNormalize. But it has the last observation, both as learnt from and as it came."""
    box, names = data["observation_space"], ("_last_obs", "_last_original_obs")
    if box.get("dtype") in ("float32", "float64") and all(map(data.get, names)):
        low, high = _numbers(box["low"]), _numbers(box["high"])
        seen, original = (_floats(data[name], data["n_envs"], len(low)) for name in names)
        with np.errstate(all="ignore"):
            seen, original = (abs(each - np.clip(each, low, high)) / (high - low) for each in (seen, original))
        # Environments do overstep their bounds a little.
        if (seen > 0.1).any() and original.size and not (original > 1e-3).any():
            raise InputError("it learnt under VecNormalize, whose statistics are kept apart in a pickle", _STAY)
    if beside := [each.name for each in path.parent.glob("*.pkl") if re.search("(?i)vec_?norm", each.name)]:
        tell(printable(f"{min(beside)} lies beside {path}. If the agent learnt under it, it will play badly here."))


def _numbers(text: str) -> np.ndarray:
    """Those of an array as NumPy prints it."""
    return np.array(re.sub(r"[\[\]]|\.\.\.", " ", text).split(), float)


def _floats(entry: Mapping[str, Any], rows: int, size: int) -> np.ndarray:
    """The values in a pickled array of floats, found by their length among its literals. Nothing is unpickled."""
    for _, literal, _ in pickletools.genops(base64.b64decode(entry[":serialized:"])):
        if size and isinstance(literal, bytes | bytearray) and len(literal) in (4 * rows * size, 8 * rows * size):
            return np.frombuffer(literal, f"<f{len(literal) // (rows * size)}").reshape(rows, size)
    return np.empty((0, size))
