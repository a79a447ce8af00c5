"""Playing an evaluation's games: on fresh seeds, in a batch, and no more than a budget of steps affords."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.seeds import draw_seed, generator, global_seed
from chainerdqn._support.state import State
from chainerdqn.agent.rewards import Shaping
from chainerdqn.envs.batch import EnvBatch
from chainerdqn.evaluation.episodes import LONGEST_EPISODE, Episodes
from chainerdqn.evaluation.matches import Opponent, at_random
from chainerdqn.loops.base import Loop, Record
from chainerdqn.networks import Network
from chainerdqn.recipes.fitting import Fit
from chainerdqn.training.callbacks import LiveRun

MOST_ENVS = 8
# A game is given up after so many steps with no gain, or so many in all if nothing else limits it.
PATIENCE, ENDLESS = 1_000, 10_000
# Where training's episodes are long, both rise to this many times their mean length.
MARGIN = 4
# Whether there are enough games is asked after so many, and then each time that their number has doubled.
_FIRST_LOOK = 32
# So many times as many games may have begun as have ended, since the first tell little of what games cost.
_GROWTH = 4
# A game that is cut was stuck if it went round in a circle for its whole second half, and for at least so many steps.
_SHORTEST_STALL = 10


class Game(NamedTuple):
    score: float
    length: float
    # The Q-value of the first action, and the discounted return that followed.
    value: float
    returned: float
    # The steps that it was waited for, if it was given up.
    waited: float
    is_stuck: float


@dataclasses.dataclass
class Sample:
    """Games of one policy, and the environment steps that they took."""

    games: list[Game] = dataclasses.field(default_factory=list)
    steps: int = 0

    @property
    def scores(self) -> list[float]:
        return [game.score for game in self.games]

    @property
    def waited(self) -> int:
        return int(sum(game.waited for game in self.games))

    def details(self) -> Record:
        """What a line of the metrics says of it, beside its score."""
        return {
            "value": sum(game.value for game in self.games) / len(self.games),
            "return": sum(game.returned for game in self.games) / len(self.games),
            "stuck": sum(bool(game.is_stuck) for game in self.games) or None,
            "unfinished": sum(bool(game.waited) for game in self.games) or None,
        }

    def get_state(self) -> State:
        return {"games": np.array(self.games, float), "steps": self.steps}

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls([Game(*map(float, row)) for row in state["games"].tolist()], int(state["steps"]))


class Budget(NamedTuple):
    """When a sample stops growing. Games that have begun are always played out, so short ones are not favoured."""

    steps: float
    fewest: int
    most: float = math.inf
    # No game begins once so many steps went to waiting for games that were given up.
    waiting: float = math.inf
    is_enough: Callable[[Sample], bool] = lambda sample: False


class Abandoned(Exception):
    """The run was interrupted, and does not wait for the games."""


class _OpenGame:
    """Follows one game, step by step."""

    def __init__(self, gamma: float) -> None:
        self._gamma, self._discount = gamma, 1.0
        self.steps = self.gained_at = self._strayed_at = self._period = 0
        self._score = self._value = self._returned = self._return_if_cut = 0.0
        self._seen_at: dict[int, int] = {}

    def step(self, value: float, score: float, reward: float, stops: bool, frame: np.ndarray) -> None:
        """`value` is that of the action taken, and `reward` is as it is learnt from."""
        self.steps += 1
        if self.steps == 1:
            self._value = value
        # A time limit does not end what a Q-value predicts, so the last one stands in for the rest.
        self._return_if_cut = self._returned + self._discount * (reward if stops else value)
        self._returned += self._discount * reward
        self._discount *= 0.0 if stops else self._gamma
        key = hash(frame.tobytes())
        period, self._seen_at[key] = self.steps - self._seen_at.get(key, self.steps), self.steps
        if not period or period != self._period:
            self._strayed_at = self.steps
        if score > self._score:
            self.gained_at = self._strayed_at = self.steps
        self._score, self._period = score, period

    def result(self, is_cut: bool, waited: int) -> Game:
        circled = self.steps - self._strayed_at >= max(self.steps / 2, _SHORTEST_STALL)
        is_stuck = is_cut and (circled or 0 < waited <= self.steps - self.gained_at)
        returned = self._return_if_cut if is_cut else self._returned
        return Game(self._score, self.steps, self._value, returned, waited, is_stuck)


class Arena:
    """The environments of a run's evaluations: as many as training has, up to a few, and in as many processes."""

    def __init__(self, fit: Fit, loop: Loop) -> None:
        builder, settings, actor = fit.builder, fit.recipe.settings, getattr(loop, "actor", None)
        self._builder, self._maker = builder, builder.maker
        self._signature = dataclasses.replace(self._maker.signature(), has_lives=builder.signature.has_lives)
        shaping = Shaping(**{name: settings[name] for name in Shaping._fields if name in settings})
        self._gamma, self._shaping = settings["gamma"], actor.shaping if actor else shaping
        self._first = 0 if fit.is_alone else builder.instances
        spec, registered = self._maker.spec, getattr(self._maker.instance(self._first), "spec", None)
        self._has_limit = spec.game or spec.max_steps or getattr(registered, "max_episode_steps", None)
        self._count = min(actor.envs.count, MOST_ENVS) if actor and not self._maker.lanes else 1
        self._processes = min(actor.envs.processes, self._count) if actor else 0
        if not self._processes:
            self._count = self._make_instances(1 if fit.is_alone else self._count)
        self._envs: EnvBatch | None = None

    def _make_instances(self, wanted: int) -> int:
        """Copies are made before training can change their original. A simulator may allow fewer than are wanted."""
        made = 1
        with contextlib.suppress(InputError):
            while made < wanted:
                self._maker.instance(self._first + made)
                made += 1
        return made

    def play(
        self,
        network: Network | None,
        sample: Sample,
        budget: Budget,
        seed: int,
        run: LiveRun,
        opponent: Opponent = at_random,
    ) -> Sample:
        """`sample` with more games, which follow from `seed`. The budget is for all of them. No network: at random."""
        sample = Sample([*sample.games], sample.steps)
        generators = [generator(seed, "games", index) for index in range(self._count)]
        if self._envs is None:
            envs = self._maker.batch(self._signature, generators, self._first, self._processes)
            self._envs = self._builder.closing(envs)
        else:
            self._envs.reseed(generators)
        episodes = Episodes(network, self._maker.spec, self._envs, generator(seed, "player"), self._shaping, opponent)
        episodes.begun = len(sample.games)
        with global_seed(draw_seed(generator(seed, "global generators"))):
            look_at = _FIRST_LOOK
            while True:
                self._play_up_to(episodes, sample, budget._replace(most=min(budget.most, look_at)), run)
                if len(sample.games) < look_at or budget.is_enough(sample):
                    return sample
                look_at *= 2

    def _play_up_to(self, episodes: Episodes, sample: Sample, budget: Budget, run: LiveRun) -> None:
        usual = run.steps // run.episodes if run.episodes else 0
        ample = min(MARGIN * usual, LONGEST_EPISODE // 2)
        patience, longest = max(PATIENCE, ample), math.inf if self._has_limit else max(ENDLESS, ample)
        rows, playing, waited = np.arange(len(episodes.is_open)), dict[int, _OpenGame](), sample.waited
        # Neighbours share a process, so games take the rows in the order 0, 4, 2, 6, 1 and so on.
        order, has_ended = np.array(sorted(rows, key=lambda row: f"{row:032b}"[::-1])), True
        while True:
            may_start = has_ended and waited < budget.waiting
            if may_start and (count := self._to_start(sample, len(playing), budget, usual)) > 0:
                starting = np.isin(rows, order[~episodes.is_open[order]][: int(min(count, len(rows)))])
                episodes.start(starting)
                playing |= {row: _OpenGame(self._gamma) for row in rows[starting].tolist()}
            if not playing:
                return
            if run.is_interrupted:
                raise Abandoned
            record, has_ended = episodes.step(), False
            sample.steps += len(rows) if self._maker.lanes else len(playing)
            taken = self._signature.heads.taken(episodes.values, episodes.actions).mean(axis=1)
            columns = taken, record["score"], record["reward"], record["stops"]
            values, scores, rewards, stops = (column.tolist() for column in columns)
            for row, game in list(playing.items()):
                game.step(values[row], scores[row], rewards[row], stops[row], record["next_frame"][row])
                wait = game.steps if game.steps >= longest else patience * (game.steps - game.gained_at >= patience)
                if wait := wait * bool(episodes.is_open[row]):
                    episodes.cut(rows == row)
                if not episodes.is_open[row]:
                    sample.games.append(playing.pop(row).result(bool(episodes.is_cut[row]), wait))
                    waited, has_ended = waited + wait, True

    def _to_start(self, sample: Sample, playing: int, budget: Budget, usual: int) -> float:
        """How many more games may begin now. `usual` is the mean length of the training episodes."""
        ended, affordable = len(sample.games), 0.0
        if ended and sample.steps:
            # Short games end first and make way for long ones, so each open game needs room for several usual ones.
            cost, room = sample.steps / ended, budget.steps - sample.steps
            affordable = max(room // (MARGIN * max(cost, usual)), room >= cost / 2) - playing
        # With no time limit, the first game alone may use up all the waiting.
        begun, at_first = ended + playing, 2 if self._has_limit else 1
        more = min(max(budget.fewest - begun, affordable), min(_GROWTH * ended or at_first, budget.most) - begun)
        if (lanes := self._maker.lanes) and more > 0:  # they begin together, and all step whether they count or not
            return 0 if playing else min(lanes, budget.most - ended)
        return more
