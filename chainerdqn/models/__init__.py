"""Model files: plain Chainer .npz archives, with one entry of JSON that says what they hold."""

from pathlib import Path

from chainerdqn.models.files import load_model, save_model

SHIPPED_AGENT = Path(__file__).with_name("quick_mspacman.npz")

__all__ = ["SHIPPED_AGENT", "load_model", "save_model"]
