"""A model playing whole episodes, and its score over them. Playback and a run's evaluations play these too."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import chainer
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.messages import ProgressBar, format_score
from chainerdqn._support.schema import Rule, convert
from chainerdqn._support.seeds import generator, global_seed
from chainerdqn.agent.exploration import EpsilonGreedy, Exploration
from chainerdqn.agent.own import try_network
from chainerdqn.agent.policy import Actor, Policy, random_policy
from chainerdqn.agent.rewards import UNSHAPED, Shaping
from chainerdqn.envs.batch import EnvBatch
from chainerdqn.envs.maker import EnvMaker, OwnEnv
from chainerdqn.envs.signature import Columns
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.evaluation.display import Video, frame_rate, picture
from chainerdqn.evaluation.estimates import estimate
from chainerdqn.evaluation.matches import OPENING, Asked, Opponent, Person, Results, Rival, at_random
from chainerdqn.models import SHIPPED_AGENT, load_model
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import predict
from chainerdqn.ops.devices import working_on

# A chain, the path of a file or run, or None for the shipped agent.
ModelSource: TypeAlias = chainer.Link | StrPath | None

# A model, "random", "human", or a function from the game's observation to its action.
OpponentSource: TypeAlias = ModelSource | Callable[[Any], Any]

# The time limit for environments that have none of their own.
LONGEST_EPISODE = 100_000

# Changes to a model's own Atari protocol, and the epsilon that goes with them.
PROTOCOLS: dict[str, tuple[dict[str, Any], float]] = {
    "sticky": ({"sticky": 0.25, "noops": 0, "max_steps": 27_000}, 0.001),  # Machado et al. 2018
    "nature": ({"sticky": 0.0, "noops": 30, "max_steps": 4_500}, 0.05),  # Mnih et al. 2015
}


def open_network(model: ModelSource, device: str) -> Network:
    if isinstance(model, chainer.Link):
        return as_network(model)
    if model is None or isinstance(model, str | os.PathLike):
        return load_model(SHIPPED_AGENT if model is None else model, device)
    raise InputError(f"model must be a chainer.Chain or a path, not {type(model).__name__}")


def spec_of(network: Network) -> EnvSpec:
    return network.environment or EnvSpec(channel_axis="auto")


def named_spec(network: Network, env: str | None) -> EnvSpec:
    """The environment that the model was made for, or the same preprocessing on the one named."""
    spec = spec_of(network)
    if env is not None:
        return spec.for_env(env).for_actions(getattr(network, "actions", None))
    if spec.id is None:
        raise InputError("the model does not say which environment it is for", "name one with --env (env= in Python)")
    if ":" in spec.id:
        raise InputError(f"the model is for {spec.id!r}, which imports a module", "if you trust it, pass that as --env")
    return spec.for_actions(getattr(network, "actions", None))


def played_spec(
    network: Network, env: str | OwnEnv | None, protocol: str | None, epsilon: float | None, env_args: object = None
) -> tuple[EnvSpec, OwnEnv | None]:
    """The model's environment, with the caller's changes, and the caller's own if they gave one."""
    if env is None or isinstance(env, str):
        spec, own = named_spec(network, env).with_args(convert("env_args", env_args, dict[str, Any] | None)), None
    elif env_args:
        raise InputError("env_args are for an environment that is given by name", "pass them to your own yourself")
    else:
        spec, own = spec_of(network).for_env(env), env
    if protocol is not None:
        if protocol not in PROTOCOLS or not spec.game:
            raise InputError("protocol is for Atari games, and is one of " + ", ".join(PROTOCOLS))
        changes, usual_epsilon = PROTOCOLS[protocol]
        spec = dataclasses.replace(spec, atari=dataclasses.replace(spec.atari, **changes), epsilon=usual_epsilon)
    if epsilon is not None:
        spec = dataclasses.replace(spec, epsilon=convert("epsilon", epsilon, float, Rule(high=1)))
    return spec, own


def require_fit(network: Network, maker: EnvMaker) -> None:
    learnt, spec = network.environment, maker.spec
    if learnt and learnt.subtracts_background and spec.id is None and not maker.has("is_preprocessed"):
        remedy = "pass yours through agent.wrap, where agent = chainerdqn.load_agent(model)"
        raise InputError("the model learnt from screens without their background", remedy)
    try_network(network, maker.signature(), spec.id or "the environment")


