"""What a recipe builds with: generators, streams and networks, whether ours or the caller's own."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import chainer
import gymnasium
import numpy as np

from chainerdqn._support import seeds
from chainerdqn._support.errors import InputError
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.objectives import Objective
from chainerdqn.envs.remote import EnvProcess, RemoteEnv
from chainerdqn.envs.spec import EnvMaker
from chainerdqn.envs.stream import Stream
from chainerdqn.evaluation.games import check_fit
from chainerdqn.gpu import make_learner
from chainerdqn.models import load_model, save_model
from chainerdqn.networks.qnetwork import set_frozen_statistics
from chainerdqn.ops.devices import Device


@dataclasses.dataclass
class Parts:
    seed: int
    make_env: EnvMaker
    device: Device
    folder: Path
    own_model: Any = None
    init: str | None = None
    # Closed when the run ends.
    resources: contextlib.ExitStack = dataclasses.field(default_factory=contextlib.ExitStack)

    @property
    def env_name(self) -> str:
        return self.make_env.spec.id or "the environment"

    def generator(self, use: str, index: int = 0) -> np.random.Generator:
        return seeds.generator(self.seed, use, index)

    def env(self, render: bool = False) -> gymnasium.Env:
        return self.resources.enter_context(contextlib.closing(self.make_env(render)))

    def streams(self, count: int = 1, processes: int = 0, render: bool = False) -> list[Stream]:
        """With `processes`, Atari games are shared out among that many child processes. The steps are the same."""
        spec = self.make_env.spec
        envs: list[gymnasium.Env]
        if processes and spec.game:
            hosts = [self.resources.enter_context(contextlib.closing(EnvProcess(spec))) for _ in range(processes)]
            local = self.env()
            envs = [RemoteEnv(hosts[index % processes], index, local) for index in range(count)]
        else:
            envs = [self.env(render) for _ in range(count)]
        return [Stream(env, spec.stack, self.generator("episodes", index)) for index, env in enumerate(envs)]

    def require_pixels(self, stream: Stream) -> None:
        if self.own_model is None and stream.dtype != np.uint8:
            raise InputError(
                f"this recipe's network takes uint8 pixels, but {self.env_name} gives {stream.dtype} observations "
                f"of shape {stream.frame_shape}; use the recipe mlp for vectors"
            )

    def network(self, stream: Stream, make: Callable[[np.random.Generator], Any], index: int = 0) -> Any:
        """The caller's chain or else a new one, with initial weights if asked for, on the device, and tried once."""
        model = make(self.generator("weights", index)) if self.own_model is None else self.own_model
        if not isinstance(model, chainer.Link):
            raise InputError(f"model must be an instance of a chainer.Chain, not {model!r:.80}")
        model.to_device("@numpy")
        # Chainer fills lazy layers from NumPy's global generator.
        before = np.random.get_state()  # noqa: NPY002
        try:
            np.random.seed(seeds.draw_seed(self.generator("lazy weights")))  # noqa: NPY002
            check_fit(model, stream, self.env_name)
        finally:
            np.random.set_state(before)  # noqa: NPY002
        for name, parameter in model.namedparams():
            if parameter.array is None:
                raise InputError(f"the model never uses its lazy parameter {name}; remove that link, or give its size")
        if self.init and index == 0:
            self._load_initial_weights(self.init, model)
        set_frozen_statistics(model, False)
        return self.device.place(model)

    def learner(
        self, model: Any, optimizer: Any, objective: Objective, stream: Stream, batch_size: int, index: int = 0
    ) -> Learner:
        rng = self.generator("learner", index)
        return make_learner(model, optimizer, objective, rng, stream, batch_size, self.resources)

    def _load_initial_weights(self, path: str, model: Any) -> None:
        theirs = getattr(load_model(path, into=model), "environment", None)
        if theirs and theirs.game and self.make_env.spec.game:
            subtracted = theirs.subtracts_background
            if subtracted != self.make_env.spec.subtracts_background:
                saw, flag = ("without", "") if subtracted else ("with", "no-")
                raise InputError(f"{path} learnt from screens {saw} their background; add --{flag}subtract-background")

    def save(self, model: Any, name: str, **spec_changes: Any) -> None:
        model.environment = dataclasses.replace(self.make_env.spec, **spec_changes)
        save_model(model, self.folder / name)
