"""Periodic evaluation, which keeps best.npz."""

import statistics
from collections.abc import Iterable

import gymnasium

from chainerdqn._support.state import State
from chainerdqn.evaluation.games import play_game
from chainerdqn.loops.base import Record
from chainerdqn.models import save_model
from chainerdqn.networks import Network, as_network
from chainerdqn.networks.inference import snapshot
from chainerdqn.settings.run import EvaluationSettings
from chainerdqn.training.callbacks import Callback, LiveRun
from chainerdqn.training.folder import writing_to


class Evaluator(Callback):
    """Plays in an environment of its own, whenever the steps cross a multiple of `eval_every`."""

    def __init__(self, settings: EvaluationSettings, env: gymnasium.Env, seed: int) -> None:
        self._every, self._games, self._env, self._seed = settings.eval_every, settings.eval_episodes, env, seed
        self._evaluated_at = 0
        self._best_score: float | None = None

    def on_step(self, run: LiveRun) -> None:
        if run.steps // self._every <= self._evaluated_at // self._every:
            return
        network = snapshot(as_network(run.model))
        score = self.mean_score(network, run)
        if score is None:
            return
        self._evaluated_at = run.steps
        if self._best_score is None or score >= self._best_score:
            self._best_score = score
            with writing_to(run.folder):
                save_model(network, run.folder / "best.npz")
        run.report({"kind": "evaluation", "score": score})

    # An evaluation that was cut short is still due when the run resumes.
    on_start = on_step

    def mean_score(self, network: Network, run: LiveRun) -> float | None:
        assert network.environment
        scores = []
        for number in range(self._games):
            for move in play_game(network, self._env, network.environment, self._seed, number):
                if run.is_interrupted:
                    return None
                if move.episode:
                    scores.append(move.episode.score)
        return statistics.fmean(scores)

    def heed(self, records: Iterable[Record]) -> None:
        """Keep best.npz from being replaced by a model that is worse than any of these evaluations."""
        scores = [record.get("score") for record in records if record["kind"] == "evaluation"]
        self._best_score = max((each for each in [self._best_score, *scores] if isinstance(each, float)), default=None)

    def get_state(self) -> State:
        return {"evaluated_at": self._evaluated_at, "best_score": self._best_score}

    def set_state(self, state: State) -> None:
        self._evaluated_at = int(state["evaluated_at"])
        self._best_score = None if state["best_score"] is None else float(state["best_score"])
