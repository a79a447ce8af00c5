"""Periodic evaluation, which keeps best.npz."""

import math
import statistics
from collections.abc import Iterable

import gymnasium

from chainerdqn._support.state import State
from chainerdqn.evaluation.games import LONGEST_GAME, play_game
from chainerdqn.loops.base import Record
from chainerdqn.models import save_model
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import snapshot
from chainerdqn.recipes.groups.run import EvaluationSettings
from chainerdqn.training.callbacks import Callback, LiveRun
from chainerdqn.training.folder import writing_to

# A game is given up after so many steps with no gain, or so many in all if nothing else limits it.
PATIENCE, ENDLESS = 1_000, 10_000
# Where training's games are long, both rise to this many times their mean length.
MARGIN = 4
# Each step that was spent in waiting for a game to end is followed by at least so many of training.
STEPS_PER_LOST_STEP = 10


class Evaluator(Callback):
    """Plays in an environment of its own, whenever the steps cross a multiple of `eval_every`.

    Games that never end are kept to a small share of the run. That goes by steps, not time, so a resume repeats it.
    """

    def __init__(self, settings: EvaluationSettings, env: gymnasium.Env, seed: int) -> None:
        self._every, self._games, self._env, self._seed = settings.eval_every, settings.eval_episodes, env, seed
        self._evaluated_at = 0
        self._best_score: float | None = None
        # For each game that this evaluation gave up, the steps that it waited.
        self._waits: list[int] = []

    def on_step(self, run: LiveRun) -> None:
        if run.steps // self._every <= self._evaluated_at // self._every:
            return
        network = snapshot(as_network(run.model))
        score = self.mean_score(network, run)
        if score is None:
            return
        self._evaluated_at = run.steps + max(0, self._steps_owed() - self._every)
        if self._best_score is None or score >= self._best_score:
            self._best_score = score
            with writing_to(run.folder):
                save_model(network, run.folder / "best.npz")
        run.report({"kind": "evaluation", "score": score, "unfinished": len(self._waits) or None})

    # An evaluation that was cut short is still due when the run resumes.
    on_start = on_step

    def mean_score(self, network: Network, run: LiveRun) -> float | None:
        scores, self._waits = [], []
        for number in range(self._games):
            score = self._play(network, run, number)
            if score is None:
                return None
            scores.append(score)
            if self._steps_owed() >= self._every:
                break
        return statistics.fmean(scores)

    def _play(self, network: Network, run: LiveRun, number: int) -> float | None:
        spec = network.environment
        assert spec
        usual = min(MARGIN * run.steps // run.episodes if run.episodes else 0, LONGEST_GAME // 2)
        has_limit = spec.game or spec.max_steps or getattr(self._env.spec, "max_episode_steps", None)
        patience, longest = max(PATIENCE, usual), math.inf if has_limit else max(ENDLESS, usual)
        score, gained_at = 0.0, 0
        for move in play_game(network, self._env, spec, self._seed, number):
            if run.is_interrupted:
                return None
            if move.episode:
                return move.episode.score
            score, gained_at = move.score, move.steps if move.score > score else gained_at
            if move.steps - gained_at >= patience or move.steps >= longest:
                self._waits.append(move.steps if move.steps >= longest else patience)
                break
        return score

    def _steps_owed(self) -> int:
        return STEPS_PER_LOST_STEP * sum(self._waits)

    def heed(self, records: Iterable[Record]) -> None:
        """Keep best.npz from being replaced by a model that is worse than any of these evaluations."""
        scores = [record.get("score") for record in records if record["kind"] == "evaluation"]
        self._best_score = max((each for each in [self._best_score, *scores] if isinstance(each, float)), default=None)

    def get_state(self) -> State:
        return {"evaluated_at": self._evaluated_at, "best_score": self._best_score}

    def set_state(self, state: State) -> None:
        self._evaluated_at = int(state["evaluated_at"])
        self._best_score = None if state["best_score"] is None else float(state["best_score"])
