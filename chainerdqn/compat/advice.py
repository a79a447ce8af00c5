"""What an old program's user is told: notices, and after a known error's traceback, the edit to make."""

import contextlib
import functools
import importlib.util
import os
import re
import sys
from types import TracebackType

from chainerdqn._support.errors import install_command
from chainerdqn._support.system import CAN_FORK
from chainerdqn.compat import moved

# "2" if the program is Python 2. Its child processes inherit the answer.
PYTHON_VARIABLE = "CHAINERDQN_COMPAT_PYTHON"
_PYTHON_2 = "this looks like Python 2; start it as chainerdqn run --python 2 PROGRAM"
_OR_PYTHON_2 = "; for Python 2, pass --python 2"
NO_FORK = "needs fork, which Windows lacks; run the program in WSL, or on Linux"
_PYTHON_2_MODULES = "cPickle|Queue|StringIO|cStringIO|ConfigParser|Tkinter|urllib2|thread|__builtin__"

# The start of "ErrorType: message", and what to do.
REMEDIES = {
    r"SyntaxError: (Missing parentheses in call|multiple exception types|leading zeros|.* cannot be paren)": _PYTHON_2,
    r"NameError: name '(xrange|raw_input|unicode|basestring|long|reduce|unichr|execfile)'": _PYTHON_2,
    r"AttributeError: .* no attribute '(iteritems|itervalues|iterkeys|has_key|maxint)'": _PYTHON_2,
    rf"ModuleNotFoundError: No module named '({_PYTHON_2_MODULES})'": _PYTHON_2,
    r"(Type|Attribute)Error: .*'(map|zip|filter|range|dict_keys|dict_values|dict_items)'": _PYTHON_2,
    r"SyntaxError: .*\basync\b": "async is a keyword now; start the program with chainerdqn run, or rename it",
    r"SyntaxError: .*(<>|`|\bur['\"]|\braise \w+,)|TabError": _PYTHON_2,
    r"BytesWarning|TypeError: .*(bytes.*\bstr\b|\bstr\b.*bytes|Strings must be encoded)": (
        "bytes and text no longer mix; write bytes(text, 'utf-8') or data.decode('utf-8') there, or b before a literal"
    ),
    r"UnicodeDecodeError: .* byte 0x(80|93) in position 0|UnsupportedOperation: can't do nonzero": (
        'open that file with mode "rb"'
    ),
    r"ImportError: bad magic number": "that .pyc file is another Python's; delete it, or bring back its .py file",
    r"TypeError: ('float' object cannot be interpreted as an integer|slice indices must|expected a sequence of int)": (
        "a size or an index is a float there; write // for /, or put int() around it" + _OR_PYTHON_2
    ),
    r"ModuleNotFoundError: No module named 'cv2'|RuntimeError: Cannot import cv2": "pip install opencv-python-headless",
    r"ModuleNotFoundError: No module named 'scipy'": "pip install scipy",
    r"ModuleNotFoundError: No module named 'skimage'": "pip install scikit-image",
    r"ModuleNotFoundError: No module named '(future|past)'": "pip install future",
    r"ModuleNotFoundError: No module named 'google(\.protobuf)?'": "pip install protobuf",
    r"ModuleNotFoundError: No module named '(distutils|pkg_resources)'": 'pip install "setuptools<82"',
    r"ModuleNotFoundError: No module named 'imp'": "Python 3.12 has no imp; use importlib, or Python 3.11",
    r"ModuleNotFoundError: No module named 'rlglue'": "RL-Glue is not offered; get the game from gym.make",
    r"ModuleNotFoundError: No module named 'pyglet'|AttributeError: 'Viewer' .* 'window'": (
        "Gym's viewer no longer draws with pyglet; keep to the shapes of gym.envs.classic_control.rendering"
    ),
    r"AttributeError: module 'PIL.Image' has no attribute 'ANTIALIAS'": "write Image.LANCZOS for Image.ANTIALIAS",
    r"ModuleNotFoundError: No module named 'gym\.|ImportError: .* from '(gym|gym\..*)'|AttributeError: module 'gym": (
        "that part of Gym is not offered; copy its class into your program, or remove its use"
    ),
    r"\w+Error: .*('chainerrl[.']|argument '((target_)?update_freq|eval_(freq|expl|n_)|n_runs'|episodic_update'))": (
        "another release of ChainerRL may have that; choose one from 0.1 to 0.8, as in chainerdqn run --chainerrl 0.4"
    ),
    r"(Type|Value)Error: .*\binvoke_before_training\b": "drop it, and give the extension an initialize method",
    r"InvalidType: [\s\S]*Actual: .*float64": "an array is float64 there; add .astype(np.float32) where it is made",
    r"OverflowError: Python integer .* out of bounds": "widen the array, or wrap the number: np.array(n).astype(dtype)",
    r"OverflowError: Python int too large": "NumPy's integers end at 64 bits; put int() around NumPy's there",
    r"(UFunc)?TypeError: Cannot cast (ufunc|scalar)": "give the other operand the array's dtype, with astype",
    r"TypeError: (ufunc 'floor_divide'|.*(//: .*complex|non-int of type 'numpy.bool|__round__ method))": (
        "NumPy no longer takes a complex number or a bool there; write z.real, or put int() around the bool"
    ),
    r"ValueError: Object arrays cannot be loaded": "if you trust the file, pass allow_pickle=True to np.load",
    r"TypeError: Population must be a sequence": "give random.sample a list: put list() around its first argument",
}
if not CAN_FORK:
    _FORKING = (
        r"AttributeError: module 'os' has no attribute 'fork'|ValueError: cannot find context for 'fork'"
        r"|RuntimeError: \s*An attempt has been made to start a new process"
    )
    REMEDIES[_FORKING] = f"this {NO_FORK}"
    REMEDIES[r"\w+Error: Can't (pickle|get) (local object|<function <lambda>)"] = f"giving that to a process {NO_FORK}"
_hidden_files: set[str] = set()


@functools.cache
def notice(text: str) -> None:
    """Print `text` once."""
    with contextlib.suppress(OSError):
        print(f"chainerdqn: {text}", file=sys.stderr)


def remedy(error: BaseException) -> str | None:
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        text += f" {error.text}"
    edits = (edit for pattern, edit in REMEDIES.items() if re.match(pattern, text))
    is_python_2 = os.environ.get(PYTHON_VARIABLE) == "2"
    if is_python_2:
        edits = (edit.removesuffix(_OR_PYTHON_2) for edit in edits if edit != _PYTHON_2)
    elif importlib.util.find_spec("fissix") is None:
        edits = (edit + f", after {install_command('compat')}" * ("--python 2" in edit) for edit in edits)
    return next(edits, None) or moved.hint(error)


def hide_frames(*files: str) -> None:
    """Leave out of the last traceback each frame whose file's name starts with one of these."""
    _hidden_files.update(files)


def _drop_hidden_frames(error: BaseException | None) -> None:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        trace, kept = error.__traceback__, []
        while trace:
            kept += [] if trace.tb_frame.f_code.co_filename.startswith(tuple(_hidden_files)) else [trace]
            trace = trace.tb_next
        for entry in reversed(kept):
            trace = TracebackType(trace, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        error.__traceback__ = trace
        error = error.__cause__ or error.__context__


def install() -> None:
    show = sys.excepthook

    def show_with_remedy(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        if _hidden_files:
            _drop_hidden_frames(error)
            trace = error.__traceback__
        show(kind, error, trace)
        if edit := remedy(error):
            notice(edit)

    sys.excepthook = show_with_remedy
