"""`--device auto`: timing a few updates on a GPU and on the CPU."""

import contextlib
import copy
import math
import time

import chainer
import numpy as np

from chainerdqn._support.messages import rounded
from chainerdqn._support.seeds import global_seed
from chainerdqn.agent.cuda.check import random_replay
from chainerdqn.agent.cuda.start import make_learner, release_memory
from chainerdqn.agent.objectives import Objective
from chainerdqn.envs.signature import Signature
from chainerdqn.networks import Network
from chainerdqn.networks.inference import snapshot
from chainerdqn.ops.devices import Device, is_out_of_gpu_memory
from chainerdqn.ops.dispatch import uncounted

# The first two compile kernels and record a graph.
_UPDATES = 6


@uncounted()
def faster_device(
    gpu: Device,
    model: Network,
    optimizer: chainer.Optimizer,
    objective: Objective,
    signature: Signature,
    batch_size: int,
) -> Device:
    """Its description gives both times. Only copies of the model and the optimizer are trained."""
    buffer = random_replay(signature)
    one = buffer.sample(1)

    def seconds_on(device: Device) -> float:
        best, parts = math.inf, (device.place(snapshot(model)), copy.deepcopy(optimizer), objective)
        with contextlib.ExitStack() as resources, global_seed(0):
            learner = make_learner(*parts, np.random.default_rng(0), signature, batch_size, resources)
            for _ in range(_UPDATES):
                start = time.perf_counter()
                learner.update(learner.sample(buffer, batch_size, 1.0))
                # As in training, where it is acting that waits for a GPU.
                learner.predict(one.observations, one.goals)
                best = min(best, time.perf_counter() - start)
        return best

    try:
        contenders = [(seconds_on(gpu), gpu)]
    except Exception as error:
        if not is_out_of_gpu_memory(error):
            raise
        contenders = []
    release_memory()
    if not contenders:
        return Device(None, f"cpu, since {gpu.description} has too little free memory")
    (quick, winner), (slow, loser) = sorted([*contenders, (seconds_on(Device()), Device())], key=lambda each: each[0])
    times = f"an update takes {rounded(1e3 * quick)} ms there, and {rounded(1e3 * slow)} ms on {loser.description}"
    return Device(winner.gpu, f"{winner.description}, since {times}")
