"""`general`'s learner on a log, with a conservative loss. fitting.py chooses the settings that depend on the data."""

from dataclasses import dataclass

from chainerdqn._support.errors import InputError
from chainerdqn._support.files import StrPath
from chainerdqn._support.schema import option
from chainerdqn.agent.objectives import Cloning, Conservative, Objective
from chainerdqn.agent.rewards import Rewards
from chainerdqn.envs.signature import Signature
from chainerdqn.loops.adaptive import AdaptiveSettings
from chainerdqn.loops.base import Loop
from chainerdqn.loops.offline import OfflineLoop
from chainerdqn.loops.replay import TimingSettings
from chainerdqn.recipes.base import Recipe
from chainerdqn.recipes.builder import Builder, UserObjects
from chainerdqn.recipes.general import GeneralEnv, GeneralNetwork, adaptive_updates, logged
from chainerdqn.recipes.groups.learning import AdamSettings, LossSettings
from chainerdqn.recipes.groups.replay import DiscountSettings, ReplaySettings
from chainerdqn.recipes.groups.run import EvaluationSettings, RunSettings


@dataclass(frozen=True, kw_only=True)
class DataSettings(DiscountSettings):
    data: StrPath | None = option(None, "the log: an .npz, a CSV or Parquet table, or a Minari dataset")
    rewards: Rewards = option("raw", "learn from raw or clipped rewards, their root, or their 3/4 power", fixed=True)
    batch_size: int = option(128, "transitions in each update", low=1, high=4096)
    n_step: int = option(8, "steps in each corrected return", low=1, high=256, fixed=True)
    target_every: int = option(128, "updates between copies of the target network", low=1)


@dataclass(frozen=True, kw_only=True)
class ConservativeLoss(LossSettings):
    conservatism: float = option(
        1.0, "the most weight of the term that lowers the values of unlogged actions", high=1e6
    )
    cloning: bool = option(False, "the baseline: imitate the logged actions, and ignore the rewards", fixed=True)
    munchausen: float | None = option(0.1, "the temperature of Munchausen targets", low=1e-6, high=1e6)

    def build(self) -> Objective:
        return Cloning() if self.cloning else Conservative(munchausen=self.munchausen, weight=self.conservatism)


class Offline(Recipe):
    """From logged data alone, by conservative Q-learning. `train --data` chooses it; each step is an update."""

    adapts = follows_units = takes_heads = True
    run = RunSettings(steps=20_000, threads=1)
    log = DataSettings()
    environment = GeneralEnv(env=None, stack=1, levels=17)
    network = GeneralNetwork()
    loss = ConservativeLoss()
    optimizer = AdamSettings(learning_rate=1e-3, final_learning_rate=1e-5, decay_steps=20_000, clip_norm=10.0)
    evaluation = EvaluationSettings(eval_every=5000, eval_episodes=10, eval_epsilon=0.0)

    def check(self) -> None:
        if self.run.episodes:
            raise InputError("learning from data plays no episodes", "give its length as --steps, which counts updates")

    def signature(self, plain: Signature, own: UserObjects) -> Signature:
        if own.explorer is not None:
            raise InputError("learning from data takes no explorer", "leave it out")
        return super().signature(plain, own)

    def build(self, builder: Builder) -> Loop:
        data, signature = self.log, builder.signature
        learner = self.learner(builder, signature, data.batch_size)
        replay = ReplaySettings(batch_size=data.batch_size)
        timing = TimingSettings(update_every=1, target_every=data.target_every)
        # No action can be tried, so there is nothing to explore, and levels have no reason to wait.
        adaptive = AdaptiveSettings(novelty=0.0, coarse_steps=0, reward_scale=1.0 if self.loss.cloning else None)
        parts = adaptive, timing, replay, data.n_step, self.optimizer
        weighs = not self.loss.cloning
        updates = adaptive_updates(builder, signature, *parts, watches_idling=False, weighs_caution=weighs)
        steps = logged(builder, data.gamma, data.rewards, n_step=1, holds_out=True)
        return OfflineLoop(learner, steps, updates, signature, data.target_every)
