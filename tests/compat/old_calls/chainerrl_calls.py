"""chainerrl 0.8.0, chainer 6.7.0, gym 0.10.9, atari-py 0.2.6, numpy 1.16.6"""

# ruff: noqa

import chainer
import chainer.functions as F
import chainer.links as L
import chainerrl
import gym
import numpy as np
from chainerrl import agents, links, q_functions
from chainerrl.envs.ale import ALE
from recording import keep, record, report

NETWORKS = {
    "DQN": lambda: q_functions.FCStateQFunctionWithDiscreteAction(4, 2, 8, 1),
    "DoubleDQN": lambda: q_functions.FCStateQFunctionWithDiscreteAction(4, 2, 8, 2, nonlinearity=F.tanh),
    "CategoricalDQN": lambda: q_functions.DistributionalFCStateQFunctionWithDiscreteAction(4, 2, 11, 0, 20, 8, 1),
    "IQN": lambda: agents.iqn.ImplicitQuantileQFunction(
        links.Sequence(L.Linear(4, 8), F.relu),
        links.Sequence(agents.iqn.CosineBasisLinear(4, 8), F.relu),
        L.Linear(8, 2),
    ),
}

for name, network in sorted(NETWORKS.items()):
    chainerrl.misc.set_random_seed(0)
    gym.spaces.seed(0)
    env = chainerrl.wrappers.CastObservationToFloat32(gym.make("CartPole-v0"))
    env.seed(0)
    model = network()
    optimizer = chainer.optimizers.Adam(0.01, eps=1e-2).setup(model)
    explorer = chainerrl.explorers.ConstantEpsilonGreedy(0.5, env.action_space.sample)
    replay = chainerrl.replay_buffer.ReplayBuffer(100)
    agent = getattr(agents, name)(
        model, optimizer, replay, 0.9, explorer, replay_start_size=20, minibatch_size=4, target_update_interval=10
    )
    chainerrl.experiments.train_agent(agent, env, 50, name)
    sums = {path: float(abs(parameter.array).sum()) for path, parameter in model.namedparams()}
    keep(name, [[(key, float(value)) for key, value in agent.get_statistics()], sums])


@record
def its_own_emulator():
    env = ALE("breakout", seed=0, max_start_nullops=0)
    rewards = [float(env.step(1)[1]) for _ in range(15)]
    return [env.number_of_actions, sum(rewards), env.ale.getFrameNumber(), np.shape(env.state)]


report()
