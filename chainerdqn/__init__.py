"""Deep Q-learning on Chainer and CuPy, with a Cython hot path."""

import importlib
from typing import TYPE_CHECKING, Any

from chainerdqn._support import bootstrap
from chainerdqn._support.errors import InputError, RunError

if TYPE_CHECKING:
    from chainerdqn.evaluation.agent import load_agent
    from chainerdqn.evaluation.episodes import evaluate
    from chainerdqn.evaluation.onnx import export_onnx
    from chainerdqn.evaluation.playback import play
    from chainerdqn.evaluation.recording import record
    from chainerdqn.models import load_model, save_model
    from chainerdqn.studies.comparison import compare
    from chainerdqn.studies.plots import plot
    from chainerdqn.studies.seeds import resume_seeds, train_seeds
    from chainerdqn.training import Callback, resume, train

__version__ = "0.2.0"
__all__ = [
    "Callback",
    "InputError",
    "RunError",
    "compare",
    "evaluate",
    "export_onnx",
    "load_agent",
    "load_model",
    "play",
    "plot",
    "record",
    "resume",
    "resume_seeds",
    "save_model",
    "train",
    "train_seeds",
]

# Imported on first use, so that `chainerdqn.replay` and `chainerdqn.envs` work without loading Chainer.
_MODULES = ("agent", "compat", "envs", "legacy", "replay")
_HOMES = {
    "Callback": "training",
    "compare": "studies.comparison",
    "evaluate": "evaluation.episodes",
    "export_onnx": "evaluation.onnx",
    "load_agent": "evaluation.agent",
    "load_model": "models",
    "play": "evaluation.playback",
    "plot": "studies.plots",
    "record": "evaluation.recording",
    "resume": "training",
    "resume_seeds": "studies.seeds",
    "save_model": "models",
    "train": "training",
    "train_seeds": "studies.seeds",
}

bootstrap.expose_bundled_chainer()


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"chainerdqn.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'chainerdqn' has no attribute {name!r}")
    bootstrap.require_chainer()
    return getattr(importlib.import_module(f"chainerdqn.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*__all__, *_MODULES, "__version__"])
