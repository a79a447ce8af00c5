"""Starting, driving, saving and resuming a run."""

from chainerdqn.training.runs import Interrupted, Run, resume, train

__all__ = ["Interrupted", "Run", "resume", "train"]
