"""Record once, replay often, on a GPU: one copy and one launch for each call. ops/autograd/plans.py has the rules."""

import collections
import contextlib
import gc
import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from chainerdqn._support.errors import first_line
from chainerdqn.ops.autograd import plans
from chainerdqn.ops.cuda.launch import Array, ceil_div
from chainerdqn.ops.cuda.product import counters
from chainerdqn.ops.devices import is_out_of_gpu_memory
from chainerdqn.ops.dispatch import count_fallback, fallbacks

# The name, shape and dtype of each input.
Layout = Mapping[str, tuple[tuple[int, ...], DTypeLike]]

# The host may be this many calls ahead of the device before it waits.
CALLS_AHEAD = 3
# Each shape of input needs a graph with memory of its own.
MOST_GRAPHS = 12
_ALIGNMENT = 256


class Graph:
    """The kernels that `function` launches. Recording runs its Python, but none of them."""

    def __init__(self, function: Callable[[], Array]) -> None:
        # A graph keeps no memory alive. Nothing is used twice either, so branches cannot meet in freed memory.
        self._pool, self._memory = cupy.cuda.MemoryPool(), list["cupy.cuda.MemoryPointer"]()
        self._trunk = cupy.cuda.Stream(non_blocking=True)
        self._branches: list[cupy.cuda.Stream] = []
        self._rejoined = 0
        cupy.get_default_memory_pool().free_all_blocks()  # our own pool could not take them
        counters()  # their zeroing must not be recorded
        with _no_collection(), self._trunk, cupy.cuda.using_allocator(self._allocate):
            self._trunk.begin_capture()
            plans.thread.graph = self
            try:
                self.result = function()
            except BaseException:
                with contextlib.suppress(Exception):  # a spoilt capture fails again, and would hide the cause
                    self._finish()
                raise
            self._graph = self._finish()

    def _finish(self) -> "cupy.cuda.Graph":
        plans.thread.graph = None
        try:
            self.rejoin()
        finally:
            graph = self._trunk.end_capture()
        return graph

    def launch(self) -> None:
        self._graph.launch()

    def branch(self) -> contextlib.AbstractContextManager[object]:
        stream = cupy.cuda.Stream(non_blocking=True)
        stream.wait_event(self._trunk.record())
        self._branches.append(stream)
        return stream

    def rejoin(self) -> None:
        for stream in self._branches[self._rejoined :]:
            self._trunk.wait_event(stream.record())
        self._rejoined = len(self._branches)

    def _allocate(self, size: int) -> "cupy.cuda.MemoryPointer":
        self._memory.append(self._pool.malloc(size))
        return self._memory[-1]


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an old graph's memory waits for the device, which would spoil a recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _Stage(NamedTuple):
    """Pinned memory for one call's inputs."""

    block: np.ndarray
    inputs: dict[str, np.ndarray]
    copied: cupy.cuda.Event


class CapturedCall:
    """A function of device arrays. Call `inputs` and then `run`, which does not wait for the device.

    The first run is an ordinary call, so that kernels are compiled. If `record` is set, and that run needed nothing of
    stock Chainer and drew nothing, the second is recorded, and `function` is never called again. Each run of a graph
    overwrites the last one's result.
    """

    def __init__(self, function: Callable[[dict[str, Array]], Array], layout: Layout, record: bool = True) -> None:
        places, size = {}, 0
        for name, (shape, dtype) in layout.items():
            start = ceil_div(size, _ALIGNMENT) * _ALIGNMENT
            size = start + math.prod(shape) * np.dtype(dtype).itemsize
            places[name] = slice(start, size)

        def views(block: Array) -> dict[str, Array]:
            return {name: block[places[name]].view(dtype).reshape(shape) for name, (shape, dtype) in layout.items()}

        self._block = cupy.empty(size := ceil_div(size, _ALIGNMENT) * _ALIGNMENT, np.uint8)
        self._function, self._on_device = function, views(self._block)
        blocks = [cupyx.empty_pinned(size, np.uint8) for _ in range(CALLS_AHEAD)]
        self._stages = collections.deque(_Stage(b, views(b), cupy.cuda.Event(disable_timing=True)) for b in blocks)
        self._record, self._has_run = record, False
        self.graph: Graph | None = None

    def inputs(self, given: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Takes some or all of the next run's inputs, and returns the places of all."""
        stage = self._stages[0]
        stage.copied.synchronize()
        for name, array in given.items():
            stage.inputs[name][...] = array
        return stage.inputs

    def run(self, unused_bytes: int = 0, generator: np.random.Generator | None = None) -> Array:
        """So many bytes at the end of the last input need not be copied. The function may draw from `generator`."""
        stage = self._stages[0]
        self._stages.rotate()
        self._block.data.copy_from_host_async(stage.block.ctypes.data, len(stage.block) - unused_bytes)
        stage.copied.record()
        if self.graph is None and self._record and self._has_run:
            self._capture()
        if self.graph:
            self.graph.launch()
            return self.graph.result
        before = self._record and (fallbacks(), plans.generator_state(generator))
        result = self._function(self._on_device)
        self._record = self._record and (fallbacks(), plans.generator_state(generator)) == before
        self._has_run = True
        return result

    def _capture(self) -> None:
        try:
            self.graph = Graph(lambda: self._function(self._on_device))
        except Exception as error:  # a part waits for the device, or calls cuBLAS
            if is_out_of_gpu_memory(error):
                raise
            self._record = False
            count_fallback("graph", first_line(error))


class GraphCache(collections.OrderedDict[Hashable, CapturedCall]):
    """The most recently used captures of one function, one for each form of its inputs."""

    _watch = plans.Watch(())

    def find(self, key: Hashable, parts: Sequence[object], prepare: Callable[[bool], CapturedCall]) -> CapturedCall:
        """`prepare` is told whether the `parts`, on which the function depends, allow recording."""
        if not self._watch.holds(parts):
            before, self._watch = self._watch, plans.Watch(parts)
            if before.allows_recording or self._watch.allows_recording:
                self.clear()
        if key not in self:
            if len(self) >= MOST_GRAPHS:
                _wait_for_readers()
                self.popitem(last=False)
            self[key] = prepare(self._watch.allows_recording)
        self.move_to_end(key)
        return self[key]

    def clear(self) -> None:
        if self:
            _wait_for_readers()
        super().clear()


def _wait_for_readers() -> None:
    """The device may still be reading memory that is about to be freed."""
    cupy.cuda.get_current_stream().synchronize()
