"""What limits an Ape-X run on MsPacman, each part alone on one core."""

from typing import Self

import numpy as np

from chainerdqn._support.messages import markdown, rounded
from chainerdqn.bench.cases import on_threads
from chainerdqn.bench.reporting import calls_per_second, hardware
from chainerdqn.loops.apex.collector import Assignment, Collector
from chainerdqn.loops.replay import store
from chainerdqn.recipes.apex import Apex
from chainerdqn.recipes.fitting import fitted


class _Local:
    """Keeps the one actor in this process, where it is timed."""

    requests = 0

    def start(self, assignments: list[Assignment]) -> Self:
        self.actor = Collector(assignments[0])
        return self

    def publish(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights

    def next_chunk(self, timeout: float) -> None:
        return None


def run(seconds: float = 5.0, capacity: int = 100_000) -> dict[str, float]:
    with on_threads(1), fitted("apex", {"actors": 1, "epsilon": 0.01, "capacity": capacity}) as fit:
        recipe, builder = fit.recipe, fit.builder
        assert isinstance(recipe, Apex)
        source = _Local()
        loop = recipe.loop(builder, source.start)
        learner, buffer, updates, collector, weights = (
            loop.learner,
            loop.buffer,
            loop.updates,
            source.actor,
            source.weights,
        )
        chunk, steps = collector.collect(weights, 0, True), recipe.fleet.envs * recipe.fleet.chunk_steps

        def take_in() -> None:
            store(buffer, chunk.rows)

        for _ in range(capacity // steps + 1):  # so that its memory is mapped
            take_in()
        return {
            "one actor, steps/s": steps * calls_per_second(lambda: collector.collect(weights, 0, False), seconds),
            "bytes a step": sum(column.nbytes for column in chunk.rows.values()) / steps,
            "bytes of weights": sum(array.nbytes for array in weights.values()),
            "the replay takes in, steps/s": steps * calls_per_second(take_in, seconds),
            "the learner, updates/s": calls_per_second(lambda: updates.make(learner, buffer, 0), seconds),
        }


if __name__ == "__main__":
    print(markdown([[hardware()["cpu"], ""], *([name, rounded(value)] for name, value in run().items())]))
