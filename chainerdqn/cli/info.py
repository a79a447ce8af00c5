"""Facts about the installation or a model file, for people and bug reports."""

import platform
from importlib import metadata
from pathlib import Path

import chainer

import chainerdqn
from chainerdqn import ops
from chainerdqn._support.files import StrPath
from chainerdqn.models.reading import load_model, model_file, read_model
from chainerdqn.ops.devices import select_device


def about_installation() -> dict[str, str]:
    home = "bundled" if "_bundled" in Path(chainer.__file__).parts else "separately installed"
    return {
        "chainerdqn": chainerdqn.__version__,
        "python": platform.python_version(),
        "chainer": f"{chainer.__version__} ({home})",
        **{name: metadata.version(name) for name in ("numpy", "gymnasium", "ale-py")},
        "device": select_device("auto").description,
        "kernels": ops.instruction_set() if ops.kernels_enabled() else "off (stock Chainer)",
        "threads": str(ops.get_threads()),
    }


def about_model(path: StrPath) -> dict[str, str]:
    description, arrays = read_model(path)
    name = f"your own class {description.custom}"
    facts = {"file": str(model_file(path)), "network": name, "parameters": f"{sum(a.size for a in arrays.values()):,}"}
    if description.layout:
        model = load_model(path)
        network = model[0] if description.agents else model
        facts["network"], facts["parameters"] = type(network).__name__, f"{model.count_params():,}"
        facts |= {"observations": str(network.observation_shape), "actions": str(network.layout.actions)}
        arrays = {name[1:]: parameter for name, parameter in network.namedparams()}
    if description.agents:
        facts["network"] += f", one for each of {description.agents} goals"
    facts["layers"] = ", ".join(f"{name[:-2]} {array.shape}" for name, array in arrays.items() if name.endswith("/W"))
    if spec := description.environment:
        facts |= {"environment": spec.describe(), "input": spec.describe_observations()}
    return facts
