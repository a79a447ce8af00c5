"""Running the same updates on our kernels and on stock Chainer, and comparing the results."""

import copy
from typing import Any

import numpy as np

from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective
from chainerdqn.envs.signature import Signature
from chainerdqn.networks.inference import snapshot
from chainerdqn.ops.devices import to_host
from chainerdqn.replay import ReplayBuffer

Results = dict[str, dict[str, np.ndarray]]

# Relative differences that rounding can explain. It can tip a ReLU or a pooling window, which moves a gradient;
# and Adam turns a gradient within rounding of zero into a whole step either way.
TOLERANCES = {"errors": 1e-3, "Q-values": 1e-3, "gradient": 3e-2, "step": 1e-1}
_RATE = 1e-3
_STEPS, _EPISODE = 24, 6


class Mismatch(Exception):
    pass


def random_replay(signature: Signature) -> ReplayBuffer:
    """A few short episodes of noise in the signature's shapes, the same at each call."""
    rng, shape, goal_size = np.random.default_rng(0), signature.frame_shape, signature.goal_size
    buffer = ReplayBuffer(_STEPS, shape, signature.dtype, stack=signature.stack, n_step=2, seed=0, goal_size=goal_size)

    def frame() -> np.ndarray:
        return rng.integers(256, size=shape) if signature.dtype == np.uint8 else rng.uniform(-1, 1, shape)

    for step in range(_STEPS):
        if step % _EPISODE == 0:
            buffer.begin(frame().astype(signature.dtype))
        goal, is_last = rng.random(goal_size) if goal_size else None, (step + 1) % _EPISODE == 0
        buffer.append(
            rng.integers(signature.actions), rng.random(), frame().astype(signature.dtype), is_last, False, goal=goal
        )
    return buffer


def trial(
    kind: type[Learner], model: Any, optimizer: Any, objective: Objective, signature: Signature, batch_size: int
) -> Results:
    """Works on copies. The second update records a graph, and the third repeats it on other inputs."""
    learner = kind(snapshot(model), copy.deepcopy(optimizer), objective, np.random.default_rng(0))
    buffer, errors, values = random_replay(signature), [], []
    # Only the last update moves the weights, so that until then rounding has no way to grow.
    for rate in (0, 0, _RATE):
        learner.set_learning_rate(rate)
        one = buffer.sample(1)
        values.append(learner.predict(one.observations, one.goals))
        errors.append(to_host(learner.update(learner.sample(buffer, batch_size, 1.0))))
    before, after = dict(model.namedparams()), dict(learner.model.namedparams())
    # Stock Chainer clips gradients in place and our kernel does not, so the optimizer's mean of them is read.
    means = {name: (state := each.update_rule.state).get("m", state.get("g")) for name, each in after.items()}
    return {
        "Q-values": {"the network": np.array(values)},
        "errors": {"the batches": np.array(errors)},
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
                raise Mismatch(f"the {kind} of {name}: off by {difference / max(size, 1e-30):.1%}")
