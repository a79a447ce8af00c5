from . import atari, classic_control, ids, toy_text, viewer
from .registration import make, register, registry, spec

__all__ = ["atari", "classic_control", "make", "register", "registry", "spec", "toy_text", "viewer"]

ids.register_all()
