import gymnasium
import numpy as np
import pytest

from chainerdqn import RunError
from chainerdqn.envs.atari.game import AtariProtocol
from chainerdqn.envs.batch import Stream
from chainerdqn.envs.maker import make_env
from chainerdqn.envs.spec import EnvSpec
from chainerdqn.loops.experience import Experience
from chainerdqn.replay import ReplayBuffer


class Counter(gymnasium.Env):
    """Shows the step's number, always in the same array. Loses a life at step 2, and times out at step 4."""

    observation_space = gymnasium.spaces.Box(0, 255, (5, 6, 3), np.uint8)
    action_space = gymnasium.spaces.Discrete(2, start=-1)
    reward = 5.0

    def reset(self, seed=None, options=None):
        self.screen = np.zeros((5, 6, 3), np.uint8)
        return self.screen, {"lives": 2}

    def step(self, action):
        assert action in (-1, 0)
        self.screen += 1
        step = self.screen[0, 0, 0]
        return self.screen, self.reward, False, step == 4, {"lives": 2 if step < 2 else 1}


def stream_of(env, stack=1, seed=0):
    return Stream(env, EnvSpec(stack=stack), np.random.default_rng(seed))


@pytest.mark.parametrize(("limit_is_terminal", "last_discount"), [(False, 0.5), (True, 0)])
def test_replay_holds_what_the_actor_saw(limit_is_terminal, last_discount):
    stream = stream_of(Counter(), stack=3)
    assert stream.observation_shape == (3, 3, 5, 6)
    buffer = ReplayBuffer(8, stream.frame_shape, stream.dtype, stack=3, gamma=0.5)
    recorder = Experience([stream], buffer, "clip", life_loss=True, limit_is_terminal=limit_is_terminal)
    seen, steps = zip(*[(stream.observation, recorder.step(0, 1)) for _ in range(5)], strict=True)

    (batch,) = buffer.sweep(8)
    order = batch.keys.argsort()
    assert np.array_equal(batch.observations[order], seen)
    assert np.array_equal(
        batch.next_observations[order], [stream.following(*pair) for pair in zip(seen, steps, strict=True)]
    )
    assert batch.next_observations[order][3, :, 0, 0, 0].tolist() == [2, 3, 4]
    assert batch.discounts[order].tolist() == [0.5, 0, 0.5, last_discount, 0.5]
    assert set(batch.returns) == {1}
    assert [step.episode for step in steps] == [None, None, None, (20.0, 4, 0), None]


def test_a_reward_that_is_not_finite_is_blamed_on_the_environment():
    env = Counter()
    env.reward = float("inf")
    with pytest.raises(RunError, match="environment gave the reward inf"):
        stream_of(env).step(0)


def test_pong_with_sticky_actions_is_restored_exactly_at_any_step():
    spec = EnvSpec(id="Pong", atari=AtariProtocol(sticky=0.25, max_steps=70))
    original, copy = stream_of(make_env(spec), 4), stream_of(make_env(spec), 4, seed=1)
    rng = np.random.default_rng(0)
    for _ in range(25):
        copy.set_state(original.get_state())
        assert not copy.caveat
        for action in rng.integers(6, size=7).tolist():
            np.testing.assert_equal(copy.step(action), original.step(action))
            assert np.array_equal(copy.env.ale.getRAM(), original.env.ale.getRAM())


@pytest.mark.parametrize(("value", "fits"), [(0.75, False), (300, False), (7.0, True)])
def test_frames_that_uint8_cannot_hold_are_blamed_on_the_environment(value, fits):
    env = gymnasium.wrappers.TransformObservation(Counter(), lambda frame: np.full(frame.shape, value), None)
    if fits:
        assert (stream_of(env).frame == value).all()
    else:
        with pytest.raises(RunError, match="observation_space says uint8"):
            stream_of(env)