class Episodes:
    """Whole episodes in a batch of environments, each of which rests once its episode is over.

    Call `start`, and then `step` until `are_over`. With no network, the play is random. In a game of two, the
    network takes each side by turns against the `opponent`, and scores and rewards are its own.
    """

    def __init__(
        self,
        network: Network | None,
        spec: EnvSpec,
        envs: EnvBatch,
        rng: np.random.Generator,
        shaping: Shaping = UNSHAPED,
        opponent: Opponent = at_random,
    ) -> None:
        signature, count = envs.signature, envs.count
        self.envs, self._opponent, self._generator = envs, opponent, rng
        # The network's player in each game, and the games begun so far.
        self.sides, self.begun = np.zeros(count, np.int8), 0
        if network is None:
            policy = random_policy(signature, count, rng)
        else:
            exploration = Exploration(EpsilonGreedy(spec.epsilon))
            policy = Policy(signature, functools.partial(predict, network), count, exploration, rng, network=network)
        self._network, self._actor = network, Actor(envs, policy, shaping)
        self._longest = max(LONGEST_EPISODE, spec.atari.max_steps, spec.max_steps or 0)
        self.scores, self.lengths, self.goals = np.zeros(count), np.zeros(count, int), np.zeros(count, int)
        # Whether each episode goes on, and whether a limit ended it before it ended by itself.
        self.is_open, self.is_cut = np.zeros(count, bool), np.zeros(count, bool)
        self.are_over = True
        # The Q-values and the actions that were last chosen.
        self.values, self.actions = (
            np.zeros((count, signature.actions)),
            np.zeros((count, *signature.heads.shape), np.int64),
        )
        self.heads = signature.heads

    @classmethod
    def numbered(
        cls, network: Network, maker: EnvMaker, seed: int, number: int, most: int = 1, opponent: Opponent = at_random
    ) -> Self:
        """Episodes that depend only on the seed and on the `number` of the first: one, or `most` of a vector's."""
        if number == 0:
            require_fit(network, maker)
        envs = maker.batch(maker.signature(), [generator(seed, "game", number)])
        episodes = cls(network, maker.spec, envs, generator(seed, "player", number), opponent=opponent)
        episodes.begun = seed + number + isinstance(opponent, Person)
        episodes.start(np.arange(envs.count) < most)
        episodes.choose()
        return episodes

    def start(self, which: np.ndarray) -> None:
        """Begin an episode in each of these environments. Those of a vector can only begin while all are over."""
        self.scores[which] = self.lengths[which] = self.goals[which] = self.is_cut[which] = False
        self.sides[which] = (self.begun + np.arange(count := np.count_nonzero(which))) % 2
        self.begun += int(count)
        self._keep_open(self.is_open | which)

    def choose(self) -> None:
        """Set the `values` and the `actions` of the next step, unless that has been done or there is none."""
        if self.are_over or self._actor.actions is not None:
            return
        for _ in self._actor.begin():
            pass
        if self._network is not None:
            with working_on(self._network.device):
                self.values = self._actor.policy.values()
        actions = self._actor.policy.act(0, self.values)
        self.actions = self._actor.send(self._with_opponent(actions) if self.envs.signature.has_players else actions)

    def _with_opponent(self, actions: np.ndarray) -> np.ndarray:
        parts = self.envs.signature, self.envs.latest, self._generator
        if (is_theirs := self.is_open & (self.envs.latest.context["player"] != self.sides)).any():
            actions[is_theirs] = self._opponent(*parts)[is_theirs]
        if isinstance(self._opponent, Rival) and (is_opening := self.lengths < OPENING).any():
            actions[is_opening] = at_random(*parts)[is_opening]
        return actions

    def step(self) -> Columns:
        """The actor's record of one round. An environment stays on its last screen when its episode is over."""
        self.choose()
        record, is_open = self._actor.receive(), self.is_open
        if "player" in record:
            signs = np.where(record["player"] == self.sides, 1, -1)
            record["score"], record["reward"] = record["score"] * (1 - 2 * self.sides) + 0.0, record["reward"] * signs
            self.values = self.values * signs[:, None]
        np.copyto(self.scores, record["score"], where=is_open)
        self.lengths += is_open
        if "goal_reached" in record:
            self.goals += is_open & record["goal_reached"]
        if np.count_nonzero(ends := is_open & (record["ends"] | (self.lengths == self._longest))):
            self.is_cut |= ends & ~(record["ends"] & record["terminated"])
            self._keep_open(is_open & ~ends)
        return record

    def cut(self, which: np.ndarray) -> None:
        """End these episodes where they stand."""
        self.is_cut |= self.is_open & which
        self._keep_open(self.is_open & ~which)

    def _keep_open(self, which: np.ndarray) -> None:
        self.is_open, self.are_over = which, not np.count_nonzero(which)
        self._actor.envs.play_only(which)


