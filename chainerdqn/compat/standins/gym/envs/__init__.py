from . import atari, classic_control, ids
from .registration import make, register, registry, spec

__all__ = ["atari", "classic_control", "make", "register", "registry", "spec"]

ids.register_all()
