"""The name under which the emulator itself offered atari-py's interface."""

from atari_py import ALEInterface

__all__ = ["ALEInterface"]
