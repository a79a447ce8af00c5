"""Starting, driving, saving and resuming a run."""

from chainerdqn.training.callbacks import Callback
from chainerdqn.training.runs import resume, train
from chainerdqn.training.session import Interrupted, Run

__all__ = ["Callback", "Interrupted", "Run", "resume", "train"]
