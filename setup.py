"""Compiles ext/*.pyx into chainerdqn/_ext and bundles Chainer. The metadata is in pyproject.toml."""

import runpy
import shutil
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_py import build_py

BUNDLE = Path("chainerdqn", "_bundled")
CUDA_SOURCE, CUDA_SHIPPED = Path("ext", "cuda"), Path("chainerdqn", "_ext", "cuda")


class BuildWithChainer(build_py):
    """Adds Chainer in a private folder, and a .pth file that puts the folder on the import path."""

    def run(self) -> None:
        super().run()
        if self.editable_mode:
            path_entry = folder = BUNDLE.resolve()
            wheel_root = Path(self.get_finalized_command("install").install_lib)
        else:
            wheel_root = Path(self.build_lib)
            path_entry, folder = BUNDLE, wheel_root / BUNDLE
        self.ship_cuda_source()
        runpy.run_path("ext/bundle_sources.py")["bundle"](folder)
        (wheel_root / "chainerdqn-chainer.pth").write_text(path_entry.as_posix() + "\n", encoding="utf-8")

    def ship_cuda_source(self) -> None:
        """CuPy compiles it on the user's machine, for the card that it finds."""
        if self.editable_mode:
            CUDA_SHIPPED.unlink(missing_ok=True)
            CUDA_SHIPPED.symlink_to(CUDA_SOURCE.resolve())
        else:
            shutil.copytree(CUDA_SOURCE, self.build_lib / CUDA_SHIPPED, dirs_exist_ok=True)


def extension(source: Path) -> Extension:
    return Extension(
        f"chainerdqn._ext.{source.stem}",
        [source.as_posix()],
        include_dirs=["ext", numpy.get_include()],
        depends=sorted(header.as_posix() for header in Path("ext").rglob("*.h")),
        define_macros=[(name, "NPY_2_0_API_VERSION") for name in ("NPY_NO_DEPRECATED_API", "NPY_TARGET_VERSION")],
        extra_compile_args=["-O3", "-g0"],
    )


setup(
    options={"build_ext": {"parallel": 4}},
    cmdclass={"build_py": BuildWithChainer},
    ext_modules=cythonize(
        [extension(source) for source in sorted(Path("ext").glob("*.pyx"))],
        build_dir="build/cython",
        include_path=["ext"],
        language_level=3,
    ),
)
