"""Choosing actions: a Policy does so for a batch of environments, and an Actor plays an EnvBatch by it."""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chainerdqn._support.state import State, Stateful
from chainerdqn.agent.exploration import Detours, EpsilonGreedy, Exploration, Idling
from chainerdqn.agent.losses import masked
from chainerdqn.agent.memory import Memory
from chainerdqn.agent.rewards import UNSHAPED, Shaping
from chainerdqn.envs.batch import EnvBatch, Observations
from chainerdqn.envs.caller import Caller
from chainerdqn.envs.signature import Columns, Signature
from chainerdqn.networks import Network
from chainerdqn.networks.inference import recall

# Gives Q-values [rows, actions] for observations, their goals if any, and a generator for noisy layers if they draw.
Predict = Callable[[np.ndarray, np.ndarray | None, np.random.Generator | None], np.ndarray]


class Policy(Stateful):
    """A signature, a network, and what each of `count` environments has shown of late.

    An Actor feeds it records, and asks it to `act`. A user's program calls it with the environment's own observations,
    and the `caller` says in which form those come. The `network` behind `predict` tells what idling is worth, and is
    asked itself if it remembers. A policy that `trains` lets noisy layers draw.
    """

    saved = ("_generator",)

    def __init__(
        self,
        signature: Signature,
        predict: Predict,
        count: int,
        exploration: Exploration,
        rng: np.random.Generator,
        trains: bool = False,
        caller: Caller | None = None,
        network: Network | None = None,
    ) -> None:
        self.signature, self.explorer, self._random_steps = signature, exploration.explorer, exploration.random_steps
        self.seen = Observations(signature, count, signature.stack)
        self._predict, self._generator, self._noise = predict, rng, rng if trains else None
        heads, self._trains = signature.heads, trains
        # Explorers see a row for each head of each environment.
        self._table = count * len(heads.sizes), heads.width
        self._detours = Detours(exploration.detours, *self._table) if exploration.detours else None
        self.caller, self._begins = caller or Caller(signature, count), np.ones(count, bool)
        self._network, self.idling = network, Idling(count, exploration.patience, len(heads.sizes))
        size = network.state_size if network else 0
        self.memory = Memory(signature, size, count, withholds=trains) if size else None

    def __call__(self, observation: Any, info: Any = None, reward: ArrayLike | None = None) -> Any:
        """The action for an observation, or those for a batch, as the environment takes it.

        A policy with memory also takes the `reward` of the step that led here.
        """
        actions = self.observe(observation, info, reward).act(0)
        return self.signature.batched(actions) if self.caller.envs else self.signature.decoded(actions.tolist())[0]

    def reset(self, which: ArrayLike | None = None) -> None:
        """The next observation begins an episode: in all environments, or in those of these flags or numbers."""
        self._begins = self._begins | self.caller.flags(which)

    def observe(self, observation: Any, info: Any = None, reward: ArrayLike | None = None) -> "Policy":
        """Take in what a user's program passes. Returns the policy as it stands now, which no other thread changes."""
        record, now = self.caller.read(observation, info, reward), copy.copy(self)
        now.seen = copy.copy(self.seen)
        now.see(record | {"begins": record["begins"] | self._begins})
        self.seen, self._begins = now.seen, np.zeros_like(self._begins)
        return now

    def see(self, record: Columns) -> None:
        self.seen.update(record)
        if self.memory:
            self.memory.see(record)
        if self._idle_value is not None:
            self.idling.forget(record["env"][record["begins"]])

    @property
    def _idle_value(self) -> float | None:
        return None if self._network is None else self._network.value_units.idle_value

    def values(self) -> np.ndarray:
        """Q-values [count, actions]. Forbidden actions have minus infinity."""
        inputs, context = self.seen.inputs, self.seen.context
        if (memory := self.memory) and self._network:
            values, memory.after = recall(self._network, inputs, context.get("goal"), memory.previous, memory.state)
            memory.is_current = True
        else:
            values = self._predict(inputs, context.get("goal"), self._noise)
        return masked(values, context.get("mask"))

    def act(self, step: int, values: np.ndarray | None = None) -> np.ndarray:
        """An allowed action for each environment. Pass `values` if they are known already."""
        shape, rng, heads = self._table, self._generator, self.signature.heads
        if self.memory and not self.memory.is_current:  # the state moves on even while the actions are random
            values = self.values()
        if step < self._random_steps:
            # For many, `integers` takes several times as long.
            actions: np.ndarray = (
                rng.random(shape[0]) * shape[1] if shape[0] > 1 else np.array([rng.integers(shape[1])])
            )
        else:
            actions = self.explorer.choose(lambda: self._preferences(values), shape, step, rng)
            actions = self._detours.apply(actions, rng) if self._detours else actions
        actions = actions.astype(np.int64)
        if self._trains and self._network and heads.shape:
            actions = self._network.open_choices(actions.reshape(-1, *heads.shape)).ravel()
        if (masks := self.seen.context.get("mask")) is not None or heads.is_ragged:
            masks = np.tile(heads.is_real, (len(self._begins), 1)) if masks is None else heads.split(masks, False)
            # A uniform choice among all actions so becomes a uniform one among the allowed.
            for row in np.flatnonzero(~masks[np.arange(len(actions)), actions]):
                allowed = np.flatnonzero(masks[row])
                actions[row] = allowed[rng.integers(len(allowed))]
        if self._idle_value is not None:
            self.idling.note(self.seen.frames, actions)
        if self.memory:
            self.memory.note(actions)
        return actions.reshape(-1, *heads.shape) if heads.shape else actions

    def _preferences(self, values: np.ndarray | None) -> np.ndarray:
        values, idle_value = self.signature.heads.split(self.values() if values is None else values), self._idle_value
        return values if idle_value is None else self.idling.lowered(values, self.seen.frames, idle_value)

    def get_state(self) -> State:
        parts = {"detours": self._detours.get_state()} if self._detours else {}
        parts |= {} if self._idle_value is None else {"idling": self.idling.get_state()}
        parts |= {"memory": self.memory.get_state()} if self.memory else {}
        return super().get_state() | {"observations": self.seen.frames} | parts

    def set_state(self, state: State) -> None:
        super().set_state(state)
        self.seen.frames = state["observations"].astype(self.signature.dtype).reshape(self.seen.frames.shape)
        if self._detours and "detours" in state:  # a resume may switch them on
            self._detours.set_state(state["detours"])
        if "idling" in state:
            self.idling.set_state(state["idling"])
        if self.memory:
            self.memory.set_state(state["memory"])


