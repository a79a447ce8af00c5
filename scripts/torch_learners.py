"""The PyTorch twin as the learner of our own loops, eager and with CUDA graphs, for benchmark_gpu.py."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from chainerdqn.bench.peers.torch_twin import Agent
from chainerdqn.replay import Batch


class EagerAgent(Agent):
    def copy_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def set_learning_rate(self, rate: float) -> None:
        self._optimizer.param_groups[0]["lr"] = rate


class Graphed:
    """Inputs go through pinned memory, and a call waits only for the copies of the call before."""

    def __init__(self, function: Callable[..., torch.Tensor], examples: Sequence[np.ndarray]) -> None:
        self._pinned = [torch.tensor(example).pin_memory() for example in examples]
        self._inputs = [each.cuda() for each in self._pinned]
        self._copied, self.graph = torch.cuda.Event(), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):  # as the capture needs
                function(*self._inputs)
        with torch.cuda.graph(self.graph, capture_error_mode="relaxed"):  # CuPy may free memory meanwhile
            self._result = function(*self._inputs)

    def __call__(self, arrays: Sequence[np.ndarray]) -> torch.Tensor:
        self._copied.synchronize()
        for array, pinned, on_device in zip(arrays, self._pinned, self._inputs, strict=True):
            pinned.numpy()[...] = array
            on_device.copy_(pinned, non_blocking=True)
        self._copied.record()
        self.graph.replay()
        return self._result


class GraphAgent(EagerAgent):
    """The learning rate stays as it was at the capture, which spares it a copy that we make."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._optimizer.param_groups[0]["capturable"] = True
        self.updates: dict[int, Graphed] = {}
        self._acting: dict[int, Graphed] = {}

    def update(self, batch: Batch) -> torch.Tensor:
        size, columns, eager = len(batch.keys), batch[1:7], super().update
        if size not in self.updates:
            self.updates[size] = Graphed(lambda *inputs: eager(Batch(batch.keys, *inputs)), columns)
        return self.updates[size](columns)

    def values(self, observations: np.ndarray) -> np.ndarray:
        if len(observations) not in self._acting:
            self._acting[len(observations)] = Graphed(self.values_on_device, [observations])
        return self._acting[len(observations)]([observations]).cpu().numpy()
