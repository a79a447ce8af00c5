"""A user's VectorEnv as separate streams, in whichever way it starts new episodes."""

import array
import collections
import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate

from chainerdqn._support.seeds import draw_seed
from chainerdqn._support.state import State, Stateful, indices
from chainerdqn.envs.batch import LONGEST_RESTORABLE, Stream, announce
from chainerdqn.envs.signature import Outcome, Reader
from chainerdqn.envs.spec import EnvSpec

# What a step of one environment returns. A reset's is the same, with no reward and no end.
Result = tuple[Any, Any, Any, Any, dict[str, Any]]
_KEYS = ("action_mask", "lives", "goal_reached", "final_obs", "final_info")
_RESTARTED = "the VectorEnv has run too long to be played again, or does not repeat itself, so its episodes start anew"


class Lanes:
    """Steps all environments at once, and keeps each one's results in a queue until they are asked for.

    An episode's last result is followed by the next one's first. In next-step mode that takes one more step.
    """

    def __init__(self, vector: VectorEnv, is_borrowed: bool = False) -> None:
        self.vector, self.count, self._is_borrowed = vector, vector.num_envs, is_borrowed
        inner: Any = vector.unwrapped
        # Gymnasium's own vectors share their metadata with all others of the same environment.
        declared = getattr(inner, "autoreset_mode", None) or vector.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(declared or AutoresetMode.NEXT_STEP)
        self.results: list[collections.deque[Result]] = [collections.deque() for _ in range(self.count)]
        self.actions = np.zeros(self.count, vector.action_space.dtype)
        self.first_action = int(getattr(vector.single_action_space, "start", 0))
        self._masks = getattr(vector, "action_masks", None) or getattr(inner, "action_masks", None)
        if hasattr(inner, "env_fns") and all(inner.call("has_wrapper_attr", "action_masks")):
            self._masks = lambda: inner.call("action_masks")

    def reset(self, seed: int | None) -> None:
        # With the seed, the actions of every step since are a snapshot of a vector that honours its seed.
        self.seed, self.taken, self.steps = seed, array.array("i"), 0
        for queue in self.results:
            queue.clear()
        self._begin(np.ones(self.count, bool), *self.vector.reset(seed=seed))

    def step(self) -> None:
        observations, rewards, terminated, truncated, infos = self.vector.step(self.actions.copy())
        self.steps += 1
        if len(self.taken) < LONGEST_RESTORABLE:
            self.taken.extend((self.actions - self.first_action).tolist())
        ended = np.logical_or(terminated, truncated)
        for lane, (observation, info) in enumerate(self._split(observations, infos)):
            outcome = rewards[lane], terminated[lane], truncated[lane]
            if ended[lane] and self._mode is AutoresetMode.SAME_STEP:
                self.results[lane].append((info["final_obs"], *outcome, info.get("final_info", {})))
                outcome = 0.0, False, False
            self.results[lane].append((observation, *outcome, info))
        if ended.any() and self._mode is AutoresetMode.DISABLED:
            self._begin(ended, *self.vector.reset(options={"reset_mask": ended.copy()}))

    def close(self) -> None:
        if not self._is_borrowed:
            self.vector.close()

    def _begin(self, lanes: np.ndarray, observations: Any, infos: dict[str, Any]) -> None:
        for lane, (observation, info) in enumerate(self._split(observations, infos)):
            if lanes[lane]:
                self.results[lane].append((observation, 0.0, False, False, info))

    def _split(self, observations: Any, infos: dict[str, Any]) -> list[tuple[Any, dict[str, Any]]]:
        """Copies, since a vector may write its next observations over these before they are read."""
        if self._masks and "action_mask" not in infos:
            infos = {**infos, "action_mask": self._masks()}
        separate = iterate(self.vector.observation_space, copy.deepcopy(observations))
        return [(observation, _info_of(infos, lane)) for lane, observation in enumerate(separate)]


def _info_of(infos: Mapping[str, Any], lane: int) -> dict[str, Any]:
    """Only what a Reader looks at. Beside each key, `_key` says which environments gave it."""
    present = [key for key in _KEYS if key in infos and (f"_{key}" not in infos or infos[f"_{key}"][lane])]
    return {key: _info_of(infos[key], lane) if isinstance(infos[key], dict) else infos[key][lane] for key in present}


