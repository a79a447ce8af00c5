"""What limits an Ape-X run on MsPacman, each part alone on one core: `python -m chainerdqn.bench.apex`."""

from pathlib import Path

from chainerdqn import ops
from chainerdqn.bench.reporting import calls_per_second, hardware, markdown, rounded
from chainerdqn.distributed.collector import Collector
from chainerdqn.envs.spec import EnvMaker
from chainerdqn.networks.serialization import arrays_of
from chainerdqn.ops.devices import Device
from chainerdqn.recipes.apex import Apex
from chainerdqn.recipes.parts import Parts


def run(seconds: float = 5.0, capacity: int = 100_000) -> dict[str, float]:
    recipe = Apex(actors=1, epsilon=0.01, capacity=capacity)
    parts = Parts(recipe.seed, EnvMaker(recipe.environment()), Device(), Path())
    with parts.resources:
        parts.resources.callback(ops.set_threads, ops.get_threads())
        ops.set_threads(1)
        (sample,) = parts.streams()
        learner, buffer = recipe.learner(parts, sample), recipe.buffer(parts, sample, recipe.envs)
        collector, weights = Collector(recipe.assignment(parts, learner.model, 0)), arrays_of(learner.model)
        chunk, steps, updates = collector.collect(weights, 0, True), recipe.envs * recipe.chunk_steps, recipe.updates()

        def store() -> None:
            chunk.store(buffer, 0, len(chunk.rows.begins))

        for _ in range(capacity // steps + 1):  # so that its memory is mapped
            store()
        return {
            "one actor, steps/s": steps * calls_per_second(lambda: collector.collect(weights, 0, False), seconds),
            "bytes a step": sum(column.nbytes for column in chunk.rows) / steps,
            "bytes of weights": sum(array.nbytes for array in weights.values()),
            "the replay takes in, steps/s": steps * calls_per_second(store, seconds),
            "the learner, updates/s": calls_per_second(lambda: updates.make(learner, buffer, 0), seconds),
        }


if __name__ == "__main__":
    print(markdown([[hardware()["cpu"], ""], *([name, rounded(value)] for name, value in run().items())]))
