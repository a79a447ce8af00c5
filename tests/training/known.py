"""Tasks and fixed policies whose expected scores are known exactly."""

import functools

import chainer
import gymnasium
import numpy as np

from ..support import SHORT_RUNS

# Nothing is learnt, so a model stays the policy that it was given.
FROZEN = SHORT_RUNS["mlp"] | {"warmup": 10**9, "n_step": 1, "alpha": 0, "envs": 8, "epsilon_steps": 1}
del FROZEN["hidden"]

BEST_ON_THE_LAKE = [0, 3, 3, 3, 0, 0, 0, 0, 3, 1, 0, 0, 0, 2, 1, 0]


class Table(chainer.Chain):
    """Q-values [features, actions] that are linear in the one-hot observation."""

    def __init__(self, values):
        super().__init__()
        with self.init_scope():
            self.values = chainer.Parameter(np.array(values, np.float32))

    def forward(self, x):
        return chainer.Variable(np.asarray(getattr(x, "array", x)) @ self.values.array)


def lake_value(policy):
    """The chance to reach FrozenLake's goal within its 100 steps. `policy` has each state's odds of each action."""
    moves, wins = np.zeros((16, 16)), np.zeros(16)
    for state, actions in gymnasium.make("FrozenLake-v1").unwrapped.P.items():
        for action, outcomes in actions.items():
            for chance, following, reward, ends in outcomes:
                wins[state] += policy[state][action] * chance * reward
                moves[state, following] += policy[state][action] * chance * (not ends)
    return sum(np.linalg.matrix_power(moves, steps)[0] @ wins for steps in range(100))


def hits_below(total):
    """A policy for Blackjack, whose first 32 features are the player's total."""
    return Table([[0, 1 if feature < total else -1] if feature < 32 else [0, 0] for feature in range(45)])


def blackjack_value(stands_at):
    """The expected score of `hits_below(stands_at)`, where a natural beats any other 21."""
    cards = [min(card, 10) for card in range(1, 14)]

    @functools.cache
    def endings(hard, has_ace, count, limit):
        """The odds of each last total: 0 for a bust, and 22 for a natural."""
        total = hard + 10 * (has_ace and hard <= 11)
        if count >= 2 and total >= limit:
            return np.eye(23)[0 if total > 21 else 22 if (total, count) == (21, 2) else total]
        return np.mean([endings(hard + card, has_ace or card == 1, min(count + 1, 3), limit) for card in cards], axis=0)

    player, dealer = np.indices((23, 23))
    payoffs = np.where(player == 0, -1, np.sign(player - np.where(player == 21, np.minimum(dealer, 21), dealer)))
    return endings(0, False, 0, stands_at) @ payoffs @ endings(0, False, 0, 17)


class Coins(gymnasium.Env):
    """A game has `length` steps. The last pays 1, with the chance that belongs to its action."""

    observation_space = gymnasium.spaces.Discrete(1)
    steps_in_all = 0

    def __init__(self, chances=(0.3, 0.7), length=1):
        self.chances, self.length, self.action_space = chances, length, gymnasium.spaces.Discrete(len(chances))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        Coins.steps_in_all += 1
        is_over = self.steps == self.length
        return 0, float(is_over and self.np_random.random() < self.chances[action]), is_over, False, {}


def always(action, actions=2):
    return Table(np.eye(actions)[[action]])
