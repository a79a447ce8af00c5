"""Running the same updates on our kernels and on stock Chainer, and comparing the results."""

import copy
from typing import Any

import numpy as np

from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective
from chainerdqn.networks.inference import snapshot
from chainerdqn.ops.devices import to_host
from chainerdqn.replay import Batch

Results = dict[str, dict[str, np.ndarray]]

# Relative differences that rounding can explain. It can tip a ReLU or a pooling window, which moves a gradient;
# and Adam turns a gradient within rounding of zero into a whole step either way.
TOLERANCES = {"errors": 1e-3, "Q-values": 1e-3, "gradient": 3e-2, "step": 1e-1}
_RATE = 1e-3


class Mismatch(Exception):
    pass


def trial(kind: type[Learner], model: Any, optimizer: Any, objective: Objective, batch: Batch) -> Results:
    """Works on copies. Everything runs twice, since only a second call is a graph's."""
    learner = kind(snapshot(model), copy.deepcopy(optimizer), objective, np.random.default_rng(0))
    for _ in range(2):
        values = learner.predict(batch.observations[:1], None if batch.goals is None else batch.goals[:1])
    for rate in (0, _RATE):
        learner.set_learning_rate(rate)
        errors = learner.update(batch)
    before, after = dict(model.namedparams()), dict(learner.model.namedparams())
    # Stock Chainer clips gradients in place and our kernel does not, so the optimizer's mean of them is read.
    means = {name: (state := each.update_rule.state).get("m", state.get("g")) for name, each in after.items()}
    return {
        "Q-values": {"the network": values},
        "errors": {"the batch": to_host(errors)},
        "gradient": {name: to_host(mean) for name, mean in means.items()},
        "step": {name: to_host(after[name].array) - to_host(before[name].array) for name in after},
    }


def require_agreement(ours: Results, stock: Results) -> None:
    for kind, arrays in stock.items():
        # A part that is next to nothing beside the whole may well be all rounding.
        floor = 0.05 * max(float(np.linalg.norm(array)) for array in arrays.values())
        for name, expected in arrays.items():
            difference, size = np.linalg.norm(ours[kind][name] - expected), np.linalg.norm(expected) + floor
            if not difference <= TOLERANCES[kind] * size:
                raise Mismatch(f"the {kind} of {name} is off by {difference / max(size, 1e-30):.1%}")
