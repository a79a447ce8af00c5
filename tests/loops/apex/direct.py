"""Collectors and the learner's loop, joined directly instead of through Ray."""

import copy
import dataclasses
import itertools

from chainerdqn.loops.apex.collector import Collector
from chainerdqn.networks.inference import snapshot


class Direct:
    """Answers one poll in `slowness`, and now and then replaces a collector."""

    def __init__(self, assignments, slowness):
        self.requests, self._polls, self._slowness = 0, itertools.count(), slowness
        self._assignments, self._collectors = assignments, [Collector(each) for each in assignments]

    def publish(self, weights):
        self._weights = copy.deepcopy(weights)

    def next_chunk(self, timeout):
        if next(self._polls) % self._slowness:
            return None
        self.requests += 1
        index = self.requests % len(self._collectors)
        if self.requests % 7 == 0:
            self._collectors[index] = Collector(self._assignments[index])
        return index, self._collectors[index].collect(self._weights, self.requests, False)


def direct_loop(recipe, parts, slowness=1):
    def start(assignments):
        return Direct([dataclasses.replace(each, model=snapshot(each.model)) for each in assignments], slowness)

    return recipe.loop(parts, start)
