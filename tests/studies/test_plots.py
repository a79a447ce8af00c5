from pathlib import Path

import gymnasium

import chainerdqn
from chainerdqn.studies.comparison import group_runs
from chainerdqn.training.curves import draw

from ..support import SHORT_RUNS, records


def train(out, **changes):
    return chainerdqn.train("mlp", out=out, **SHORT_RUNS["mlp"] | {"steps": 1} | changes).folder


def test_runs_on_different_environments_of_the_user_are_no_seeds_of_one_run():
    names = ["CartPole-v1", "Acrobot-v1", "MountainCar-v0"]
    folders = [train(name, env=gymnasium.make(name), seed=seed) for seed, name in enumerate(names)]
    folders += [train(f"again {seed}", env=gymnasium.make(names[0], max_episode_steps=5), seed=seed) for seed in (0, 1)]
    assert group_runs(folders) == {
        "mlp on CartPole-v1": [Path(names[0]), Path("again 1")],
        "mlp on Acrobot-v1": [Path(names[1])],
        "mlp on MountainCar-v0": [Path(names[2])],
        "mlp on CartPole-v1 (again 0)": [Path("again 0")],
    }


def test_seeds_of_different_lengths_and_evaluations_are_one_group_and_are_drawn_whole():
    groups = group_runs([train("short", steps=60, eval_every=50), train("long", steps=300, seed=1)])
    (line,) = draw(groups).axes[0].lines
    last = records("long", "episode")[-1]
    assert (line.get_xdata()[-1], line.get_ydata()[-1]) == (last["step"], last["score"])
