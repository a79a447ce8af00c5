import pytest

import chainerdqn
from chainerdqn.replay import ReplayBuffer

from ..support import assert_same_run, newest_checkpoint

SHORT = {"env": "Pong", "max_steps": 70, "capacity": 90, "warmup": 40, "batch_size": 4, "hidden": 16, "eval_every": 0}


@pytest.mark.parametrize(("recipe", "settings"), [("quick", {"envs": 2}), ("rainbow", {"update_every": 8})])
def test_compression_is_the_default_and_changes_no_result(recipe, settings):
    chainerdqn.train(recipe, steps=160, out="default", device="cpu", **SHORT, **settings)
    chainerdqn.train(recipe, steps=160, out="raw", device="cpu", compress=False, **SHORT, **settings)
    assert_same_run("default", "raw")
    buffers = [ReplayBuffer.load(*newest_checkpoint(run).glob("*.bin")) for run in ("default", "raw")]
    assert [buffer.compress for buffer in buffers] == [True, False]
