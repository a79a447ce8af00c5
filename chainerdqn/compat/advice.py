"""What an old program's user is told: notices, and after a known error's traceback, the edit to make."""

import contextlib
import functools
import re
import sys
from types import TracebackType

_PYTHON_2 = "this is Python 2; convert the program's files: pip install fissix && python -m fissix -w *.py"
_PYTHON_2_MODULES = "cPickle|Queue|StringIO|cStringIO|ConfigParser|Tkinter|urllib2|thread|__builtin__"

# The start of "ErrorType: message", and what to do.
REMEDIES = {
    r"SyntaxError: (Missing parentheses in call|multiple exception types|leading zeros|.* cannot be paren)": _PYTHON_2,
    r"NameError: name '(xrange|raw_input|unicode|basestring|long|reduce|unichr|execfile)'": _PYTHON_2,
    r"AttributeError: .* no attribute '(iteritems|itervalues|iterkeys|has_key|maxint)'": _PYTHON_2,
    rf"ModuleNotFoundError: No module named '({_PYTHON_2_MODULES})'": _PYTHON_2,
    r"(Type|Attribute)Error: .*'(map|zip|filter|range|dict_keys|dict_values|dict_items)'": _PYTHON_2,
    r"SyntaxError: .*\basync\b": "async is a keyword now; rename it, as ChainerRL did to async_",
    r"SyntaxError: .*(<>|`|\bur['\"]|\braise \w+,)": _PYTHON_2,
    r"TabError": "Python 3 does not mix tabs and spaces; replace each tab in that file with eight spaces",
    r"TypeError: ('float' object cannot be interpreted as an integer|slice indices must be integers)": (
        "a size or an index is a float there; write // for /, or put int() around it"
    ),
    r"ModuleNotFoundError: No module named 'cv2'|RuntimeError: Cannot import cv2": "pip install opencv-python-headless",
    r"ModuleNotFoundError: No module named 'scipy'": "pip install scipy",
    r"ModuleNotFoundError: No module named 'skimage'": "pip install scikit-image",
    r"ModuleNotFoundError: No module named '(future|past)'": "pip install future",
    r"ModuleNotFoundError: No module named 'google(\.protobuf)?'": "pip install protobuf",
    r"ModuleNotFoundError: No module named '(distutils|pkg_resources)'": 'pip install "setuptools<82"',
    r"ModuleNotFoundError: No module named 'imp'": "Python 3.12 has no imp; use importlib, or Python 3.11",
    r"ModuleNotFoundError: No module named 'rlglue'": "RL-Glue is not offered; get the game from gym.make",
    r"AttributeError: module 'gym.envs.viewer'": (
        "Gym's drawing of shapes is not offered; drop the call of render(), or show an array with SimpleImageViewer"
    ),
    r"AttributeError: module 'PIL.Image' has no attribute 'ANTIALIAS'": "write Image.LANCZOS for Image.ANTIALIAS",
    r"ModuleNotFoundError: No module named 'gym\.|ImportError: .* from '(gym|gym\..*)'|AttributeError: module 'gym": (
        "that part of Gym is not offered; copy its class into your program, or remove its use"
    ),
    r"AttributeError: module 'chainer.functions' has no attribute '[A-Z]": (
        "Chainer's function classes are gone; call the function, as in F.relu(x) for F.ReLU()(x)"
    ),
    r"(Type|Value)Error: .*\binvoke_before_training\b": "drop it, and give the extension an initialize method",
    r"InvalidType: [\s\S]*Actual: .*float64": "an array is float64 there; add .astype(np.float32) where it is made",
    r"OverflowError: Python integer .* out of bounds": "widen the array, or wrap the number: np.array(n).astype(dtype)",
    r"OverflowError: Python int too large": "NumPy's integers end at 64 bits; put int() around NumPy's there",
    r"(UFunc)?TypeError: Cannot cast (ufunc|scalar)": "give the other operand the array's dtype, with astype",
    r"TypeError: (ufunc 'floor_divide'|.*(//: .*complex|non-int of type 'numpy.bool|__round__ method))": (
        "NumPy no longer takes a complex number or a bool there; write z.real, or put int() around the bool"
    ),
    r"IndexError: only integers, slices": "put int() around a float index, or tuple() around a list of slices",
    r"ValueError: Object arrays cannot be loaded": "if you trust the file, pass allow_pickle=True to np.load",
    r"TypeError: Population must be a sequence": "give random.sample a list: put list() around its first argument",
}


@functools.cache
def notice(text: str) -> None:
    """Print `text` once."""
    with contextlib.suppress(OSError):
        print(f"chainerdqn: {text}", file=sys.stderr)


def remedy(error: BaseException) -> str | None:
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        text += f" {error.text}"
    return next((edit for pattern, edit in REMEDIES.items() if re.match(pattern, text)), None)


def install() -> None:
    show = sys.excepthook

    def show_with_remedy(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        show(kind, error, trace)
        if edit := remedy(error):
            notice(edit)

    sys.excepthook = show_with_remedy
