"""Aiming a fovea at the player, before a run starts.

Returns alone draw the gaze there in only some runs. But the player is the one thing on the screen whose last moves
tell which action was taken (Choi et al. 2019), and a few seconds of random play are enough to learn that.
"""

import chainer
import chainer.links as L
import gymnasium
import numpy as np

from chainerdqn import ops
from chainerdqn._support.seeds import draw_seed
from chainerdqn.agent.losses import softmax
from chainerdqn.networks.torsos import ConvTorso
from chainerdqn.ops.autograd.tape import backward_from
from chainerdqn.replay import ReplayBuffer

# An action is held for so many steps, so that a stack of frames shows its effect more than once.
_HOLD = 4
_STEPS_PER_UPDATE, _BATCH_SIZE, _RATE = 6, 32, 3e-3


def aim(torso: ConvTorso, game: gymnasium.Env, actions: int, stack: int, steps: int, rng: np.random.Generator) -> None:
    """Trains the fovea and the layer under it to name the action from the cells next to the gaze."""
    assert torso.fovea is not None
    if not (updates := steps // _STEPS_PER_UPDATE):
        return
    buffer, near = _random_play(game, actions, stack, steps, rng), torso.fovea.middle_cells()
    # The copy shares the weights, and keeps this optimizer's state away from the run's.
    pupil, head = torso.copy("share"), L.Linear(near.size, actions, initialW=0)
    for links in pupil.conv, pupil.channel_norm:
        del links[1:]
    optimizer = ops.Adam(_RATE).setup(chainer.ChainList(pupil, head))
    for update in range(updates):
        batch = buffer.sample(_BATCH_SIZE)
        logits = ops.dense(ops.product(pupil.view(batch.next_observations), near), head)
        gradient = softmax(logits.array)
        gradient[np.arange(_BATCH_SIZE), batch.actions] -= 1
        optimizer.target.cleargrads()
        backward_from(logits, gradient / _BATCH_SIZE)
        optimizer.alpha = _RATE * (1 - update / updates)
        optimizer.update()


def _random_play(game: gymnasium.Env, actions: int, stack: int, steps: int, rng: np.random.Generator) -> ReplayBuffer:
    frame, _ = game.reset(seed=draw_seed(rng))
    buffer = ReplayBuffer(steps, frame.shape, frame.dtype, stack=stack, seed=rng, compress=True)
    buffer.begin(frame)
    for action in rng.integers(actions, size=steps).repeat(_HOLD)[:steps].tolist():
        frame, _, terminated, truncated, _ = game.step(action)
        buffer.append(action, 0.0, frame, terminated, truncated)
        if terminated or truncated:
            buffer.begin(game.reset()[0])
    return buffer
