"""What a recipe builds with. Here, and nowhere else, the user's own objects take the place of ours."""

import contextlib
import dataclasses
import inspect
from pathlib import Path
from typing import Any

import chainer
import numpy as np

from chainerdqn import ops
from chainerdqn._support import seeds
from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn.agent.cuda.start import LearnerParts, faster_device, make_learner
from chainerdqn.agent.exploration import Exploration, Explorer
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.own import (
    ExplorerFunction,
    LossFunction,
    as_explorer,
    as_objective,
    try_explorer,
    try_network,
    try_objective,
)
from chainerdqn.agent.policy import Policy
from chainerdqn.agent.schedules import Schedule
from chainerdqn.envs.batch import EnvBatch
from chainerdqn.envs.maker import EnvMaker, OwnEnv
from chainerdqn.envs.signature import Signature
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.logs import Log
from chainerdqn.models import load_model
from chainerdqn.models.files import read_model
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.base import arguments_of, state_size_of
from chainerdqn.ops.devices import Device
from chainerdqn.recipes.groups.environment import ParallelSettings
from chainerdqn.recipes.groups.learning import OptimizerSettings
from chainerdqn.recipes.groups.network import NetworkSettings

# The user's objects that no checkpoint can tell from others of their kind.
LEARNING_PARTS = ("loss", "explorer", "optimizer")


@dataclasses.dataclass(frozen=True)
class UserObjects:
    """The user's own objects, which no file stores: a resume must be given them again."""

    env: OwnEnv | None = None
    model: chainer.Link | None = None
    loss: LossFunction | None = None
    explorer: ExplorerFunction | None = None
    optimizer: chainer.Optimizer | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.optimizer, chainer.GradientMethod | None):
            raise InputError(f"optimizer is {self.optimizer!r:.80}", "pass one such as chainer.optimizers.SGD()")

    @property
    def model_takes_goals(self) -> bool:
        if not isinstance(self.model, chainer.Link) or isinstance(self.model, Network):
            return bool(getattr(self.model, "goal_size", 0))
        return arguments_of(self.model) > (3 if state_size_of(self.model) else 1)

    def names(self) -> dict[str, str]:
        """What each of the given objects is called, by its argument."""
        given = {argument: value for argument, value in vars(self).items() if value is not None}
        return {argument: _name(value, argument in LEARNING_PARTS) for argument, value in given.items()}


def _name(value: object, with_arguments: bool) -> str:
    """A name such as `SGD(lr=0.1)`, with the numbers that an instance keeps under the names that its class takes."""
    if hasattr(value, "__name__"):
        return value.__name__
    if not with_arguments or hasattr(value, "get_state"):  # its numbers may move as it learns
        return type(value).__name__
    parameters = inspect.signature(type(value).__init__).parameters
    arguments = [
        f"{name}={setting}"
        for name, parameter in parameters.items()
        if isinstance(setting := getattr(value, name, None), int | float) and setting != parameter.default
    ]
    return type(value).__name__ + (f"({', '.join(arguments)})" if arguments else "")


