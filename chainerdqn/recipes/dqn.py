"""The wiring of the recipes that act and learn from a replay by turns, in one process."""

from collections.abc import Sequence

from chainerdqn.envs.batch import Stream
from chainerdqn.loops.base import Loop
from chainerdqn.loops.experience import Experience
from chainerdqn.loops.replay import ReplayLoop
from chainerdqn.loops.updates import ReplayUpdates
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder
from chainerdqn.recipes.groups.base import require_order
from chainerdqn.recipes.groups.exploration import ExplorationSettings
from chainerdqn.recipes.groups.replay import ReplaySettings, TimingSettings


class DqnRecipe(Recipe):
    exploration: ExplorationSettings
    replay: ReplaySettings
    timing: TimingSettings

    def check(self) -> None:
        require_order(self.settings, "envs", "capacity")
        if self.environment.processes:
            require_order(self.settings, "emulator_processes", "envs")

    def build(self, builder: Builder) -> Loop:
        return self.replay_loop(builder, builder.parallel_streams(self.timing, self.environment))

    def replay_loop(self, builder: Builder, streams: Sequence[Stream], index: int = 0) -> ReplayLoop:
        replay = self.replay
        learner = self.learner(builder, streams[0], replay.batch_size, index)
        actor = builder.actor(learner, self.exploration.build(self.timing.warmup), streams, index)
        buffer = replay.build(streams[0], len(streams), builder.generator("replay", index))
        experience = Experience(streams, buffer, replay.rewards, replay.life_loss)
        return ReplayLoop(experience, actor, learner, self.updates(builder, streams[0]), self.timing.build())

    def updates(self, builder: Builder, stream: Stream) -> ReplayUpdates:
        return self.replay.updates(builder.learning_rate(self.optimizer))
