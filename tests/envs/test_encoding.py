import copy
import json

import chainer
import chainer.links as L
import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple

import chainerdqn
from chainerdqn import InputError, RunError
from chainerdqn.envs.encoding import Encoding

from .support import SHORT, assert_trains_resumes_and_plays

pytestmark = pytest.mark.usefixtures("no_curve")
NESTED = Dict(
    a=Tuple([Discrete(3, start=-1), Box(-1, 1, ())]),
    b=Dict(c=MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [5, 0]]), d=MultiBinary([2, 2])),
    e=Box(0, 9, (5, 5), np.uint8),
)


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


def showing(space):
    class Random(gymnasium.Env):
        observation_space, action_space = space, Discrete(2)

        def reset(self, *, seed=None, options=None):
            self._space = copy.deepcopy(space)
            self._space.seed(seed)
            return self._space.sample(), {}

        def step(self, action):
            return self._space.sample(), float(action), bool(action), False, {}

    return lambda: gymnasium.wrappers.TimeLimit(Random(), 5)


@pytest.mark.parametrize(
    "space", [NESTED, Discrete(5, start=2), MultiBinary(3), Box(-3, 3, (4,), np.int64), Box(0, 1, ())]
)
def test_vectors_are_those_of_gymnasiums_flatten(space):
    encoding = Encoding(space)
    space.seed(0)
    low, high = encoding.bounds()
    for observation in (space.sample() for _ in range(10)):
        vector = encoding(observation)
        assert vector.dtype == np.float32 and np.array_equal(vector, gymnasium.spaces.flatten(space, observation))
        assert (low <= vector).all() and (vector <= high).all()
    assert encoding.one_hot().sum() == {Dict: 14, Discrete: 5}.get(type(space), 0)


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((40, 40, 12), 12), ((84, 84, 6), 6), ((84, 84, 1), 1), ((10, 10, 10), 10), ((60, 80, 9), 9), ((4, 4, 16), 16)],
)
def test_channels_come_first_wherever_they_were(shape, channels):
    image = pixels(*shape).sample()
    assert np.array_equal(Encoding(pixels(*shape))(image), np.moveaxis(image, 2, 0))
    moved = (channels, *shape[:2])
    if moved not in [(10, 10, 10), (16, 4, 4)]:
        assert Encoding(pixels(*moved)).shape == moved
    assert Encoding(pixels(*moved), "first").shape == moved


@pytest.mark.parametrize(("other", "value", "planes"), [(Discrete(2), 1, [0, 255]), (Box(0, 9, (1,)), [7], [7])])
def test_beside_a_large_image_the_other_parts_are_planes(other, value, planes):
    encoding, image = Encoding(Tuple([pixels(32, 40, 3), other])), pixels(32, 40, 3).sample()
    frame = encoding((image, value))
    assert frame.shape == (3 + len(planes), 32, 40) and (frame[3:] == np.reshape(planes, (-1, 1, 1))).all()
    assert np.allclose(frame[:3], np.moveaxis(image, 2, 0) / (1 if frame.dtype == np.uint8 else 255))
    assert [part["at"] for part in encoding.as_json()["parts"]] == [[0, 3], [3, len(frame)]]


@pytest.mark.parametrize(
    ("space", "observation", "words"),
    [
        (Discrete(3), 3, "says 0 to 2"),
        (Discrete(3), -1, "says 0 to 2"),
        (Discrete(3), 0.5, "says 0 to 2"),
        (Dict(a=Discrete(2)), {"b": 0}, r"no observation\['a'\]"),
        (Tuple([Box(0, 1, (2,))]), ([1, 2, 3],), r"observation\[0\] of shape \(3,\)"),
        (Dict(a=pixels(2, 2)), {"a": np.full((2, 2), 0.75)}, "says uint8"),
    ],
)
def test_an_observation_outside_its_space_is_named(space, observation, words):
    with pytest.raises(RunError, match=words):
        Encoding(space)(observation)


@pytest.mark.parametrize(
    ("space", "words"),
    [(Dict(a=Sequence(Discrete(2))), "is a Sequence"), (Text(4), "no numbers"), (Discrete(10**9), "over the limit")],
)
def test_other_observations_are_refused(space, words):
    with pytest.raises(InputError, match=words):
        chainerdqn.train("mlp", env=showing(space))


@pytest.mark.parametrize(
    ("recipe", "space"),
    [
        ("mlp", NESTED),
        ("mlp", MultiDiscrete(np.full((120, 120), 2))),
        ("mlp", Box(0, 1, (5, 5, 6), bool)),
        ("quick", Box(0, 1, (16, 16, 6), np.float64)),
        ("quick", Dict(view=pixels(32, 32, 3), has=MultiBinary(2))),
    ],
)
def test_every_space_trains_resumes_and_plays(recipe, space):
    agent = assert_trains_resumes_and_plays(recipe, showing(space), **SHORT | {"envs": 2})
    assert agent.model.environment.observations_as_json()["encoding"] == Encoding(space).as_json()


def test_text_is_dropped_with_one_notice(capsys):
    run = chainerdqn.train("mlp", env=showing(Dict(a=Discrete(3), say=Text(4))), steps=30, **SHORT | {"envs": 2})
    assert capsys.readouterr().err.count("observation['say']") == 1
    words = "float32 of shape (3,): observation['a'] one-hot in 3; without observation['say']"
    assert chainerdqn.load_model(run.folder).environment.describe_observations() == words


def test_the_first_releases_runs_and_models_keep_their_guess_of_the_channels():
    env = showing(Box(0, 1, (5, 5, 6)))
    run = chainerdqn.train("mlp", env=env, steps=30, channel_axis="narrow", masks=False, **SHORT)
    config = json.loads((run.folder / "config.json").read_text())
    del config["channel_axis"], config["masks"], config["env_args"]
    (run.folder / "config.json").write_text(json.dumps(config))
    assert chainerdqn.resume(run.folder, steps=40, env=env, quiet=True).model.observation_shape == (5, 5, 6)
    with np.load(run.folder / "model.npz") as archive:
        assert '"version": 1' in str(archive["__chainerdqn__"])
    assert chainerdqn.evaluate(run.folder, 1, env=env).lengths


def test_stacked_grey_frames_reach_a_chain_that_wants_four_axes():
    chain = chainer.Sequential(L.Convolution2D(4, 2, 42, 42), L.Linear(2))
    assert chainerdqn.train("nature", env=showing(pixels(84, 84, 1)), model=chain, steps=5, capacity=40).steps == 5
