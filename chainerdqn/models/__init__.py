"""Model files: plain Chainer .npz archives, with one entry of JSON that says what they hold."""

from chainerdqn.models.reading import load_model
from chainerdqn.models.writing import save_model

__all__ = ["load_model", "save_model"]
