"""A model playing whole episodes, and its score over them. Playback and a run's evaluations play these too."""

import contextlib
import dataclasses
import functools
import os
import statistics
from typing import Any, TypeAlias

import chainer
import numpy as np

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.messages import ProgressBar, format_score
from chainerdqn._support.schema import Rule, convert
from chainerdqn._support.seeds import generator, global_seed
from chainerdqn.agent.exploration import EpsilonGreedy, Exploration
from chainerdqn.agent.own import try_network
from chainerdqn.agent.policy import Actor, Policy
from chainerdqn.envs.maker import EnvMaker, OwnEnv
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.evaluation.display import Video, frame_rate, picture
from chainerdqn.models import SHIPPED_AGENT, load_model
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import predict
from chainerdqn.ops.devices import working_on

# A chain, the path of a file or run, or None for the shipped agent.
ModelSource: TypeAlias = chainer.Link | StrPath | None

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


class Episodes:
    """One episode in each environment of an instance, which is one unless it is a vector. Call `step` until `are_over`.

    They depend on the seed and on the `number` of the first, and not on any that were played before.
    """

    def __init__(self, network: Network, maker: EnvMaker, seed: int, number: int, most: int, instance: int = 0) -> None:
        """Only the first `most` environments count."""
        spec, signature = maker.spec, maker.signature()
        if number == 0:
            learnt = network.environment
            if learnt and learnt.subtracts_background and spec.id is None and not maker.has("is_preprocessed"):
                remedy = "pass yours through agent.wrap, where agent = chainerdqn.load_agent(model)"
                raise InputError("the model learnt from screens without their background", remedy)
            try_network(network, signature, spec.id or "the environment")
        envs = maker.batch(signature, [generator(seed, "game", number)], instance)
        exploration, rng = Exploration(EpsilonGreedy(spec.epsilon)), generator(seed, "player", number)
        self._actor = Actor(envs, Policy(signature, functools.partial(predict, network), envs.count, exploration, rng))
        self._device, self._longest = network.device, max(LONGEST_EPISODE, spec.atari.max_steps, spec.max_steps or 0)
        count = min(envs.count, most)
        self.scores, self.lengths, self.goals = np.zeros(count), np.zeros(count, int), np.zeros(count, int)
        # Whether each episode goes on, and whether a limit ended it before it ended by itself.
        self.is_open, self.is_cut = np.ones(count, bool), np.zeros(count, bool)
        self.are_over, self._steps = False, 0
        self._choose()

    def _choose(self) -> None:
        """Sets the `values` and the `actions` of the next step."""
        for _ in self._actor.begin():
            pass
        with working_on(self._device):
            self.values = self._actor.policy.values()
        self.actions = self._actor.act(self._steps, self.values)

    def step(self) -> None:
        """The environments stay on their last screen once all episodes are over."""
        record, is_open, count = self._actor.receive(), self.is_open, len(self.is_open)
        self._steps += 1
        np.copyto(self.scores, record["score"][:count], where=is_open)
        self.lengths += is_open
        if "goal_reached" in record:
            self.goals += is_open & record["goal_reached"][:count]
        if np.count_nonzero(ends := record["ends"][:count]) or self._steps == self._longest:
            by_itself = ends & record["terminated"][:count]
            self.is_open = is_open & ~by_itself
            self.cut(ends | (self._steps == self._longest))
        if not self.are_over:
            self._choose()

    def cut(self, which: np.ndarray) -> None:
        """End these episodes where they stand."""
        self.is_cut |= self.is_open & which
        self.is_open = self.is_open & ~which
        self.are_over = not self.is_open.any()


@dataclasses.dataclass(frozen=True)
class Evaluation:
    mean: float
    interval: tuple[float, float] | None
    """The mean's 95% bootstrap confidence interval; None for a single game."""
    scores: list[float]
    lengths: list[int]
    protocol: str
    goals_reached: list[int] | None = None
    cut: int = 0
    """How many of the games a time limit ended, before they ended by themselves."""

    def __str__(self) -> str:
        bounds = " to ".join(map(format_score, self.interval or ()))
        mean = format_score(self.mean) + (f" (95% confidence interval {bounds})" if bounds else "")
        games = "1 game" if len(self.scores) == 1 else f"{len(self.scores)} games"
        lines = [f"mean score {mean} over {games}, {self.cut or 'none'} cut by a time limit", self.protocol]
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
    device: str = "cpu",
) -> Evaluation:
    """Play whole games one after another, so that short ones are not favoured, and count raw scores.

    `model` is a chain, a path to load onto `device`, or None for the shipped agent. The environment and epsilon are
    the model's own unless given. `protocol` is "sticky" or "nature". `video` records the first game.
    """
    episodes = convert("episodes", episodes, int, Rule(low=1, high=10**6))
    seed = convert("seed", seed, int)
    network = open_network(model, device)
    maker = EnvMaker(*played_spec(network, env, protocol, epsilon, env_args), seed, render=video is not None)
    played: list[tuple[float, int, int, bool]] = []
    with contextlib.closing(maker), contextlib.ExitStack() as recording, global_seed(seed % 2**32):
        film = recording.enter_context(Video(video, frame_rate(maker.instance()))) if video else None
        for number in ProgressBar(range(0, episodes, maker.lanes or 1), unit="game", leave=False, disable=None):
            playing = Episodes(network, maker, seed, number, episodes - number)
            if film:
                film.show(picture(maker.instance()))
            while not playing.are_over:
                is_filmed = film and playing.is_open[0]
                playing.step()
                if film and is_filmed:
                    film.show(picture(maker.instance()))
            columns = playing.scores, playing.lengths, playing.goals, playing.is_cut
            played += zip(*(column.tolist() for column in columns), strict=True)
            recording.close()
            film = None
        has_goals = maker.signature().goal_size > 0
    scores, lengths, goals, cut = map(list, zip(*played, strict=True))
    mean, interval = statistics.fmean(scores), _interval(scores)
    return Evaluation(mean, interval, scores, lengths, maker.spec.describe(), goals if has_goals else None, sum(cut))


def _interval(scores: list[float]) -> tuple[float, float] | None:
    if len(scores) < 2:
        return None
    rng, values = np.random.default_rng(0), np.array(scores)
    low, high = np.percentile([rng.choice(values, len(values)).mean() for _ in range(2000)], [2.5, 97.5])
    return float(low), float(high)
