"""Saving a model, and loading one: ours, or an old one."""

import contextlib
import io
import math
import zipfile
from collections.abc import Iterator
from pathlib import Path

import chainer
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath, as_path, atomic_write
from chainerdqn._support.messages import tell
from chainerdqn._support.seeds import global_seed
from chainerdqn.models import sb3
from chainerdqn.models.archive import MAX_BYTES, Archive, as_damage, open_zip, require_bounded, require_weights
from chainerdqn.models.description import ENTRY, LOAD_INTO, Arrays, Description, candidates, find_prefix, why_unknown
from chainerdqn.networks import Layout, QNetwork, as_network
from chainerdqn.networks.serialization import arrays_of, restore
from chainerdqn.networks.units import ValueUnits
from chainerdqn.ops.devices import select_device

# These bound the work that a small or foreign file can cause. Neither applies to a file that we wrote.
_MAX_DESCRIPTION_BYTES = 2**18
_MAX_FOREIGN_ENTRIES = 10_000
_SAVE_AGAIN, _SAME_NETWORK = "save the model again", "give a file of the same network"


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


def load_model(path: StrPath, device: str = "cpu", *, into: chainer.Link | None = None) -> chainer.Link:
    """The `chainer.Chain` in an .npz file, a run folder or a zip of Stable-Baselines3, recognised from the file alone.

    For a class of your own, pass an instance as `into`. It is left untouched if the file does not fit.
    """
    place = select_device(device)
    with _open_model(model_file(path)) as archive, _errors_naming(archive.path):
        description = _description(archive)
        if into is not None:
            model, arrays = into, _with_quantiles_of(into, _arrays_for(into, archive, description), description)
        else:
            is_foreign = description is None
            description, arrays = _contents(archive, description)
            # ChainerRL's Atari networks were seldom changed, but its MLP often was.
            if is_foreign and isinstance(description.layout, Layout) and not description.layout.convolutions:
                doubt = f"{archive.path} does not say what its nonlinearity and phi were, so it gets ReLU and no phi"
                tell(f"warning: {doubt}; for others, {LOAD_INTO}")
            if description.weights() > 2 * sum(array.size for array in arrays.values()) + 10**6:
                raise InputError("it holds far fewer weights than its network needs", _SAVE_AGAIN)
            model = description.build()
        _check_fit(model, arrays)
    for name, parameter in model.namedparams():
        if parameter.array is None:
            with global_seed(0):  # the values are about to be overwritten
                parameter.initialize(arrays[name[1:]].shape)
    restore(model, arrays)
    if description and description.environment:
        as_network(model).environment = description.environment
    network, units = as_network(model), (description and description.value_units) or ValueUnits()
    if network.value_units != units:
        network.value_units = units
    return place.place(model)


def read_model(path: StrPath) -> tuple[Description, Arrays]:
    """What a file holds, without building it, so also for a user's own class."""
    with _open_model(model_file(path)) as archive, _errors_naming(archive.path):
        return _contents(archive, _description(archive))


def model_file(path: StrPath) -> Path:
    """The file that `path` means: a run folder, or a ChainerRL agent's folder, stands for its model.npz."""
    path = as_path(path)
    with contextlib.suppress(OSError):
        if path.is_dir():
            if not (path / "model.npz").exists():
                inner = min(path.glob("*/model.npz"), default=None)
                remedy = "give a model file, or the folder of a run" + (f", such as {inner.parent}" if inner else "")
                raise InputError(f"the folder {path} has no model.npz", remedy)
            return path / "model.npz"
    return path


@contextlib.contextmanager
def _open_model(path: Path) -> Iterator[Archive]:
    """A file of Stable-Baselines3 becomes one of ours in memory, and then meets the same checks."""
    with open_zip(path) as (archive, size):
        if sb3.is_saved_by_sb3(archive):
            require_bounded(path, archive, size)
            with _errors_naming(path), as_damage(path):
                description, arrays = sb3.read(path, archive)
            np.savez(content := io.BytesIO(), **arrays, **{ENTRY: np.array(description.to_json())})  # type: ignore[arg-type]
            archive = zipfile.ZipFile(content)
        yield Archive(path, archive, size)


