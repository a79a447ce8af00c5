import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np

import chainerdqn
from chainerdqn import ops
from chainerdqn.ops.autograd.nodes import CompiledNode


class Residual(chainer.Chain):
    def __init__(self):
        super().__init__()
        self.creators = set()
        with self.init_scope():
            self.inner, self.norm, self.branch, self.out = (
                L.Linear(8),
                L.BatchNormalization(8),
                L.Linear(8),
                L.Linear(2),
            )

    def forward(self, x):
        h = F.relu(self.norm(self.inner(x)))
        y = self.out(h + F.softplus(self.branch(h)))
        if y.creator_node:
            self.creators.add(isinstance(y.creator_node, CompiledNode))
        return y


def test_a_users_chain_trains_on_the_kernels_and_resumes_exactly(tmp_path):
    settings = {"warmup": 100, "eval_every": 0, "device": "cpu", "quiet": True}
    whole = chainerdqn.train("mlp", model=Residual(), steps=400, out=tmp_path / "whole", **settings).model
    assert whole.creators == {True}
    assert {operation for operation, _ in ops.fallbacks()} == {"Softplus"}
    chainerdqn.train("mlp", model=Residual(), steps=250, out=tmp_path / "halves", **settings)
    resumed = chainerdqn.resume(tmp_path / "halves", steps=400, model=Residual(), quiet=True).model
    for (_, one), (_, other) in zip(sorted(whole.namedparams()), sorted(resumed.namedparams()), strict=True):
        np.testing.assert_array_equal(one.array, other.array)
    assert F.relu(whole.out.b).creator_node.label == "ReLU"
