"""Facts about the installation or a model file, for people and bug reports."""

import platform
from importlib import metadata
from pathlib import Path

import chainer

import chainerdqn
from chainerdqn import ops
from chainerdqn._support.files import StrPath
from chainerdqn.evaluation.scores import describe
from chainerdqn.models.description import Description
from chainerdqn.models.reading import load_model, model_file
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
    model = load_model(path)
    description = Description.of(model)
    network = model[0] if description.agents else model
    facts = {
        "file": str(model_file(path)),
        "network": type(network).__name__
        + (f", one for each of {description.agents} goals" if description.agents else ""),
        "parameters": f"{model.count_params():,}",
        "observations": str(description.qnetwork.observation if description.qnetwork else (3, *network.screen)),
        "actions": str(network.actions),
        "layers": ", ".join(
            f"{name[1:-2]} {part.shape}" for name, part in network.namedparams() if name.endswith("/W")
        ),
    }
    return facts | ({"environment": describe(description.environment)} if description.environment else {})
