"""Starting, driving, saving and resuming a run."""

from chainerdqn.training.callbacks import Callback
from chainerdqn.training.driver import Interrupted, Run
from chainerdqn.training.runs import resume, train

__all__ = ["Callback", "Interrupted", "Run", "resume", "train"]
