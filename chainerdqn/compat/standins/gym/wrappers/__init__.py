from .monitor import Monitor
from .time_limit import TimeLimit

__all__ = ["Monitor", "TimeLimit"]
