"""Calls `enable()` as Python starts. Any other Python that the program starts reads this file too."""

import os
import sys

_folder = os.path.dirname(__file__)
sys.path[:] = [entry for entry in sys.path if entry != _folder]

if os.environ.get("CHAINERDQN_COMPAT_PREFIX") == sys.prefix:
    import chainerdqn.compat

    chainerdqn.compat.enable()

# Hand over to the file that this one hides. If there is none, Python ignores the ImportError.
del sys.modules["sitecustomize"]
__import__("sitecustomize")
