"""`agent.policy()` on an environment's own observations, against the path that training and evaluation take."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import chainer
import chainer.links as L
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import chainerdqn
from chainerdqn import InputError, load_agent
from chainerdqn.agent.policy import Policy

from ..envs.support import Clock, mask_at
from ..models.test_files import chainerrl_weights
from ..support import DATA, LEGACY, SHORT_RUNS
from .support import SPACES, Noise, agent_for, as_json


def actions_in_evaluation(agent, make, episodes=2):
    """Each episode as what the environment gave and the action that it then got."""
    made = []

    class Recording(gymnasium.Wrapper):
        def reset(self, **options):
            self.shown = self.env.reset(**options)
            made.append([])
            return self.shown

        def step(self, action):
            made[-1].append((*self.shown, action))
            self.shown = (result := self.env.step(action))[::4]
            return result

    chainerdqn.evaluate(agent.model, episodes, env=lambda: Recording(make()), epsilon=0)
    return made


@pytest.mark.parametrize("stack", [1, 3])
@pytest.mark.parametrize("name", SPACES)
def test_it_takes_the_actions_that_evaluation_takes(name, stack):
    agent = agent_for(SPACES[name], stack)
    episodes, policy = actions_in_evaluation(agent, lambda: Noise(SPACES[name])), agent.policy()
    assert type(policy) is Policy and len({action for steps in episodes for *_, action in steps}) > 1
    for convert in (lambda observation: observation, as_json):
        for steps in episodes:
            policy.reset()
            chosen = [policy(convert(observation), info) for observation, info, _ in steps]
            assert chosen == [action for *_, action in steps] and type(chosen[0]) is int


@pytest.mark.parametrize("name", SPACES)
def test_a_batch_is_so_many_single_policies(name):
    agent, envs = agent_for(SPACES[name], 3), SyncVectorEnv([lambda: Noise(SPACES[name])] * 5)
    singles, batches = [agent.policy() for _ in range(5)], [agent.policy(envs=5) for _ in range(4)]
    observations, _ = envs.reset(seed=0)
    for step in range(6):
        each = list(gymnasium.vector.utils.iterate(envs.observation_space, observations))
        expected = [policy(observation) for policy, observation in zip(singles, each, strict=True)]
        for policy, given in zip(batches, (observations, as_json(observations), each, as_json(each)), strict=True):
            actions = policy(given)
            assert actions.tolist() == expected and actions in envs.action_space
        observations, flags = envs.step(actions)[0], np.arange(5) == step
        forms = flags, flags.tolist(), np.flatnonzero(flags), step if step < 5 else []
        for policy, which in zip(batches, forms, strict=True):
            policy.reset(which)
        for policy, flag in zip(singles, flags, strict=True):
            policy.reset(flag)


SHOP = Dict(stock=Box(0, 9, (2,)), day=Discrete(7, start=1), cards=Tuple([Discrete(2), Discrete(3)]))
GOOD = {"stock": [1, 2], "day": 3, "cards": [0, 2]}


@pytest.mark.parametrize(
    ("observation", "words"),
    [
        ({"stock": [1, 2], "Day": 3, "cards": [0, 2]}, r"no observation\['day'\]"),
        (GOOD | {"day": 0}, r"observation\['day'\] 0, but it takes 1 to 7"),
        (GOOD | {"day": 1.5}, r"observation\['day'\] 1.5"),
        (GOOD | {"day": "3"}, r"observation\['day'\] that is no numbers"),
        (GOOD | {"stock": [1, 2, 3]}, r"observation\['stock'\] of shape \(3,\), but it takes \(2,\)"),
        (GOOD | {"stock": [1, None]}, r"observation\['stock'\] that is no numbers"),
        (GOOD | {"stock": [1, [2]]}, r"observation\['stock'\] that is no array"),
        (GOOD | {"stock": [1, np.nan]}, r"observation\['stock'\] with NaN"),
        (GOOD | {"stock": [1, 1e300]}, r"observation\['stock'\] with NaN or infinity"),
        (GOOD | {"cards": [0]}, r"no observation\['cards'\]\[1\]"),
        (GOOD | {"cards": [0, 1, 1]}, r"observation\['cards'\] of 3 parts"),
        ((GOOD, {}), "no observation"),
        (np.zeros(14), "no observation"),
        (None, "no observation"),
    ],
)
def test_a_wrong_observation_is_named_by_its_key_and_changes_nothing(observation, words):
    policy = agent_for(SHOP, 2).policy()
    policy(GOOD)
    before = policy.values()
    with pytest.raises(InputError, match=words):
        policy(observation)
    assert np.array_equal(policy.values(), before)


def test_wrong_batches_and_resets_are_named():
    agent = agent_for(Tuple([Discrete(3)] * 3))
    for given, words in [((0, 1, 2), r"a batch of shape \(3,\)"), ([(0, 1, 2)], "1 observations"), ([], "0 obs")]:
        with pytest.raises(InputError, match=words):
            agent.policy(envs=3)(given)
    with pytest.raises(InputError, match="may be the environments, or the parts"):
        agent.policy(envs=3)([[0, 1, 2]] * 3)
    for which in ([True, False], [0, 1, 0], [3], [-1], [0.0, 1.0, 0.0], "all"):
        with pytest.raises(InputError, match="which environments"):
            agent.policy(envs=3).reset(which)
    with pytest.raises(InputError, match="envs"):
        agent.policy(envs=0)
    with pytest.raises(InputError, match="not a dict"):
        agent.policy()((0, 1, 2), [1, 0, 1])
    with pytest.raises(InputError, match="not whole numbers from 0 to 255"):
        agent_for(SPACES["channels last"]).policy()(SPACES["channels last"].sample() / 255)


class MaskInObservation(Clock):
    observation_space = Dict(observation=Clock.observation_space, action_mask=MultiBinary(4))

    def __init__(self):
        super().__init__("observation")

    def _observation(self):
        return {"observation": super()._observation(), "action_mask": mask_at(self.time).astype(np.int8)}


MASKED = {"info": Clock, "method": lambda: Clock("method"), "observation": MaskInObservation}


@pytest.mark.parametrize("form", MASKED)
def test_masks_are_heeded_and_a_forgotten_one_is_refused(form):
    agent = load_agent(chainerdqn.train("mlp", env=MASKED[form], steps=1, **SHORT_RUNS["mlp"]))
    policy, env = agent.policy(), MASKED[form]()
    observation, info = env.reset(seed=0)
    if form != "observation":
        with pytest.raises(InputError, match="learnt with action masks"):
            policy(observation, info if form == "method" else None)
    for _ in range(8):  # the clock fails on a forbidden action
        info = {"action_mask": env.action_masks()} if form == "method" else info
        observation, *_, info = env.step(policy(as_json(observation), as_json(info)))
    policy, envs = agent.policy(envs=3), SyncVectorEnv([MASKED[form]] * 3, autoreset_mode=AutoresetMode.SAME_STEP)
    observations, infos = envs.reset(seed=0)
    for _ in range(12):
        infos = {"action_mask": envs.call("action_masks")} if form == "method" else infos
        observations, *_, infos = envs.step(policy(observations, infos))


def test_wrong_masks_are_named_and_ignored_ones_stay_ignored():
    agent = load_agent(chainerdqn.train("mlp", env=Clock, steps=1, **SHORT_RUNS["mlp"]))
    wrong = [([0] * 4, "allows nothing"), ([1, 3], r"shape \(2,\)"), ([0, 2, 0, 0], "holds 2"), ([1, [0]], "no arrays")]
    for mask, words in wrong:
        with pytest.raises(InputError, match=words):
            agent.policy()([0, 0], {"action_mask": mask})
    with pytest.raises(InputError, match="one for each of 2 environments"):
        agent.policy(envs=2)(np.zeros((2, 2)), {"action_mask": [1, 0, 0, 0]})
    # The first environment's episode has just ended.
    assert agent.policy(envs=2)(np.zeros((2, 2)), [{"action_mask": [0] * 4}, {"action_mask": [0, 0, 1, 0]}])[1] == 5
    free = load_agent(chainerdqn.train("mlp", env=lambda: Clock(None), masks=False, steps=1, **SHORT_RUNS["mlp"]))
    assert len({free.policy()([0, 0], {"action_mask": mask}) for mask in np.eye(4)}) == 1


def assert_acts_as_on_wrapped(agent, raw, steps=6):
    policy, wrapped = agent.policy(), agent.make_env()
    (theirs, info), (ours, _) = raw.reset(seed=0), wrapped.reset(seed=0)
    for _ in range(steps):
        action = policy(theirs, info)
        assert np.array_equal(policy.values()[0], agent.q_values(ours))
        (theirs, _, *ends, info), ours = raw.step(action), wrapped.step(action)[0]
        if any(ends):
            break


@pytest.mark.parametrize(
    "path",
    [
        "run_v1",
        "run_v2",
        "run_v3",
        "model_v2.npz",
        "model_v2_standardized.npz",
        "runs_v1/quick/model-at-110.npz",
        "runs_v2/pqn",
    ],
)
def test_the_stored_models_of_each_release(path):
    spec = (agent := load_agent(DATA / path)).model.environment
    assert_acts_as_on_wrapped(agent, gymnasium.make(spec.id, **spec.arguments))


@pytest.mark.parametrize("path", [None, DATA / "runs_v2/quick", LEGACY / "convnet_chainer1.24.0.npz"])
def test_an_atari_agent_takes_the_observations_of_make_env(path):
    assert_acts_as_on_wrapped(agent := load_agent(path), agent.make_env())
    with pytest.raises(InputError, match=r"agent\.wrap"):
        agent.policy()(np.zeros((210, 160, 3), np.uint8))


def test_files_that_do_not_describe_their_environment(monkeypatch):
    np.savez("model.npz", **chainerrl_weights("nips"))
    agent, screens = load_agent("model.npz"), Box(0, 255, (4, 84, 84), np.uint8, seed=0).sample()
    assert agent.policy()(screens) == agent.policy()(screens.transpose(1, 2, 0)) == agent.act(screens)
    agent, shifted = load_agent(DATA / "runs_v2/vector"), Noise(Box(-1, 1, (4,)), Discrete(2, start=7))
    assert agent.policy()([0, 0, 1, 0]) == agent.act([0, 0, 1, 0])
    assert load_agent(agent.model, env=shifted).policy()([0, 0, 1, 0]) == 7 + agent.act([0, 0, 1, 0])
    with pytest.raises(InputError, match="env="):
        agent.policy()(3)
    with pytest.raises(InputError, match=r"shape \(4,\), but Acrobot-v1 gives \(6,\)"):
        load_agent(agent.model, env="Acrobot-v1").policy()
    expected = [load_agent(DATA / "model_v2.npz").policy()(cell) for cell in range(16)]
    monkeypatch.delitem(gymnasium.registry, "FrozenLake-v1")
    assert load_agent(DATA / "model_v2.npz").policy(envs=16)(range(16)).tolist() == expected
    chain = chainer.Sequential(L.Linear(4, 2))
    with pytest.raises(InputError, match="env="):
        load_agent(chain).policy()
    assert load_agent(chain, env="CartPole-v1").policy()([1, 2, 3, 4]) == load_agent(chain).act([1, 2, 3, 4])


@pytest.mark.parametrize("per_goal", [False, True])
def test_goals(per_goal):
    settings = SHORT_RUNS["dueling"] | {"env": "chainerdqn/Room-v0", "stack": 2, "agent_per_goal": per_goal}
    agent = load_agent(chainerdqn.train("dueling", goals="corners", steps=1, **settings))
    assert_acts_as_on_wrapped(agent, env := agent.make_env().env)
    observation, _ = env.reset(seed=1)
    first, policy = agent.policy(), agent.policy()
    policy(env.reset(seed=2)[0])
    policy(observation, {"goal_reached": True}), first(observation)
    assert np.array_equal(policy.values(), first.values())
    with pytest.raises(InputError, match=r"observation\['goal'\] of shape \(1,\)"):
        policy(observation | {"goal": [1]})


def test_threads_may_share_a_policy_without_a_stack_and_it_can_be_pickled():
    agent, space = agent_for(Box(-9, 9, (3,))), Box(-9, 9, (3,), seed=0)
    policy, observations = agent.policy(), [space.sample() for _ in range(400)]
    expected = [agent.act(each) - 2 for each in observations]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(policy, observations)) == expected
    assert list(map(pickle.loads(pickle.dumps(policy)), observations)) == expected