@contextlib.contextmanager
def _errors_naming(path: StrPath) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(error).startswith(str(path)):
            raise
        raise InputError(f"{path}: {error.cause}", error.remedy) from None


def _description(archive: Archive) -> Description | None:
    if ENTRY not in archive.names:
        if len(archive.names) > _MAX_FOREIGN_ENTRIES:
            cause = f"it has {len(archive.names):,} entries, over the limit of {_MAX_FOREIGN_ENTRIES:,}"
            raise InputError(cause, "read it with Chainer's load_npz, and write it with chainerdqn.save_model")
        return None
    shape, dtype = archive.header(ENTRY)
    if shape or dtype.kind != "U" or dtype.itemsize > max(_MAX_DESCRIPTION_BYTES, archive.size):
        raise InputError(f"its entry {ENTRY} is not a short text", _SAVE_AGAIN)
    try:
        encoding = "utf-32-be" if dtype.str[0] == ">" else "utf-32-le"
        return Description.from_json(archive.read(ENTRY).tobytes().decode(encoding, "replace"))
    except InputError as error:
        raise InputError(f"its description cannot be used: {error.cause}", error.remedy or _SAVE_AGAIN) from None


def _numbers(archive: Archive, name: str) -> np.ndarray:
    # As float32, bytes take four times their size.
    if math.prod(archive.header(name).shape) > max(MAX_BYTES // 4, archive.size):
        raise InputError(f"{name!r} would take over {MAX_BYTES:,} bytes", "give a smaller model")
    array = archive.read(name)
    require_weights(name, array)
    return array


def _contents(archive: Archive, description: Description | None) -> tuple[Description, Arrays]:
    """A file with no description is recognised by the names of its entries."""
    if description:
        return description, {name: _numbers(archive, name) for name in archive.names if name != ENTRY}
    names = set(archive.names)
    for layout in candidates(names):
        prefix = find_prefix(layout.names, names)
        if prefix is None:
            continue
        under_prefix = {name.removeprefix(prefix) for name in names if name.startswith(prefix)}
        if surplus := under_prefix - set(layout.names):
            raise InputError(f"it has the entry {prefix + min(surplus)!r} beside those of a known network", LOAD_INTO)
        arrays = {ours: _numbers(archive, prefix + theirs) for theirs, ours in layout.names.items() if ours}
        try:
            return layout.describe(arrays), arrays
        except InputError as error:
            raise InputError(f"{error}", _SAVE_AGAIN) from None
    raise why_unknown({name: archive.header(name).shape for name in archive.names})


def _arrays_for(model: chainer.Link, archive: Archive, description: Description | None) -> Arrays:
    """In a file with no description, the model's own names come before those of any network that we know."""
    wanted = [] if description else list(arrays_of(model))
    prefix = find_prefix(wanted, set(archive.names)) if wanted else None
    if prefix is None:
        return _contents(archive, description)[1]
    return {name: _numbers(archive, prefix + name) for name in wanted}


def _check_fit(model: chainer.Link, arrays: Arrays) -> None:
    expected = arrays_of(model)
    for name, array in expected.items():
        if name not in arrays:
            raise InputError(f"it lacks {name}, which this network needs", _SAME_NETWORK)
        is_lazy = array.dtype.hasobject
        if not is_lazy and arrays[name].shape != array.shape:
            cause = f"{name} has shape {arrays[name].shape}, where this network needs {array.shape}"
            raise InputError(cause, f"{_SAME_NETWORK}, for as many actions")
    if surplus := arrays.keys() - expected.keys():
        raise InputError(f"it has {min(surplus)!r}, which this network lacks", _SAME_NETWORK)


def _with_quantiles_of(model: chainer.Link, arrays: Arrays, description: Description | None) -> Arrays:
    """A file's arrays for a model with another number of quantiles, each of which starts at the mean of the file's.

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
        raise InputError(cause, f"{_SAME_NETWORK}, for as many actions")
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
