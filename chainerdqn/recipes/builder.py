"""What a recipe builds with. Here, and nowhere else, the user's own objects take the place of ours."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import chainer
import gymnasium
import numpy as np

from chainerdqn._support import seeds
from chainerdqn._support.errors import InputError
from chainerdqn._support.messages import tell
from chainerdqn.agent.actor import Actor
from chainerdqn.agent.cuda import faster_device, make_learner
from chainerdqn.agent.detours import Detours
from chainerdqn.agent.exploration import Explorer
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective
from chainerdqn.agent.own import as_explorer, as_objective
from chainerdqn.agent.schedules import Schedule
from chainerdqn.agent.trials import try_explorer, try_network, try_objective
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.envs.process import EnvProcess
from chainerdqn.envs.signature import Reader
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.envs.vector import LaneStream
from chainerdqn.models import load_model
from chainerdqn.models.reading import read_model
from chainerdqn.networks import Network, as_network
from chainerdqn.ops.devices import Device
from chainerdqn.recipes.groups.environment import EnvSettings
from chainerdqn.recipes.groups.exploration import Exploration
from chainerdqn.recipes.groups.network import NetworkSettings
from chainerdqn.recipes.groups.optimizer import OptimizerSettings
from chainerdqn.recipes.groups.replay import ParallelSettings
from chainerdqn.recipes.own import UserObjects


@dataclasses.dataclass
class Builder:
    seed: int
    make_env: EnvMaker
    device: Device
    folder: Path
    own: UserObjects = UserObjects()
    # The file of the initial weights.
    init: str | None = None
    # Closed when the run ends.
    resources: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    @property
    def spec(self) -> EnvSpec:
        return self.make_env.spec

    @property
    def env_name(self) -> str:
        return self.spec.id or "the environment"

    def generator(self, use: str, index: int = 0) -> np.random.Generator:
        return seeds.generator(self.seed, use, index)

    def env(self, render: bool = False) -> gymnasium.Env:
        return self._closing(self.make_env(render))

    def streams(self, count: int = 1, processes: int = 0, render: bool = False) -> list[Stream]:
        """With `processes`, the environments are shared out among that many child processes. The steps are the same."""
        readers: list[Reader]
        if processes:
            sample, shares = self.env(), [len(range(first, count, processes)) for first in range(processes)]
            hosts = [self._closing(EnvProcess(self.make_env, sample, share)) for share in shares]
            readers = [hosts[index % processes].readers[index // processes] for index in range(count)]
        else:
            readers = [self.spec.reader(self.env(render)) for _ in range(count)]
        return [Stream(reader, self.spec, self.generator("episodes", index)) for index, reader in enumerate(readers)]

    def parallel_streams(self, settings: ParallelSettings, game: EnvSettings) -> list[Stream]:
        processes = settings.env_processes or (game.processes if self.spec.game else 0)
        return self.vector_streams() or self.streams(settings.envs, min(processes, settings.envs))

    def vector_streams(self) -> list[Stream]:
        """One for each environment of the user's VectorEnv; none if they gave no such thing."""
        if (lanes := self.make_env.vector()) is None:
            return []
        self._closing(lanes)
        team: list[LaneStream] = []
        return [LaneStream(lanes, self.spec, self.generator("episodes", lane), team) for lane in range(lanes.count)]

    def _closing(self, resource: Any) -> Any:
        return self.resources.enter_context(contextlib.closing(resource))

    def network(self, settings: NetworkSettings, stream: Stream, index: int = 0) -> Network:
        """Tried once, with the initial weights if there are any, and on the device if that is settled."""
        if self.own.model is None:
            # A link that is given no initializer draws from NumPy's global generator.
            with seeds.global_seed(seeds.draw_seed(self.generator("plain links", index))):
                network = settings.build(stream, self.spec, self.generator("weights", index))
        else:
            network = as_network(self.own.model)
            self._require_same_screens("the model", network.environment, stream)
        network.to_device("@numpy")
        with seeds.global_seed(seeds.draw_seed(self.generator("lazy weights"))):
            try_network(network, stream, self.env_name)
        for name, parameter in network.namedparams():
            if parameter.array is None:
                raise InputError(f"the model never uses its lazy parameter {name}", "remove it, or give its size")
        if self.init and index == 0:
            self._load_initial_weights(self.init, network, stream)
        if stream.encoding.dropped and index == 0:
            tell(f"The network does not see {' or '.join(stream.encoding.dropped)}, since it takes no text.")
        network.environment = self.spec.as_read_by(stream.reader)
        network.freeze_statistics(False)
        return network if self.device.is_candidate else self.device.place(network)

    def learner(
        self,
        network: Network,
        optimizer: chainer.Optimizer,
        objective: Objective,
        stream: Stream,
        batch_size: int,
        index: int = 0,
    ) -> Learner:
        if self.own.loss is not None:
            objective = as_objective(self.own.loss)
            objective.require_fit(network)
            if index == 0:
                try_objective(objective, network, stream, batch_size)
        if self.own.optimizer is not None:
            optimizer = self.own.optimizer
        if self.device.is_candidate:
            self.device = faster_device(self.device, network, optimizer, objective, stream, batch_size)
            self.device.place(network)
        rng = self.generator("learner", index)
        return make_learner(network, optimizer, objective, rng, stream, batch_size, self.resources)

    def learning_rate(self, settings: OptimizerSettings) -> Schedule | None:
        return settings.schedule() if self.own.optimizer is None else None

    def actor(self, learner: Learner, exploration: Exploration, streams: Sequence[Stream], index: int = 0) -> Actor:
        rows, actions = len(streams), streams[0].actions
        if self.own.explorer is not None:
            exploration = Exploration(self.explorer(exploration.explorer, rows, actions, tried=index > 0))
        return Actor(
            learner.model,
            self.generator("actor", index),
            exploration.explorer,
            predictor=learner.predict,
            noisy=True,
            detours=Detours(exploration.detours, rows, actions) if exploration.detours else None,
            random_steps=exploration.random_steps,
        )

    def explorer(self, ours: Explorer, rows: int, actions: int, tried: bool = False) -> Explorer:
        if self.own.explorer is None:
            return ours
        explorer = as_explorer(self.own.explorer)
        if not tried:
            try_explorer(explorer, rows, actions)
        return explorer

    def _load_initial_weights(self, path: str, network: Network, stream: Stream) -> None:
        load_model(path, into=network.chain)
        self._require_same_screens(path, network.environment, stream)
        if network.support and (theirs := getattr(read_model(path)[0].layout, "support", None)) != network.support:
            raise InputError(f"{path} has the support {theirs}, not {network.support}", "give the same --support")

    def _require_same_screens(self, what: str, theirs: EnvSpec | None, stream: Stream) -> None:
        if theirs is None or stream.env.has_wrapper_attr("is_preprocessed"):
            return
        if theirs.subtracts_background and not self.spec.subtracts_background:
            remedy = "add --subtract-background" if self.spec.game else "name the game, or use load_agent(...).wrap"
            raise InputError(f"{what} learnt from screens without their background", remedy)
        if theirs.game and self.spec.subtracts_background and not theirs.subtracts_background:
            raise InputError(f"{what} learnt from screens with their background", "add --no-subtract-background")
