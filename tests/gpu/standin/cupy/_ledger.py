"""What was used and what crossed the bus."""

import atexit
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

# no-cublas, no-driver, no-device, no-nvrtc, old-card, out-of-memory, no-compiler, or a fault that _raw.py plants.
FAULT = os.environ.get("CUPY_STANDIN_FAULT")


@dataclass
class Ledger:
    # Tests may set these two. `reverse` is the order of threads, blocks and a graph's branches.
    reverse: bool = False
    free_bytes: int = 2**32
    # After a bad address, CUDA refuses everything.
    is_lost: bool = False
    synchronisations: int = 0
    # Launches, copies, events and waits.
    host_calls: int = 0
    # The number of kernels in each graph.
    graphs: list = field(default_factory=list)
    # The size of each copy from pinned memory.
    staged_bytes: list = field(default_factory=list)
    # The devices on which a context would have been made.
    contexts: set = field(default_factory=set)
    # The dtype and shape of each array that went up to a device.
    uploads: list = field(default_factory=list)
    # A name, the number of positional arguments, and the keywords.
    calls: set = field(default_factory=set)
    # By their JSON.
    kernels: set = field(default_factory=set)

    def note(self, name, arguments=(), keywords=()):
        self.calls.add((name, len(arguments), *sorted(keywords)))


ledger = Ledger()


@atexit.register
def _write():
    if folder := os.environ.get("CUPY_STANDIN_LOG"):
        log = {"calls": sorted(ledger.calls), "kernels": sorted(ledger.kernels)}
        Path(folder, f"{os.getpid()}.json").write_text(json.dumps(log))
