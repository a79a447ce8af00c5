"""A loss of your own: Expected SARSA under a softmax policy, in place of Q-learning's maximum."""

import chainer
import chainer.functions as F

import chainerdqn


def expected_sarsa(online, target, batch):
    with chainer.no_backprop_mode():
        following = target(batch.next_observations)
        expected = F.sum(F.softmax(following / 0.1) * following, axis=1).array
    taken = F.select_item(online(batch.observations), batch.actions)
    errors = taken - (batch.returns + batch.discounts * expected)
    return F.mean(batch.weights * errors**2), abs(errors.array)


run = chainerdqn.train("mlp", loss=expected_sarsa, steps=4000)
run = chainerdqn.resume(run.folder, loss=expected_sarsa, steps=6000)
print(chainerdqn.evaluate(run.model, episodes=5))
