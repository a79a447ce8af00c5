import copy

import chainer
import numpy as np
import pytest
from numpy.testing import assert_equal

from chainerdqn.networks import Layout, QNetwork, as_network
from chainerdqn.networks.inference import predict
from chainerdqn.networks.serialization import arrays_of

from ..support import Tiny

LAYOUT = Layout(
    observation=(1, 6, 6), actions=2, convolutions=((2, 3, 1, 0),), batch_norm=True, hidden=(3,), layer_norm=True,
    dueling=True,
)  # fmt: skip


def test_a_composed_network_has_the_names_and_the_order_of_a_flat_chain():
    network = QNetwork(LAYOUT)
    parts = network.conv_torso, network.dense_torso, network.head
    flat = chainer.Chain(**{link.name: link for part in parts for link in part.children()})
    assert [(name, id(each)) for name, each in network.namedparams()] == [(n, id(p)) for n, p in flat.namedparams()]
    assert list(map(id, network.params())) == list(map(id, flat.params()))
    assert_equal(arrays_of(network), arrays_of(flat))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda network: network.copy("copy")])
def test_a_copy_has_weights_of_its_own(copied):
    network, x = QNetwork(LAYOUT), np.arange(36, dtype=np.uint8).reshape(1, 1, 6, 6)
    twin, before = copied(network), predict(network, x)
    network.head.value[0].b.array += 1
    assert_equal(predict(twin, x), before)
    assert predict(network, x) == pytest.approx(before + 1, abs=1e-5)


def test_the_adapter_shares_the_chains_parameters_and_leaves_it_as_it_was():
    chain = Tiny()
    network = as_network(chain)
    assert predict(network, np.zeros((3, 4), np.uint8)).shape == (3, 2)
    assert_equal(arrays_of(network), arrays_of(chain))
    assert network.chain is chain and chain.name is None and not network.is_recordable


class Convolving(chainer.Chain):
    def __init__(self, axes, before=lambda x: None, after=lambda x: None):
        super().__init__()
        self.before, self.after = before, after
        with self.init_scope():
            self.conv = chainer.links.ConvolutionND(axes - 2, None, 2, 1)

    def forward(self, x):
        self.before(x)
        y = self.conv(x)
        self.after(x)
        return y.reshape(len(x), -1)


def require_four_axes(x):
    if x.ndim != 4:
        raise RuntimeError("images, please")


def exhaust_memory(x):
    if x.ndim == 5:
        raise MemoryError


def test_axes_are_merged_only_for_a_chain_that_then_works():
    x = np.zeros((1, 2, 3, 1, 1), np.uint8)
    assert predict(Convolving(5), x).shape == (1, 6)
    assert predict(Convolving(4), x).shape == predict(Convolving(4, before=require_four_axes), x).shape == (1, 2)
    with pytest.raises(AssertionError) as failure:
        predict(Convolving(5, after=lambda x: 1 / 0), x)
    assert type(failure.value.__context__) is ZeroDivisionError
    with pytest.raises(MemoryError):
        predict(Convolving(4, before=exhaust_memory), x)
