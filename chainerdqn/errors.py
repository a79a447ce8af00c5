"""The errors, under the module name that the first release's tracebacks showed."""

from chainerdqn._support.errors import InputError, RunError

__all__ = ["InputError", "RunError"]
