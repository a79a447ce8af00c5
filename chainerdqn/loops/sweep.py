"""The first MsPacman program's loop: now and then, one shuffled pass over a small memory."""

from dataclasses import dataclass

from chainerdqn.agent.actor import Actor
from chainerdqn.agent.learner import Learner
from chainerdqn.agent.targets import TargetValues
from chainerdqn.loops.base import Limit, Loop, Record
from chainerdqn.loops.experience import Experience


@dataclass(frozen=True)
class SweepTiming:
    batch_size: int
    sweep_every: int
    target_every: int
    # Only passes made after this step are counted.
    explore_steps: int
    # Spares a quarter of the forward passes, but would make each update wait for a GPU.
    remember_targets: bool = False


class SweepLoop(Loop):
    saved = (*Loop.saved, "passes", "_target_values", "actor", "learner", "experience")

    def __init__(self, experience: Experience, actor: Actor, learner: Learner, timing: SweepTiming) -> None:
        self.experience, self.actor, self.learner, self._timing = experience, actor, learner, timing
        self.passes, self._target_values = 0, TargetValues()

    def advance(self, limit: Limit) -> list[Record]:
        timing, buffer = self._timing, self.experience.buffer
        (action,) = self.actor.act(self.experience.streams, self.steps)
        episode = self.experience.step(0, action).episode
        if len(buffer) >= buffer.capacity:
            if self.steps % timing.sweep_every == 0:
                batches = self.learner.sweep(buffer, timing.batch_size)
                if timing.remember_targets:
                    batches = self._target_values.completed(self.learner.target, batches)
                for batch in batches:
                    self.learner.update(batch)
                self.passes += self.steps > timing.explore_steps
            if self.steps % timing.target_every == 0:
                self.learner.copy_target()
                self._target_values.forget()
        self.steps += 1
        return [self._episode_record(episode, **self.actor.explorer.report(self.steps))] if episode else []

    def statistics(self) -> Record:
        return {**self.actor.explorer.report(self.steps), "loss": self.learner.mean_loss()}
