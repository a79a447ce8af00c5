"""Putting our stand-ins on the import path, and mending a library as soon as it has been imported."""

import importlib.util
import pkgutil
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

STAND_INS = Path(__file__).with_name("standins")
WITHOUT_GPU = Path(__file__).with_name("without_gpu")


def offer(*folders: Path) -> None:
    """They come before installed packages, and after the program's own folder, which may hold its own Gym."""
    installed = (place for place, entry in enumerate(sys.path) if entry.endswith(("site-packages", "dist-packages")))
    place = next(installed, len(sys.path))
    sys.path[place:place] = [str(folder) for folder in folders if str(folder) not in sys.path]


def forget(package: str) -> None:
    for name in [name for name in sys.modules if name.partition(".")[0] == package]:
        del sys.modules[name]


def alias(module: ModuleType, *names: str) -> None:
    """Let `import name` give `module`, for libraries that spread over more files than their stand-ins do."""
    for name in names:
        sys.modules[name] = module
        parent, _, child = name.rpartition(".")
        if parent:
            setattr(sys.modules[parent], child, module)


def after_import(library: str, mender: str) -> None:
    """Call the function that `mender` names, as module:function, once `library` is imported, which may be now."""
    watcher = _Watcher(library, mender)
    if library in sys.modules:
        watcher.mend()
    else:
        sys.meta_path.insert(0, watcher)


class _Watcher:
    """A finder that asks the other finders, and a loader that hands over to theirs."""

    def __init__(self, library: str, mender: str) -> None:
        self._library, self._mender, self._is_asking = library, mender, False
        self._loader: Any = None

    def mend(self) -> None:
        pkgutil.resolve_name(self._mender)()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self._library or self._is_asking:
            return None
        self._is_asking = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._is_asking = False
        if spec and spec.loader:
            self._loader, spec.loader = spec.loader, self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__spec__.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        self.mend()
        self._library = ""
