"""Build step: fetch the source releases of Chainer and ChainerRL, and mend them for today's libraries.

Chainer has no wheel and its setup.py fails under current setuptools, and ChainerRL requires it and Gym.
So neither can be a dependency.
"""

import hashlib
import os
import re
import runpy
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import NamedTuple

EDITS = runpy.run_path(str(Path(__file__).with_name("bundle_edits.py")))["EDITS"]

# pip asks a source release's build backend for its name before it saves the file. This one, which pip finds in place
# of setuptools, answers from PKG-INFO, so that the release's setup.py never runs.
BACKEND = """
import email, pathlib, shutil

class __legacy__:
    @staticmethod
    def prepare_metadata_for_build_wheel(metadata_directory, config_settings=None):
        fields = email.message_from_bytes(pathlib.Path("PKG-INFO").read_bytes())
        (record := pathlib.Path(metadata_directory, "{Name}-{Version}.dist-info".format_map(fields))).mkdir()
        shutil.copy("PKG-INFO", record / "METADATA")
        return record.name
"""


class Release(NamedTuple):
    name: str
    version: str
    sha256: str
    packages: tuple[str, ...]
    subfolder: str

    @property
    def stem(self) -> str:
        return f"{self.name}-{self.version}"

    @property
    def offline_variable(self) -> str:
        return f"CHAINERDQN_{self.name.upper()}_SDIST"


CHAINER = Release(
    "chainer", "7.8.1", "179f06176f8d7a42385bc7811956db04e68213cfe30f5081491b9e2b6ff70de8", ("chainer", "chainerx"), ""
)
# No import can name a folder with a hyphen, so only `compat.enable()` exposes this one.
CHAINERRL = Release(
    "chainerrl",
    "0.8.0",
    "ee153b891360f35f88ab19017b4b5cad66f2df1cbf77dfb3cd66e4fd63a677b0",
    ("chainerrl",),
    "compat-only",
)


def bundle(folder: Path) -> None:
    """Fill `folder` with the packages and their licences."""
    with tempfile.TemporaryDirectory() as scratch:
        sources = {release: unpack(release, Path(scratch)) for release in (CHAINER, CHAINERRL)}
        shutil.rmtree(folder, ignore_errors=True)
        for release, source in sources.items():
            place = folder / release.subfolder
            for package in release.packages:
                shutil.copytree(source / package, place / package)
            shutil.copy(source / "LICENSE", place / release.name / "LICENSE")
            announce(release, place)


def announce(release: Release, place: Path) -> None:
    """Let pip see the release. With no list of files here, pip refuses to uninstall it and names the installer."""
    record = place / f"{release.stem}.dist-info"
    record.mkdir()
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {release.name}\nVersion: {release.version}\n")
    (record / "INSTALLER").write_text("chainerdqn\n")


def unpack(release: Release, scratch: Path) -> Path:
    with tarfile.open(fetch(release, scratch)) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(scratch)
    for name, pattern, replacement in EDITS[release.name]:
        edit(scratch / release.stem / release.name / name, pattern, replacement)
    return scratch / release.stem


def fetch(release: Release, scratch: Path) -> Path:
    given = os.environ.get(release.offline_variable)
    archive = Path(given) if given else download(release, scratch)
    if not archive.is_file() or hashlib.sha256(archive.read_bytes()).hexdigest() != release.sha256:
        raise SystemExit(f"error: {archive} is not {release.stem}.tar.gz; get the file with SHA-256 {release.sha256}")
    return archive


def download(release: Release, scratch: Path) -> Path:
    """Through pip, which knows the user's indexes, proxies and credentials."""
    requirements, backend = scratch / "requirements.txt", scratch / "backend" / "setuptools"
    backend.mkdir(parents=True, exist_ok=True)
    (backend / "__init__.py").touch()
    (backend / "build_meta.py").write_text(BACKEND)
    requirements.write_text(f"{release.name}=={release.version} --hash=sha256:{release.sha256}\n")
    environment = dict(os.environ)
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(backend.parent), os.environ.get("PYTHONPATH")]))
    if uv_index := environment.get("UV_DEFAULT_INDEX") or environment.get("UV_INDEX_URL"):
        environment.setdefault("PIP_INDEX_URL", uv_index)
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--use-pep517", "--no-build-isolation"]
    command += ["--no-binary", release.name, "--dest", str(scratch), "--requirement", str(requirements)]
    if subprocess.run(command, env=environment).returncode:
        raise SystemExit(
            f"error: pip could not fetch {release.name} {release.version}, for the reason above; "
            f"to build offline, set {release.offline_variable} to the path of {release.stem}.tar.gz"
        )
    return scratch / f"{release.stem}.tar.gz"


def edit(file: Path, pattern: str, replacement: str) -> None:
    text, count = re.subn(pattern, replacement, file.read_text(encoding="utf-8"))
    if not count:
        raise SystemExit(f"error: {pattern!r} matches nothing in {file.name}; update ext/bundle_edits.py")
    file.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    bundle(Path(__file__).parents[1] / "chainerdqn" / "_bundled")