class LaneReader(Reader):
    """Every lane's action must be announced before any lane steps."""

    def __init__(self, lanes: Lanes, lane: int, **options: Any) -> None:
        super().__init__(_Spaces(lanes.vector), **options)
        self.lanes, self.lane = lanes, lane

    def reset(self, seed: int) -> Outcome | None:
        results = self.lanes.results[self.lane]
        return self.read(*results.popleft()) if results else None

    def step(self, action: int) -> Outcome:
        if not self.lanes.results[self.lane]:
            self.lanes.step()
        return self.read(*self.lanes.results[self.lane].popleft())

    def announce(self, action: int) -> None:
        self.lanes.actions[self.lane] = action + self.first_action


class LaneStream(Stream):
    """A vector seeds its later episodes itself, so its lanes are restored together, by playing all steps again."""

    def __init__(self, lanes: Lanes, spec: EnvSpec, rng: np.random.Generator, team: list["LaneStream"]) -> None:
        """It takes the next free lane, and adds itself to `team`."""
        self._lanes, self._team, self._lane = lanes, team, len(team)
        if not team:
            lanes.reset(draw_seed(rng))
        team.append(self)
        super().__init__(LaneReader(lanes, self._lane, channel_axis=spec.channel_axis, masks=spec.masks), spec, rng)

    def get_state(self) -> State:
        lanes = self._lanes
        state = super().get_state() | {"is_behind": bool(lanes.results[self._lane])}
        history = {"seed": lanes.seed, "steps": lanes.steps, "actions": np.array(lanes.taken, np.int32)}
        return state if self._lane else state | {"vector": history}

    def set_state(self, state: State) -> None:
        self._stored = state
        if self is not self._team[-1]:
            return
        is_exact = self._all_replay(self._team[0]._stored["vector"])
        for stream in self._team:
            Stateful.set_state(stream, stream._stored)
        if not is_exact:
            self._lanes.reset(draw_seed(self._generator))
            for stream in self._team:
                stream.caveat = _RESTARTED
                stream._begin()

    def _all_replay(self, history: State) -> bool:
        lanes, team = self._lanes, self._team
        rounds = np.reshape(indices(history["actions"].tolist(), self.actions), (-1, lanes.count)).tolist()
        if len(rounds) != history["steps"]:
            return False
        if lanes.seed != history["seed"]:  # a needless reset would count in a wrapper's running statistics
            lanes.reset(history["seed"])
            for stream in team:
                stream._begin()
        for number, actions in enumerate(rounds, 1):
            if not all(
                stream.is_waiting or stream.allows(action) for stream, action in zip(team, actions, strict=True)
            ):
                return False
            announce(team, actions)
            lanes.step()
            for stream, action in zip(team, actions, strict=True):
                if number == len(rounds) and stream._stored["is_behind"]:
                    continue
                if stream.is_waiting:
                    stream.wake()
                else:
                    stream.step(action)
        return all(stream._stands_as(stream._stored) for stream in team)


class _Spaces(gymnasium.Env):
    def __init__(self, vector: VectorEnv) -> None:
        self.observation_space, self.action_space = vector.single_observation_space, vector.single_action_space


class FirstLane(_Spaces):
    """One environment of a vector, for whatever plays alone. The others keep it company, on allowed actions."""

    def __init__(self, vector: VectorEnv) -> None:
        super().__init__(vector)
        self._lanes, self.metadata, self.render_mode = Lanes(vector), vector.metadata, vector.render_mode
        self._others = [LaneReader(self._lanes, lane) for lane in range(1, vector.num_envs)]

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self._lanes.reset(seed)
        observation, *_, info = self._lanes.results[0].popleft()
        return observation, info

    def step(self, action: Any) -> Result:
        for other in self._others:
            results = self._lanes.results[other.lane]
            mask = other.read(*results[-1]).mask
            other.announce(0 if mask is None else int(mask.argmax()))
            results.clear()
        self._lanes.actions[0] = action
        self._lanes.step()
        return self._lanes.results[0].popleft()

    def render(self) -> Any:
        pictures = self._lanes.vector.render()
        return None if pictures is None else pictures[0]

    def close(self) -> None:
        self._lanes.close()
