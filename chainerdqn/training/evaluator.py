"""Periodic evaluation, which keeps best.npz."""

import math
import statistics
from collections.abc import Iterable

import numpy as np

from chainerdqn._support.seeds import global_seed
from chainerdqn._support.state import State
from chainerdqn.envs.maker import EnvMaker
from chainerdqn.evaluation.episodes import LONGEST_EPISODE, Episodes
from chainerdqn.loops.base import Loop, Record
from chainerdqn.models import save_model
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import snapshot
from chainerdqn.recipes.groups.run import EvaluationSettings
from chainerdqn.training.callbacks import Callback, LiveRun
from chainerdqn.training.folder import writing_to

# An episode is given up after so many steps with no gain, or so many in all if nothing else limits it.
PATIENCE, ENDLESS = 1_000, 10_000
# Where training's episodes are long, both rise to this many times their mean length.
MARGIN = 4
# Each step that was spent in waiting for an episode to end is followed by at least so many of training.
STEPS_PER_LOST_STEP = 10


class Evaluator(Callback):
    """Plays in the maker's instance of the given number, whenever the steps cross a multiple of `eval_every`.

    Episodes that never end are kept to a small share of the run. That goes by steps, not time, so a resume repeats it.
    """

    def __init__(
        self, settings: EvaluationSettings, maker: EnvMaker, instance: int, seed: int, lender: Loop | None = None
    ) -> None:
        """`lender` is the loop that trains in the same instance, if one does."""
        self._every, self._count, self._seed = settings.eval_every, settings.eval_episodes, seed
        self._maker, self._instance, self._lender = maker, instance, lender
        spec, registered = maker.spec, getattr(maker.instance(instance), "spec", None)
        self._has_limit = spec.game or spec.max_steps or getattr(registered, "max_episode_steps", None)
        self._evaluated_at = 0
        self._best_score: float | None = None
        # For each episode that this evaluation gave up, the steps that it waited.
        self._waits: list[int] = []

    def on_step(self, run: LiveRun) -> None:
        periods = run.steps // self._every - self._evaluated_at // self._every
        if periods < 1:
            return
        # A lent environment may finish its episode, unless that takes another period. A vector's never end together.
        if self._lender and periods == 1 and (envs := self._lender.actor.envs).count == 1 and envs.lengths[0]:
            return
        network = snapshot(as_network(run.model))
        with global_seed(self._seed):
            score = self.mean_score(network, run)
        if score is None:
            return
        if self._lender:
            self._lender.actor.restart()
        self._evaluated_at = run.steps + max(0, self._steps_owed() - self._every)
        if self._best_score is None or score >= self._best_score:
            self._best_score = score
            with writing_to(run.folder):
                save_model(network, run.folder / "best.npz")
        run.report({"kind": "evaluation", "score": score, "unfinished": len(self._waits) or None})

    # An evaluation that was cut short is still due when the run resumes.
    on_start = on_step

    def mean_score(self, network: Network, run: LiveRun) -> float | None:
        """The mean over the evaluation's episodes, or None if the run was interrupted."""
        usual = min(MARGIN * run.steps // run.episodes if run.episodes else 0, LONGEST_EPISODE // 2)
        patience, longest = max(PATIENCE, usual), math.inf if self._has_limit else max(ENDLESS, usual)
        scores: list[float] = []
        self._waits = []
        while len(scores) < self._count and self._steps_owed() < self._every:
            playing = Episodes(network, self._maker, self._seed, len(scores), self._count - len(scores), self._instance)
            gained_at, steps = np.zeros(len(playing.scores), int), 0
            while not playing.are_over:
                if run.is_interrupted:
                    return None
                before, steps = playing.scores.copy(), steps + 1
                playing.step()
                gained_at[playing.scores > before] = steps
                if steps >= min(patience, longest):
                    stuck = playing.is_open & ((steps - gained_at >= patience) | (steps >= longest))
                    self._waits += [steps if steps >= longest else patience] * int(np.count_nonzero(stuck))
                    playing.cut(stuck)
            scores += playing.scores.tolist()
        return statistics.fmean(scores)

    def _steps_owed(self) -> int:
        return STEPS_PER_LOST_STEP * sum(self._waits)

    def keep_best_of(self, records: Iterable[Record]) -> None:
        """Keep best.npz from being replaced by a model that is worse than any of these evaluations."""
        scores = [record.get("score") for record in records if record["kind"] == "evaluation"]
        self._best_score = max((each for each in [self._best_score, *scores] if isinstance(each, float)), default=None)

    def get_state(self) -> State:
        return {"evaluated_at": self._evaluated_at, "best_score": self._best_score}

    def set_state(self, state: State) -> None:
        self._evaluated_at = int(state["evaluated_at"])
        self._best_score = None if state["best_score"] is None else float(state["best_score"])