def random_policy(signature: Signature, count: int, rng: np.random.Generator) -> Policy:
    """Uniform among the allowed actions. It has no network, and so no values."""
    return Policy(signature, None, count, Exploration(EpsilonGreedy(1.0), random_steps=1), rng)  # type: ignore[arg-type]


class Actor(Stateful):
    """Plays a batch of environments by a policy: `begin`, `act`, `receive`, and so on.

    Its records are the batch's, but with the `reward` that is learnt from, and with `stops`, where a return ends.
    """

    def __init__(
        self, envs: EnvBatch, policy: Policy, shaping: Shaping = UNSHAPED, limit_is_terminal: bool = False
    ) -> None:
        self.envs, self.policy, self.shaping, self._limit_is_terminal = envs, policy, shaping, limit_is_terminal
        # Those that were sent, until their steps are received.
        self.actions: np.ndarray | None = None

    def begin(self) -> Iterator[Columns]:
        """Begin the episodes that are due, and yield the records of their first frames."""
        while record := self.envs.begin():
            yield self._taken_in(record)

    def act(self, step: int, values: np.ndarray | None = None) -> np.ndarray:
        """Choose and send the next actions, unless that has been done, and return them."""
        return self.send(self.policy.act(step, values)) if self.actions is None else self.actions

    def send(self, actions: np.ndarray) -> np.ndarray:
        self.actions = actions
        self.envs.send(actions)
        return actions

    def receive(self) -> Columns:
        record = self.envs.receive()
        self.actions = None
        return self._taken_in(record)

    def step(self) -> list[Columns]:
        """All of a round at once, for a policy that has no schedule. The steps are the last of the records."""
        records = [*self.begin()]
        self.act(0)
        return [*records, self.receive()]

    def restart(self) -> None:
        """Give up the open episodes."""
        self.actions = None
        self.envs.restart()

    def _taken_in(self, record: Columns) -> Columns:
        self.policy.see(record)
        stops = record["terminated"] | record["truncated"] if self._limit_is_terminal else record["terminated"]
        record["stops"] = stops | (record["next_lives"] < record["lives"]) if "lives" in record else stops
        record["reward"] = self.shaping(record)
        return record

    def get_state(self) -> State:
        actions = None if self.actions is None else self.actions.tolist()
        return {"policy": self.policy.get_state(), "envs": self.envs.get_state(), "actions": actions}

    def set_state(self, state: State) -> None:
        policy, envs = self.policy, self.envs
        envs.require_kind_of(state["envs"])
        policy.set_state(state["policy"])
        self.caveat = envs.restore(state["envs"], policy.seen.newest)
        policy.seen.context = {name: envs.latest.context[name] for name in policy.seen.context}
        self.actions = None
        if state["actions"] is not None and not self.caveat:  # a new episode may forbid what was chosen for the old
            self.actions = policy.signature.heads.checked(state["actions"]).reshape(
                envs.count, *policy.signature.heads.shape
            )
            envs.send(self.actions)
