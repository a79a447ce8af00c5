"""Files of `export --raw`, fed with nothing but an environment's observations and the file's own metadata."""

import functools
import json
import operator

import gymnasium
import numpy as np
import onnx
import onnxruntime
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from gymnasium.vector import SyncVectorEnv

import chainerdqn
from chainerdqn import InputError, export_onnx, load_agent

from ..support import DATA, SHORT_RUNS, Tiny
from .support import SPACES, Noise, agent_for
from .test_policy import MASKED

TYPES = {"tensor(float)": np.float32, "tensor(uint8)": np.uint8, "tensor(int64)": np.int64, "tensor(bool)": bool}


class Service:
    def __init__(self, rows):
        onnx.checker.check_model("raw.onnx", full_check=True)
        self.session = onnxruntime.InferenceSession("raw.onnx")
        self.inputs = {each.name: each for each in self.session.get_inputs()}
        self.paths = json.loads(self.session.get_modelmeta().custom_metadata_map["inputs"])
        self.state = [np.zeros((rows, self.inputs["state"].shape[1]), np.float32)] if "state" in self.inputs else []

    def __call__(self, observations, masks=None):
        given = {name: functools.reduce(operator.getitem, path, observations) for name, path in self.paths.items()}
        given |= {"action_mask": masks, "state": self.state and self.state[0]}
        typed = {name: np.asarray(given[name], TYPES[each.type]) for name, each in self.inputs.items()}
        actions, self.values, *self.state = self.session.run(None, typed)
        return actions


def assert_acts_as_the_policy(agent, make, masks=lambda envs, infos: infos.get("action_mask"), steps=5):
    envs, policy, service = SyncVectorEnv([make] * 2), agent.policy(envs=2), Service(2)
    observations, infos = envs.reset(seed=0)
    for step in range(steps):
        actions = service(observations, mask := masks(envs, infos))
        assert np.array_equal(actions, policy(observations, {"action_mask": mask}))
        allowed = np.isfinite(values := policy.values())
        np.testing.assert_allclose(
            service.values[allowed], values[allowed], atol=1e-4 * abs(service.values).max(initial=1)
        )
        observations, *_, infos = envs.step(actions)
        if step == 2 and service.state:
            service.state[0][1] = 0
            policy.reset([1])
    return service


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("name", SPACES)
def test_each_space(name, stack):
    export_onnx((agent := agent_for(SPACES[name], stack)).model, "raw.onnx", raw=True)
    assert_acts_as_the_policy(agent, lambda: Noise(SPACES[name]))


@pytest.mark.parametrize("form", MASKED)
def test_masks_and_a_chain_of_ones_own(form):
    model = chainerdqn.train("mlp", env=MASKED[form], model=Tiny(4), steps=1, **SHORT_RUNS["mlp"]).model
    export_onnx(model, "raw.onnx", raw=True)
    masks = {"masks": lambda envs, _: envs.call("action_masks")} if form == "method" else {}
    service = assert_acts_as_the_policy(load_agent(model), MASKED[form], steps=12, **masks)
    assert ("action_mask" in service.inputs) == (form != "observation")


def test_goals():
    settings = SHORT_RUNS["dueling"] | {"env": "chainerdqn/Room-v0", "stack": 2}
    agent = load_agent(chainerdqn.train("dueling", goals="corners", steps=1, **settings))
    export_onnx(agent.model, "raw.onnx", raw=True)
    assert_acts_as_the_policy(agent, lambda: agent.make_env().env)


@pytest.mark.parametrize("path", ["run_v1", "model_v2.npz", "runs_v2/pqn", "runs_v2/vector"])
def test_stored_models_from_the_command_line(path, cli):
    named = (agent := load_agent(DATA / path)).model.environment.id
    assert cli("export", DATA / path, "--out", "raw.onnx", "--raw", *["--env", "CartPole-v1"] * (not named)).status == 0
    assert_acts_as_the_policy(agent, lambda: gymnasium.make(named or "CartPole-v1"))


def test_an_older_file_gets_the_mask_of_its_environment():
    name = chainerdqn.envs.names.canonical_id("Taxi")
    export_onnx(model := Tiny(6), "raw.onnx", raw=True, env=name)
    assert "action_mask" in assert_acts_as_the_policy(load_agent(model, env=name), lambda: gymnasium.make(name)).inputs
    with pytest.raises(InputError, match="learnt with action masks"):
        load_agent(model, env=name).policy()(7)


def test_the_shipped_agent_takes_the_observations_of_make_env():
    export_onnx(None, "raw.onnx", raw=True)
    service = assert_acts_as_the_policy(agent := load_agent(), agent.make_env)
    assert list(service.inputs) == ["observation"]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"day": [0]}, "day is outside"),
        ({"day": [8]}, "day is outside"),
        ({"stock": [[np.inf]]}, "stock is not finite"),
    ],
)
def test_a_wrong_observation_fails_by_its_name(changes, words):
    export_onnx(agent_for(Dict(day=Discrete(7, start=1), stock=Box(0, 1))).model, "raw.onnx", raw=True)
    with pytest.raises(Exception, match=f"observation.{words}"):
        Service(1)({"day": [1], "stock": [[0]]} | changes)


def test_refusals():
    with pytest.raises(InputError, match="env="):
        export_onnx(Tiny(), "raw.onnx", raw=True)
    with pytest.raises(InputError, match="one name"):
        export_onnx(agent_for(Dict({"a.b": Discrete(2), "a": Dict(b=Discrete(2))})).model, "raw.onnx", raw=True)
