"""What was used and what crossed the bus."""

import atexit
import json
import os
from dataclasses import dataclass, field
from pathlib import Path

# no-cublas, no-driver, no-device, no-nvrtc or out-of-memory.
FAULT = os.environ.get("CUPY_STANDIN_FAULT")


@dataclass
class Ledger:
    synchronisations: int = 0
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
