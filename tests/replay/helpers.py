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
    extras = {name: column[order] for name, column in batch.extras.items()}
    return Batch(*(None if column is None else column[order] for column in batch), extras=extras)


def bits(batch):
    """What two batches must share to be the same, bit for bit."""
    columns = batch._asdict() | {f"extra {name}": column for name, column in batch.extras.items()}
    return {name: (a.dtype, a.shape, a.tobytes()) for name, a in columns.items() if a is not None}


def drifting(rng, shape, dtype="uint8", changes=(0, 1, 1, 5, 5, 30, 200, 10**4)):
    """Endless frames, each with one of these numbers of bytes drawn anew."""
    frame = np.zeros(shape, dtype)
    content = frame.reshape(-1).view(np.uint8)
    while True:
        places = rng.integers(len(content), size=min(rng.choice(changes), 4 * len(content)))
        content[places] = rng.integers(64, size=len(places))  # no NaN, whatever the dtype
        yield frame.copy()


def shares(buffer, draws=100_000):
    """The part of the draws that each key gets. Stratified draws make it exact to 2 / draws."""
    keys, counts = np.unique(buffer.sample(draws).keys, return_counts=True)
    return dict(zip(keys.tolist(), counts / draws, strict=True))
