import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import chainerdqn
from chainerdqn.studies.comparison import group_runs
from chainerdqn.training import curves

from ..support import BEACON, records


def scalars(folder):
    """As TensorBoard itself reads them."""
    reader = EventAccumulator(str(folder), {"scalars": 0}).Reload()
    return {tag: [(event.step, event.value) for event in reader.Scalars(tag)] for tag in reader.Tags()["scalars"]}


def test_tensorboard_reads_what_the_metrics_say():
    chainerdqn.train("async", env=BEACON, steps=1000, eval_every=500, round_robin=True, out="run")
    found = scalars("run")
    for kind, names in [
        ("episode", ["score", "mean_max_q", "epsilon"]),
        ("training", ["loss"]),
        ("evaluation", ["score"]),
    ]:
        for name in names:
            assert found[f"{kind}/{name}"] == [(row["step"], np.float32(row[name])) for row in records("run", kind)]


def test_training_imports_neither_tensorflow_nor_pytorch():
    code = (
        "import sys, chainerdqn; chainerdqn.train('mlp', steps=50); print({'torch', 'tensorflow'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_plot_draws_a_band_across_seeds_and_a_line_for_other_settings(cli):
    for name, settings in {"a": {}, "b": {"seed": 1}, "c": {"gamma": 0.5}}.items():
        chainerdqn.train("mlp", steps=300, out=name, **settings)
    (axes,) = curves.draw(group_runs([Path(name) for name in "abc"])).axes
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["mlp on CartPole-v1 gamma=0.995 (2 seeds: mean and range)", "mlp on CartPole-v1 gamma=0.5"]
    assert len(axes.collections) == 1
    assert axes.lines[1].get_ydata()[-1] == pytest.approx(records("c", "episode")[-1]["score"])

    with Path("a/metrics.jsonl").open("a") as file:
        file.write('{"kind": "epis')
    assert cli("plot", "a", "b", "c", "--out", "x.png", "--axis", "minutes").out == "x.png\n"
    with Image.open("x.png") as picture:
        assert picture.size == (770, 440)
    cli("plot", "a", "--out", "x.txt").refused(".png")
    cli("plot", "nowhere").refused("does not exist")


def test_a_mark_is_drawn_with_its_name_as_typed(cli):
    chainerdqn.train("mlp", steps=100, out="run")
    assert cli("plot", "run", "--out", "a.svg", "--mark", r"$a=\b$=475", "--mark", "low=-1k").status == 0
    assert r"$a=\b$" in Path("a.svg").read_text()
    cli("plot", "run", "--mark", "solved").refused("NAME=", "a number")
