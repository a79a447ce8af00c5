"""Reading an .npz that nobody vouches for: headers first, sizes checked, nothing unpickled."""

import contextlib
import math
import os
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
from numpy.lib import format as npy

from chainerdqn._support.errors import InputError, first_line
from chainerdqn._support.files import StrPath, open_regular

# What a compressed file may unpack to. We write uncompressed files, which may have any size.
MAX_BYTES = 2**30
_CONVERT = "give an .npz written by chainerdqn or by Chainer's save_npz"
_RUN_ONCE = "Chainer writes one for a layer that has not run yet, so save the model again after a forward pass"
_FOREIGN = {
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"\x80\x02\x8a\x0a": f"is a PyTorch file; {_CONVERT}",
    b"\x80": f"is a pickle, which is never opened since it can run code; {_CONVERT}",
    b"\x93NUMPY": f"is a single .npy array; {_CONVERT}",
    b"\x89HDF": "is an HDF5 file; load it with Chainer's load_hdf5 and save it with save_npz",
    b"\x1f\x8b": "is gzip-compressed; unpack it first",
    b"<": "is a web page, probably from a failed download; fetch the file itself",
}


class Header(NamedTuple):
    shape: tuple[int, ...]
    dtype: np.dtype


class Archive:
    """An open .npz of `size` bytes. Nothing in it is trusted to take more than MAX_BYTES or that size."""

    def __init__(self, path: StrPath, archive: zipfile.ZipFile, size: int) -> None:
        self.path, self.size, self._zip = path, size, archive
        members = archive.infolist()
        if any(member.filename.endswith("data.pkl") for member in members):
            raise InputError(f"{path} is a PyTorch file", _CONVERT)
        require_bounded(path, archive, size)
        self._members = {member.filename[:-4]: member for member in members if member.filename.endswith(".npy")}
        if not self._members:
            raise InputError(f"{path} is a zip archive with no arrays in it", f"unpack it, or {_CONVERT}")
        self.names = list(self._members)

    def header(self, name: str) -> Header:
        with self._open(name) as (_, header):
            return header

    def read(self, name: str) -> np.ndarray:
        with self._open(name) as (entry, _):
            entry.seek(0)
            return npy.read_array(entry, allow_pickle=False)

    @contextlib.contextmanager
    def _open(self, name: str) -> Iterator[tuple[IO[bytes], Header]]:
        member = self._members[name]
        with as_damage(self.path), warnings.catch_warnings():
            # NumPy warns of headers written by Python 2, and reads them well.
            warnings.simplefilter("ignore")
            with self._zip.open(member) as entry:
                first_version = npy.read_magic(entry) == (1, 0)
                shape, _, dtype = (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(entry)
                if dtype.hasobject:
                    raise InputError(f"{self.path}: {name!r} is a pickled object, which is never opened", _RUN_ONCE)
                if entry.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
                    raise ValueError(f"{name!r} is not as long as its header says")
                yield entry, Header(shape, dtype)


@contextlib.contextmanager
def open_archive(path: StrPath) -> Iterator[Archive]:
    with open_zip(path) as (archive, size):
        yield Archive(path, archive, size)


@contextlib.contextmanager
def open_zip(path: StrPath) -> Iterator[tuple[zipfile.ZipFile, int]]:
    """Open a zip archive and tell its size, or say what kind of file it is instead."""
    with open_regular(path) as file:
        start = file.read(32)
        if not start:
            raise InputError(f"{path} is empty", "copy or save it again")
        if not start.startswith(b"PK"):
            known = (what for magic, what in _FOREIGN.items() if start.startswith(magic))
            raise InputError(f"{path} {next(known, f'is not an .npz file; {_CONVERT}')}")
        with as_damage(path):
            archive = zipfile.ZipFile(file)
        with archive:
            yield archive, os.fstat(file.fileno()).st_size


def require_bounded(name: object, archive: zipfile.ZipFile, size: int) -> None:
    """Refuse an archive of `size` bytes that could unpack to more than MAX_BYTES and that size."""
    if (unpacked := sum(member.file_size for member in archive.infolist())) > max(MAX_BYTES, size):
        remedy = "if you trust it, save it again with no compression"
        raise InputError(f"{name} unpacks to {unpacked:,} bytes, over the limit of {MAX_BYTES:,}", remedy)
    # Python inflates bzip2 and LZMA without bound.
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in archive.infolist()):
        raise InputError(f"{name} is damaged, or has a compression that is not read", "copy or save it again")


def require_weights(name: str, array: np.ndarray) -> None:
    """Refuse an array that no model file may hold. Writing and reading both ask here."""
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name!r} holds {array.dtype} values, not real numbers", "keep them out of the model")
    with np.errstate(all="ignore"):
        if not np.isfinite(array.astype(np.float32, copy=False) if array.itemsize > 4 else array).all():
            raise InputError(f"{name!r} holds NaN or infinity, so training had diverged", "use an earlier model")


@contextlib.contextmanager
def as_damage(path: StrPath) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # zipfile, zlib and NumPy's header parser raise a dozen kinds between them
        raise InputError(f"{path} is cut short or damaged ({first_line(error)})", "copy or save it again") from None