def open_opponent(given: OpponentSource, maker: EnvMaker, device: str) -> tuple[Opponent, str | None]:
    """The opponent, and what to call it if the game has two players."""
    if not (signature := maker.signature()).has_players:
        if given is not None:
            raise InputError(f"{maker.name} is no game of two players", "leave the opponent out")
        return at_random, None
    if given is None or (isinstance(given, str) and given == "random"):
        return at_random, "random play"
    if isinstance(given, str) and given == "human":
        if signature.action_encoding:
            raise InputError("a person can only play a game with Discrete actions", "pass a function as the opponent")
        return Person(maker.instance().unwrapped), "a person"
    if callable(given) and not isinstance(given, chainer.Link):
        return Asked(given, maker.instance().unwrapped), getattr(given, "__name__", type(given).__name__)
    try_network(rival := open_network(given, device), signature, maker.name)
    name = "another model" if isinstance(given, chainer.Link) else os.fspath(given)
    return Rival(rival), f"{name}, after {OPENING} random moves"


@dataclasses.dataclass(frozen=True)
class Evaluation:
    mean: float
    interval: tuple[float, float] | None
    """The mean's 95% confidence interval; None for a single game."""
    scores: list[float]
    lengths: list[int]
    protocol: str
    goals_reached: list[int] | None = None
    cut: int = 0
    """How many of the games a time limit ended, before they ended by themselves."""
    opponent: str | None = None
    """In a game of two, with the numbers of `wins`, `draws` and `losses` against it."""
    wins: int | None = None
    draws: int | None = None
    losses: int | None = None

    def __str__(self) -> str:
        bounds = " to ".join(map(format_score, self.interval or ()))
        mean = format_score(self.mean) + (f" (95% confidence interval {bounds})" if bounds else "")
        games = "1 game" if len(self.scores) == 1 else f"{len(self.scores)} games"
        lines = [f"mean score {mean} over {games}, {self.cut or 'none'} cut by a time limit", self.protocol]
        lines += [f"{Results.of(self.scores)} against {self.opponent}, on each side by turns"] * bool(self.opponent)
        for goal in range(max(*self.goals_reached, 1) if self.goals_reached else 0):
            count = sum(reached > goal for reached in self.goals_reached or [])
            lines.append(f"{goal + 1} or more goals reached in {count} of {len(self.scores)} games")
        return "\n".join(lines)


def evaluate(
    model: ModelSource = None,
    episodes: int = 30,
    *,
    env: str | OwnEnv | None = None,
    env_args: dict[str, Any] | None = None,
    seed: int = 0,
    epsilon: float | None = None,
    protocol: str | None = None,
    video: StrPath | None = None,
    opponent: OpponentSource = None,
    device: str = "cpu",
) -> Evaluation:
    """Play whole games one after another, so that short ones are not favoured, and count raw scores.

    `model` is a chain, a path to load onto `device`, or None for the shipped agent. The environment and epsilon are
    the model's own unless given. `protocol` is "sticky" or "nature". `video` records the first game.
    In a game of two, the `opponent` is "random", another model, or a function from an observation to an action.
    """
    episodes = convert("episodes", episodes, int, Rule(low=1, high=10**6))
    seed = convert("seed", seed, int)
    network = open_network(model, device)
    maker = EnvMaker(*played_spec(network, env, protocol, epsilon, env_args), seed, render=video is not None)
    played: list[tuple[float, int, int, bool]] = []
    with contextlib.closing(maker), contextlib.ExitStack() as recording, global_seed(seed % 2**32):
        other, called = open_opponent(opponent, maker, device)
        film = recording.enter_context(Video(video, frame_rate(maker.instance()))) if video else None
        for number in ProgressBar(range(0, episodes, maker.lanes or 1), unit="game", leave=False, disable=None):
            playing = Episodes.numbered(network, maker, seed, number, episodes - number, other)
            if film:
                film.show(picture(maker.instance()))
            while not playing.are_over:
                is_filmed = film and playing.is_open[0]
                playing.step()
                if film and is_filmed:
                    film.show(picture(maker.instance()))
            columns = playing.scores, playing.lengths, playing.goals, playing.is_cut
            played += zip(*(column[: episodes - number].tolist() for column in columns), strict=True)
            recording.close()
            film = None
        has_goals = maker.signature().goal_size > 0
    scores, lengths, goals, cut = map(list, zip(*played, strict=True))
    mean, _, low, high, _ = estimate(scores)
    interval = None if low is None or high is None else (low, high)
    result = Evaluation(mean, interval, scores, lengths, maker.spec.describe(), goals if has_goals else None, sum(cut))
    return dataclasses.replace(result, opponent=called, **Results.of(scores)._asdict()) if called else result
