"""Several heads, memory, logs and two players, on a GPU."""

import pytest

import chainerdqn

from ..support import DATA, SHORT_RUNS

SHORT = SHORT_RUNS["general"] | {"recipe": "general", "steps": 60}
CASES = {
    "levels": SHORT | {"env": "Pendulum-v1", "max_steps": 9},
    "memory": SHORT | {"env": "CartPole-v1", "memory": True, "state_size": 4, "sequence": 2, "batch_size": 4},
    "players": SHORT | {"env": "tictactoe"},
    "log": {"data": DATA / "log_v1.npz", "steps": 10, "hidden": 8, "batch_size": 8, "quiet": True},
}


@pytest.mark.parametrize("settings", CASES.values(), ids=CASES)
def test_a_run_resumes_and_its_model_plays_as_on_the_cpu(gpu, settings):
    chainerdqn.train(out="run", **settings | {"device": gpu})
    assert chainerdqn.resume("run", steps=settings["steps"] + 8, quiet=True).steps == settings["steps"] + 8
    assert chainerdqn.evaluate("run", 1, device=gpu).scores == pytest.approx(chainerdqn.evaluate("run", 1).scores)