@dataclasses.dataclass
class Builder:
    seed: int
    maker: EnvMaker
    signature: Signature
    device: Device = dataclasses.field(default_factory=Device)
    folder: Path = Path()
    own: UserObjects = UserObjects()
    # The file of the initial weights.
    init: StrPath | None = None
    # Whether a checkpoint will bring the weights.
    was_saved: bool = False
    # Whether long work goes unannounced.
    quiet: bool = True
    # The data or the demonstrations.
    log: Log | None = None
    # Closed when the run ends.
    resources: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)
    # How many of the maker's instances are in use, and whether any of those is in this process.
    instances: int = 0
    steps_here: bool = False

    @property
    def spec(self) -> EnvSpec:
        """The environment as a model that learns in it remembers it."""
        return dataclasses.replace(self.maker.spec, stack=self.signature.stack, signature=self.signature)

    def generator(self, use: str, index: int = 0) -> np.random.Generator:
        return seeds.generator(self.seed, use, index)

    def closing(self, resource: Any) -> Any:
        return self.resources.enter_context(contextlib.closing(resource))

    def reserve(self, count: int, is_here: bool = True) -> range:
        """The numbers of so many instances that nothing else uses."""
        self.instances, self.steps_here = self.instances + count, self.steps_here or is_here
        return range(self.instances - count, self.instances)

    def envs(self, count: int = 1, processes: int = 0) -> EnvBatch:
        """So many environments, or one vector of the user's. How they are spread over processes changes no step."""
        numbers = self.reserve(1) if self.maker.lanes else self.reserve(count, is_here=not processes)
        generators = [self.generator("episodes", number) for number in numbers]
        return self.closing(self.maker.batch(self.signature, generators, numbers[0], processes))

    def parallel_envs(self, settings: ParallelSettings) -> EnvBatch:
        busy_cores = ops.get_threads() if self.device.gpu is None else 1
        return self.envs(settings.envs, settings.processes(self.maker.spec, busy_cores))

    def network(self, settings: NetworkSettings, signature: Signature, index: int = 0) -> Network:
        """The network, tried once. It has the initial weights, if any, and is on the device if that is settled."""
        spec = self.spec
        if self.own.model is None:
            # A link that is given no initializer draws from NumPy's global generator.
            with seeds.global_seed(seeds.draw_seed(self.generator("plain links", index))):
                network = settings.build(signature, spec, self.generator("weights", index))
        else:
            network = as_network(self.own.model)
            self._require_same_screens("the model", network.environment)
        network.to_device("@numpy")
        with seeds.global_seed(seeds.draw_seed(self.generator("lazy weights"))):
            try_network(network, signature, spec.id or "the environment")
        for name, parameter in network.namedparams():
            if parameter.array is None:
                raise InputError(f"the model never uses its lazy parameter {name}", "remove it, or give its size")
        if self.init and index == 0:
            self._load_initial_weights(self.init, network)
        elif self.own.model is None and not self.was_saved:
            settings.prepare(network, spec, self.generator("preparation", index), self.quiet)
        network.environment = spec
        network.freeze_statistics(False)
        return network if self.device.is_candidate else self.device.place(network)

    def learner(self, parts: LearnerParts, index: int = 0) -> Learner:
        if self.own.loss is not None:
            parts = parts._replace(objective=as_objective(self.own.loss))
            parts.objective.require_fit(parts.model)
            if index == 0:
                with seeds.global_seed(0):
                    try_objective(parts.objective, parts.model, parts.signature, parts.batch_size)
        if self.own.optimizer is not None:
            parts = parts._replace(optimizer=self.own.optimizer)
        if self.device.is_candidate:
            self.device = faster_device(self.device, parts)
            self.device.place(parts.model)
        return make_learner(parts, self.generator("learner", index), self.resources)

    def learning_rate(self, settings: OptimizerSettings) -> Schedule | None:
        return settings.schedule() if self.own.optimizer is None else None

    def policy(
        self, learner: Learner, exploration: Exploration, signature: Signature, count: int, index: int = 0
    ) -> Policy:
        if self.own.explorer is not None:
            exploration = Exploration(self.explorer(exploration.explorer, count, index), patience=exploration.patience)
        rng = self.generator("actor", index)
        return Policy(signature, learner.predict, count, exploration, rng, trains=True, network=learner.model)

    def explorer(self, ours: Explorer, rows: int, index: int) -> Explorer:
        if self.own.explorer is None:
            return ours
        explorer = as_explorer(self.own.explorer)
        if index == 0:
            with seeds.global_seed(0):
                try_explorer(explorer, rows * len(self.signature.heads.sizes), self.signature.heads.width)
        return explorer

    def _load_initial_weights(self, path: StrPath, network: Network) -> None:
        load_model(path, into=network.chain)
        self._require_same_screens(str(path), network.environment)
        if network.support and (theirs := getattr(read_model(path)[0].layout, "support", None)) != network.support:
            raise InputError(f"{path} has the support {theirs}, not {network.support}", "give the same --support")

    def _require_same_screens(self, what: str, theirs: EnvSpec | None) -> None:
        ours = self.maker.spec
        if theirs is None or self.maker.has("is_preprocessed"):
            return
        if theirs.subtracts_background and not ours.subtracts_background:
            remedy = "add --subtract-background" if ours.game else "name the game, or use load_agent(...).wrap"
            raise InputError(f"{what} learnt from screens without their background", remedy)
        if theirs.game and ours.subtracts_background and not theirs.subtracts_background:
            raise InputError(f"{what} learnt from screens with their background", "add --no-subtract-background")
        if theirs.subtracts_background and (source := theirs.atari.background) != ours.atari.background:
            raise InputError(f"{what} learnt with another background", f"add --background {source}")
