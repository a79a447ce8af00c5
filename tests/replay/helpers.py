import numpy as np

from chainerdqn.replay import Batch, ReplayBuffer


def play(buffer, frames, terminated=False, truncated=False, stream=0):
    """An episode over numbered frames. A step's action and reward are the number of the frame it reaches."""
    first, *rest = frames
    buffer.begin(np.full(buffer.frame_shape, first, buffer.dtype), stream)
    for number in rest:
        is_last = number == rest[-1]
        frame = np.full(buffer.frame_shape, number, buffer.dtype)
        buffer.append(number, number, frame, terminated and is_last, truncated and is_last, stream)


def filled(steps, capacity=None, **settings):
    buffer = ReplayBuffer(capacity or steps, (), np.int32, **{"seed": 0} | settings)
    play(buffer, range(steps + 1))
    return buffer


def contents(buffer):
    """Every live item, in the order of the keys."""
    (batch,) = buffer.sweep(len(buffer))
    order = np.argsort(batch.keys)
    return Batch(*(None if column is None else column[order] for column in batch))


def shares(buffer, draws=100_000):
    """The part of the draws that each key gets. Stratified draws make it exact to 2 / draws."""
    keys, counts = np.unique(buffer.sample(draws).keys, return_counts=True)
    return dict(zip(keys.tolist(), counts / draws, strict=True))
