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
from chainerdqn.recipes.builder import UserObjects
from chainerdqn.recipes.fitting import fitted

from ..support import arrays, assert_same_run
from .support import SHORT, assert_trains_resumes_and_plays

NESTED = Dict(
    a=Tuple([Discrete(3, start=-1), Box(-1, 1, ())]),
    b=Dict(c=MultiDiscrete([[2, 3], [4, 2]], start=[[0, 1], [5, 0]]), d=MultiBinary([2, 2])),
    e=Box(0, 9, (5, 5), np.uint8),
)


def frame_of(space, observation):
    encoding = Encoding.of(space)
    return encoding.join([[part.pick(observation)] for part in encoding.parts])[0]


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
    space.seed(0)
    for observation in (space.sample() for _ in range(10)):
        vector = frame_of(space, observation)
        assert vector.dtype == np.float32 and np.array_equal(vector, gymnasium.spaces.flatten(space, observation))
        assert vector.max() <= Encoding.of(space).highest
    assert Encoding.from_mapping(json.loads(json.dumps(Encoding.of(space).to_mapping()))) == Encoding.of(space)


@pytest.mark.parametrize(
    ("shape", "channels"),
    [((40, 40, 12), 12), ((84, 84, 6), 6), ((84, 84, 1), 1), ((10, 10, 10), 10), ((60, 80, 9), 9), ((4, 4, 16), 16)],
)
def test_channels_come_first_wherever_they_were(shape, channels):
    image = pixels(*shape).sample()
    assert np.array_equal(frame_of(pixels(*shape), image), np.moveaxis(image, 2, 0))
    moved = (channels, *shape[:2])
    if moved not in [(10, 10, 10), (16, 4, 4)]:
        assert Encoding.of(pixels(*moved)).shape == moved
    assert Encoding.of(pixels(*moved), "first").shape == moved


@pytest.mark.parametrize(("other", "value", "planes"), [(Discrete(2), 1, [0, 255]), (Box(0, 9, (1,)), [7], [7])])
def test_beside_a_large_image_the_other_parts_are_planes(other, value, planes):
    space, image = Tuple([pixels(32, 40, 3), other]), pixels(32, 40, 3).sample()
    frame, encoding = frame_of(space, (image, value)), Encoding.of(space)
    assert frame.shape == (3 + len(planes), 32, 40) and (frame[3:] == np.reshape(planes, (-1, 1, 1))).all()
    assert np.allclose(frame[:3], np.moveaxis(image, 2, 0) / (1 if frame.dtype == np.uint8 else 255))
    assert [part["at"] for part in encoding.to_mapping()["parts"]] == [[0, 3], [3, len(frame)]]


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
        frame_of(space, observation)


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
    assert agent.model.environment.observations_as_json()["encoding"] == Encoding.of(space).to_mapping()


def test_text_is_dropped_with_one_notice(capsys):
    run = chainerdqn.train("mlp", env=showing(Dict(a=Discrete(3), say=Text(4))), steps=30, **SHORT | {"envs": 2})
    assert capsys.readouterr().err.count("observation['say']") == 1
    words = "float32 of shape (3,): observation['a'] one-hot in 3; without observation['say']"
    assert chainerdqn.load_model(run.folder).environment.describe_observations() == words


@pytest.mark.parametrize(("shape", "rule"), [((5, 5, 6), "narrow"), ((2, 5, 5, 3), "auto")])
def test_older_runs_and_models_keep_their_guess_of_the_channels(shape, rule):
    env = showing(Box(0, 1, shape))
    run = chainerdqn.train("mlp", env=env, steps=30, channel_axis="narrow", **SHORT)
    weights = arrays(run.folder / "model.npz")
    description = json.loads(weights["__chainerdqn__"].item()) | {"version": 2, "environment": {"id": None}}
    np.savez(run.folder / "model.npz", **weights | {"__chainerdqn__": json.dumps(description)})
    assert chainerdqn.evaluate(run.folder, 1, env=env).lengths
    learnt = chainerdqn.load_model(run).environment
    with fitted("mlp", {"channel_axis": rule}, UserObjects(env), learnt, resumes=True) as fit:
        assert fit.builder.signature.frame_shape == shape


@pytest.mark.parametrize("shape", [(2, 36, 36, 3), (4, 40, 32, 1), (3, 2, 36, 36)])
def test_stacked_frames_have_their_channels_first(shape):
    frames = pixels(*shape).sample()
    assert np.array_equal(frame_of(pixels(*shape), frames), np.moveaxis(frames, 3, 1) if shape[3] < 4 else frames)


def test_an_equal_space_in_another_order_is_seen_alike_everywhere():
    first = Dict(supply=Box(0, 1, (1,)), demand=Discrete(3), view=Dict(a=Discrete(2), b=Box(0, 1, (2,))))
    second = Dict(view=Dict(b=Box(0, 1, (2,)), a=Discrete(2)), demand=Discrete(3), supply=Box(0, 1, (1,)))
    observation = first.sample()

    def fixed(space):
        return lambda: gymnasium.wrappers.TransformObservation(showing(space)(), lambda _: observation, space)

    chainerdqn.train("mlp", env=fixed(first), steps=60, out="whole", **SHORT)
    chainerdqn.train("mlp", env=fixed(first), steps=30, out="parts", **SHORT)
    chainerdqn.resume("parts", env=fixed(second), steps=60, quiet=True)
    assert_same_run("whole", "parts")
    agent = chainerdqn.load_agent("parts")
    assert np.array_equal(*(agent.wrap(fixed(space)()).reset(seed=0)[0] for space in (first, second)))
    pupil = chainerdqn.train("mlp", env=fixed(second), init="whole", steps=1, **SHORT).model
    assert pupil.environment.signature == agent.model.environment.signature


@pytest.mark.parametrize(
    "other",
    [Dict(a=Discrete(3), c=Box(0, 1, (1,))), Dict(a=Discrete(3, start=1), b=Box(0, 1, (1,))), Box(0, 1, (4,))],
)
def test_an_environment_that_does_not_fit_the_stored_encoding_is_refused(other):
    run = chainerdqn.train("mlp", env=showing(Dict(a=Discrete(3), b=Box(0, 1, (1,)))), steps=1, **SHORT)
    for use in (lambda env: chainerdqn.evaluate(run, env=env), lambda env: chainerdqn.load_agent(run).wrap(env())):
        with pytest.raises(InputError, match=r"the model takes .*observation\['b'\]"):
            use(showing(other))


def test_stacked_grey_frames_reach_a_chain_that_wants_four_axes():
    chain = chainer.Sequential(L.Convolution2D(4, 2, 42, 42), L.Linear(2))
    assert chainerdqn.train("nature", env=showing(pixels(84, 84, 1)), model=chain, steps=5, capacity=40).steps == 5
