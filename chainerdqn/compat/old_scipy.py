"""The picture functions of SciPy 1.1's `scipy.misc`, over Pillow as they were."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np
from PIL import Image

from chainerdqn._support.errors import InputError
from chainerdqn.compat.old_python import alias


def bytescale(data: Any, cmin: Any = None, cmax: Any = None, high: int = 255, low: int = 0) -> np.ndarray:
    """Anything but bytes is stretched over the whole range, which old models learnt to expect."""
    if data.dtype == np.uint8:
        return data
    darkest, brightest = data.min() if cmin is None else cmin, data.max() if cmax is None else cmax
    stretched = (data - darkest) * ((high - low) / float(brightest - darkest or 1)) + low
    return (np.clip(stretched, low, high) + 0.5).astype(np.uint8)


def toimage(
    arr: Any,
    high: int = 255,
    low: int = 0,
    cmin: Any = None,
    cmax: Any = None,
    *,
    mode: str | None = None,
    channel_axis: int | None = None,
) -> Image.Image:
    pixels = np.asarray(arr)
    if mode not in (None, "F", "L", "RGB", "RGBA"):
        raise InputError(f"scipy.misc's mode {mode!r} is not offered; use PIL.Image.fromarray")
    if pixels.ndim == 3 and (3 in pixels.shape or 4 in pixels.shape):
        axis = pixels.shape.index(3 if 3 in pixels.shape else 4) if channel_axis is None else channel_axis
        pixels = np.moveaxis(pixels, axis, 2)
    elif pixels.ndim != 2:
        raise InputError(f"an array of shape {pixels.shape} is no picture; give two axes, or a third of 3 or 4 colours")
    return Image.fromarray(pixels.astype(np.float32) if mode == "F" else bytescale(pixels, cmin, cmax, high, low))


def fromimage(im: Image.Image, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    if mode or im.mode == "P":
        im = im.convert(mode or ("RGBA" if "transparency" in im.info else "RGB"))
    return np.array(im.convert("F") if flatten else im.convert("L") if im.mode == "1" else im)


def imresize(arr: Any, size: Any, interp: str = "bilinear", mode: str | None = None) -> np.ndarray:
    """`size` is (height, width), a fraction, or a whole number of percent."""
    image = toimage(arr, mode=mode)
    if np.ndim(size) == 0:
        fraction = size / 100 if isinstance(size, int | np.integer) else size
        size = int(image.height * fraction), int(image.width * fraction)
    return np.array(
        image.resize((size[1], size[0]), Image.Resampling["BICUBIC" if interp == "cubic" else interp.upper()])
    )


def imread(name: Any, flatten: bool = False, mode: str | None = None) -> np.ndarray:
    with Image.open(name) as image:
        return fromimage(image, flatten, mode)


def imsave(name: Any, arr: Any, format: str | None = None) -> None:
    toimage(arr, channel_axis=2).save(name, format)


def _moved_to_special(name: str) -> Any:
    if name not in ("logsumexp", "comb", "factorial"):
        raise AttributeError(f"module 'scipy.misc' has no attribute {name!r}")
    return getattr(importlib.import_module("scipy.special"), name)


def install(_: ModuleType) -> None:
    misc = ModuleType("scipy.misc")
    functions = bytescale, toimage, fromimage, imresize, imread, imsave
    vars(misc).update({function.__name__: function for function in functions}, __getattr__=_moved_to_special)
    alias(misc, "scipy.misc")
