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
    links = ("conv", "batch_norm", "hidden", "layer_norm", "advantage", "value")
    flat = chainer.Chain(**{name: getattr(network, name) for name in links})
    assert [(name, id(each)) for name, each in network.namedparams()] == [(n, id(p)) for n, p in flat.namedparams()]
    assert list(map(id, network.params())) == list(map(id, flat.params()))
    assert_equal(arrays_of(network), arrays_of(flat))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda network: network.copy("copy")])
def test_a_copy_has_weights_of_its_own(copied):
    network, x = QNetwork(LAYOUT), np.arange(36, dtype=np.uint8).reshape(1, 1, 6, 6)
    twin, before = copied(network), predict(network, x)
    network.value[0].b.array += 1
    assert_equal(predict(twin, x), before)
    assert predict(network, x) == pytest.approx(before + 1, abs=1e-5)


def test_the_adapter_shares_the_chains_parameters_and_leaves_it_as_it_was():
    chain = Tiny()
    network = as_network(chain)
    assert predict(network, np.zeros((3, 4), np.uint8)).shape == (3, 2)
    assert_equal(arrays_of(network), arrays_of(chain))
    assert network.chain is chain and chain.name is None and not network.is_recordable
