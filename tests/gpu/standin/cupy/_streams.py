"""Streams and graphs, with the rules that CuPy and CUDA set for a capture. Outside one, work is done at once."""

import threading
from typing import NamedTuple

from ._ledger import ledger


class _Node(NamedTuple):
    work: object
    after: frozenset


class _Thread(threading.local):
    def __init__(self):
        self.streams, self.nodes = [None], None


_thread = _Thread()


def is_capturing():
    return _thread.nodes is not None


def refuse_in_capture(what):
    if is_capturing():
        raise RuntimeError(f"{what} is not allowed during stream capture")


def wait_for_device():
    refuse_in_capture("synchronisation")
    ledger.synchronisations += 1
    ledger.host_calls += 1


def enqueue(work):
    if not is_capturing():
        ledger.host_calls += 1
        return work()
    stream = _thread.streams[-1]
    if stream is None or stream.last is None:
        refuse_in_capture("work on a stream that is not being captured")
    _thread.nodes.append(_Node(work, stream.last))
    stream.last = frozenset({len(_thread.nodes) - 1})


class Graph:
    def __init__(self, nodes):
        self._nodes = nodes
        ledger.graphs.append(len(nodes))

    def launch(self):
        ledger.note("cupy.cuda.Graph.launch", [self])
        enqueue(self._run)

    def _run(self):
        """A branch runs as early as it may, or in the reverse order as late."""
        waiting = set(range(len(self._nodes)))
        while waiting:
            ready = [index for index in waiting if not self._nodes[index].after & waiting]
            waiting.remove(chosen := max(ready) if ledger.reverse else min(ready))
            self._nodes[chosen].work()


class Event:
    def __init__(self, disable_timing=False):
        self.last = None

    def record(self):
        ledger.note("cupy.cuda.Event.record", [self])
        enqueue(lambda: None)

    def synchronize(self):
        """Waits for one earlier copy, and not for the device, so it counts as a call only."""
        ledger.note("cupy.cuda.Event.synchronize", [self])
        refuse_in_capture("synchronisation")
        ledger.host_calls += 1


class Stream:
    def __init__(self, non_blocking=False):
        # In a capture, the nodes that the stream's next one must follow.
        self.last, self._non_blocking = None, non_blocking

    def __enter__(self):
        _thread.streams.append(self)
        return self

    def __exit__(self, *error):
        _thread.streams.pop()

    def synchronize(self):
        ledger.note("cupy.cuda.Stream.synchronize", [self])
        wait_for_device()

    def record(self):
        ledger.note("cupy.cuda.Stream.record", [self])
        event = Event()
        event.last = self.last
        return event

    def wait_event(self, event):
        ledger.note("cupy.cuda.Stream.wait_event", [self, event])
        self.last = event.last | (self.last or frozenset())

    def begin_capture(self):
        ledger.note("cupy.cuda.Stream.begin_capture", [self])
        refuse_in_capture("another capture")
        if not self._non_blocking:
            raise RuntimeError("other threads could not use the default stream during this capture")
        _thread.nodes, self.last = [], frozenset()

    def end_capture(self):
        ledger.note("cupy.cuda.Stream.end_capture", [self])
        nodes, _thread.nodes = _thread.nodes, None
        if set(range(len(nodes))).difference(self.last, *(node.after for node in nodes)):
            raise RuntimeError("cudaErrorStreamCaptureUnjoined: capturing stream has unjoined work")
        return Graph(nodes)
