"""Two networks as a user would write them, with nothing of ours in them."""

import chainer
import chainer.functions as F
import chainer.links as L
from chainer import Variable
from numpy import ndarray


class NatureChain(chainer.Chain):
    """The network of Mnih et al. 2015."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        with self.init_scope():
            self.conv1 = L.Convolution2D(None, 32, 8, stride=4)
            self.conv2 = L.Convolution2D(32, 64, 4, stride=2)
            self.conv3 = L.Convolution2D(64, 64, 3)
            self.hidden = L.Linear(None, 512)
            self.out = L.Linear(512, actions)

    def forward(self, x: ndarray) -> Variable:
        h = F.relu(self.conv1(x / 255))
        h = F.relu(self.conv2(h))
        h = F.relu(self.conv3(h))
        return self.out(F.relu(self.hidden(h)))


class ResidualStage(chainer.Chain):
    def __init__(self, channels: int) -> None:
        super().__init__()
        with self.init_scope():
            self.entry, self.first, self.second = (L.Convolution2D(None, channels, 3, pad=1) for _ in range(3))

    def forward(self, x: Variable) -> Variable:
        h = F.max_pooling_2d(self.entry(x), 3, stride=2, pad=1, cover_all=False)
        return h + self.second(F.relu(self.first(F.relu(h))))


class ResidualChain(chainer.Chain):
    """The torso of Espeholt et al. 2018, with one residual branch in each stage."""

    def __init__(self, actions: int) -> None:
        super().__init__()
        with self.init_scope():
            self.stages = chainer.Sequential(ResidualStage(16), ResidualStage(32), ResidualStage(32))
            self.hidden = L.Linear(None, 256)
            self.out = L.Linear(256, actions)

    def forward(self, x: ndarray) -> Variable:
        return self.out(F.relu(self.hidden(F.relu(self.stages(x / 255)))))
