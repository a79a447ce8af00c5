"""The `mspacman` algorithm as an ordinary Chainer program, with a deque of float32 screens and nothing compiled."""

import collections
import copy
from collections.abc import Iterator

import chainer
import chainer.functions as F
import numpy as np

from chainerdqn.envs.maker import make_env
from chainerdqn.networks import ConvNet
from chainerdqn.recipes.mspacman import MsPacman


def steps(recipe: MsPacman) -> Iterator[None]:
    """Trains without end, and yields after each step. The caller switches the kernels off."""
    rng, env = np.random.default_rng(recipe.run.seed), make_env(recipe.spec())
    network = ConvNet(env.action_space.n, rng=rng)  # type: ignore[attr-defined]
    target, optimizer = copy.deepcopy(network), chainer.optimizers.Adam(recipe.optimizer.learning_rate).setup(network)
    memory: collections.deque[tuple] = collections.deque(maxlen=recipe.replay.capacity)
    state, step = None, 0
    while True:
        if state is None:
            state = env.reset(seed=step)[0].astype(np.float32)
        is_full = len(memory) == recipe.replay.capacity
        action = int(network(state[None]).array.argmax() if is_full else env.action_space.sample())
        screen, reward, terminated, truncated, _ = env.step(action)
        following, is_last = screen.astype(np.float32), terminated or truncated
        memory.append(
            (state, action, np.float32(reward), following, np.float32(0 if is_last else recipe.returns.gamma))
        )
        state = None if is_last else following
        if is_full and step % recipe.replay.sweep_every == 0:
            for rows in rng.permutation(len(memory)).reshape(-1, recipe.replay.batch_size):
                states, actions, rewards, next_states, discounts = map(np.array, zip(*(memory[row] for row in rows)))  # noqa: B905
                with chainer.no_backprop_mode():
                    goals = rewards + discounts * target(next_states).array.max(axis=1)
                network.cleargrads()
                (F.mean_squared_error(F.select_item(network(states), actions), goals) / network.actions).backward()
                optimizer.update()
        if is_full and step % recipe.replay.target_every == 0:
            target = copy.deepcopy(network)
        step += 1
        yield
