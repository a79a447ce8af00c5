import json
import shlex

import pytest

from chainerdqn import InputError, RunError, ops
from chainerdqn.bench import chains as benchmark
from chainerdqn.recipes.nature import Nature

PROGRAM = """
import sys
import chainer, gym
env, net = gym.make("CartPole-v0").env, chainer.links.Linear(4, 2)
optimizer = chainer.optimizers.SGD().setup(net)
for _ in range(int(sys.argv[1])):
    env.reset()
    screen = env.step(0)[0].astype("f")[None]
    optimizer.update(lambda: chainer.functions.sum(net(screen)))
    with open(sys.argv[2], "a") as seen:
        print(hasattr(net(screen).creator, "layer"), file=seen)
"""


def test_a_script_is_timed_on_the_kernels_and_off_them(tmp_path):
    script, seen = tmp_path / "old program.py", tmp_path / "seen"
    script.write_text(PROGRAM)
    result = json.loads(json.dumps(benchmark.run([shlex.join([str(script), "100000", str(seen)])], [], 0.05)))
    (rates,) = result["steps_per_cpu_second"].values()
    assert list(rates) == [benchmark.ROUTED, benchmark.STOCK]
    assert set(seen.read_text().split()) == {"True", "False"}
    with pytest.raises(RunError, match="train for longer"):
        benchmark.run([shlex.join([str(script), "2", str(seen)])], [])


@pytest.mark.parametrize("line", ["missing.py --steps 5", "'unclosed", ""])
def test_a_wrong_script_is_refused_before_anything_is_timed(line):
    with pytest.raises(InputError, match="script"):
        benchmark.run([line])


def test_nothing_in_the_chains_falls_back(monkeypatch):
    monkeypatch.setattr(benchmark, "RECIPE", Nature(capacity=100, warmup=8, batch_size=2))
    ops.clear_fallbacks()
    rates = benchmark.run(seconds=0.001)["steps_per_cpu_second"]
    assert [len(each) for each in rates.values()] == [3, 2]
    assert not ops.fallbacks()


def test_the_table_compares_with_stock_chainer_and_the_built_in_network():
    rates = {"nature chain": {benchmark.ROUTED: 90, benchmark.STOCK: 30, benchmark.BUILT_IN: 100}}
    text = benchmark.table({"hardware": {"cpu": "", "instruction_set": ""}, "steps_per_cpu_second": rates})
    assert "|naturechain|90|30|100|3.0x|0.90|" in text.replace(" ", "")
