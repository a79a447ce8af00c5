"""Build step: fetch Chainer's source release and make it import on today's NumPy and setuptools.

Chainer has no wheel and its setup.py fails under current setuptools, so it cannot be a dependency.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

VERSION = "7.8.1"
SHA256 = "179f06176f8d7a42385bc7811956db04e68213cfe30f5081491b9e2b6ff70de8"
OFFLINE_VARIABLE = "CHAINERDQN_CHAINER_SDIST"

# File, pattern, replacement.
EDITS = [
    # The check needs numpy.distutils and pkg_resources, and only warns about CuPy versions of 2020.
    ("chainer/__init__.py", r"(?m)^.*_environment_check.*\n", ""),
    ("chainer/functions/array/as_strided.py", r"np\.sctypes\['int'\]", "(np.int8, np.int16, np.int32, np.int64)"),
    ("chainer/functions/array/as_strided.py", r"np\.sctypes\['float'\]", "(np.float16, np.float32, np.float64)"),
    ("chainer/functions/array/resize_images.py", r"numpy\.float\b", "float"),
    ("chainer/testing/helper.py", r"(?m)^import pkg_resources\n", ""),
    ("chainer/testing/helper.py", r"(?m)^(?=    ws = pkg_resources)", "    import pkg_resources\n"),
    # CuPy 14 has no cuDNN, so the advice to reinstall it with cuDNN cannot be followed.
    ("chainer/backends/cuda.py", r"(?m)^(?=        libcudnn = object\(\))", "        _cudnn_disabled_by_user = True\n"),
]


def bundle(folder: Path) -> None:
    """Fill `folder` with the packages `chainer` and `chainerx`, and their licence."""
    with tempfile.TemporaryDirectory() as scratch:
        with tarfile.open(fetch(Path(scratch))) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)
            archive.extractall(scratch)
        source = Path(scratch, f"chainer-{VERSION}")
        for name, pattern, replacement in EDITS:
            edit(source / name, pattern, replacement)
        shutil.rmtree(folder, ignore_errors=True)
        for package in ("chainer", "chainerx"):
            shutil.copytree(source / package, folder / package)
        shutil.copy(source / "LICENSE", folder / "chainer" / "LICENSE")


def fetch(scratch: Path) -> Path:
    given = os.environ.get(OFFLINE_VARIABLE)
    archive = Path(given) if given else download(scratch)
    if not archive.is_file() or hashlib.sha256(archive.read_bytes()).hexdigest() != SHA256:
        raise SystemExit(f"error: {archive} is not chainer-{VERSION}.tar.gz; get the file with SHA-256 {SHA256}")
    return archive


def download(scratch: Path) -> Path:
    requirements = scratch / "requirements.txt"
    requirements.write_text(f"chainer=={VERSION} --hash=sha256:{SHA256}\n")
    environment = dict(os.environ)
    if uv_index := environment.get("UV_DEFAULT_INDEX") or environment.get("UV_INDEX_URL"):
        environment.setdefault("PIP_INDEX_URL", uv_index)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-build-isolation"]
    command += ["--no-binary", "chainer", "--dest", str(scratch), "--requirement", str(requirements)]
    if subprocess.run(command, env=environment).returncode:
        raise SystemExit(
            f"error: could not fetch Chainer {VERSION} from the package index; "
            f"to build offline, set {OFFLINE_VARIABLE} to the path of chainer-{VERSION}.tar.gz"
        )
    return scratch / f"chainer-{VERSION}.tar.gz"


def edit(file: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, file.read_text(encoding="utf-8"))
    if not count:
        raise SystemExit(f"error: {pattern!r} matches nothing in Chainer's {file.name}; update EDITS")
    file.write_text(text, encoding="utf-8")
