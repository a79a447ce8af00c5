"""chainer 1.24.0, numpy 1.16.6"""

# ruff: noqa

import copy
import pickle

import chainer
import chainer.functions as F
import chainer.links as L
import numpy as np
from chainer import FunctionSet, Variable, optimizers
from recording import keep, record, report

x = np.linspace(-1, 2, 12).astype("f").reshape(4, 3)

for text in (
    "F.Linear(3, 2, wscale=np.sqrt(2), bias=0.5)",
    "L.Linear(3, 2, 0.25, 0.1)",
    "L.Linear(3, 2, 1, 0, False, np.ones((2, 3), 'f'))",
    "L.Linear(3, 2, wscale=4, initialW=np.ones((2, 3), 'f'), bias=1, initial_bias=2)",
    "F.Convolution2D(1, 2, ksize=2, stride=4, nobias=False, wscale=9, use_cudnn=False)",
    "L.Convolution2D(1, 2, 2, 1, 0, 0.5, 0.1, False, True)",
    "L.Deconvolution2D(1, 2, 2, wscale=2, bias=1)",
    "L.DilatedConvolution2D(1, 2, 2, dilate=2, wscale=2)",
    "L.Maxout(3, 1, 2, 4).linear",
    "L.MLPConvolution2D(1, (2, 2), 2, 1, 0, 4, F.relu, False)[1]",
    "L.ConvolutionND(1, 1, 2, 2, 1, 0, None, 3, False)",
    "L.DeconvolutionND(1, 1, 2, 2, 1, 0, None, 2, 3, True)",
):
    np.random.seed(0)
    link = eval(text)
    keep(text, [link.W.data, link.b.data])


def network():
    np.random.seed(0)
    model = FunctionSet(first=F.Linear(3, 2))
    model.first.W.data[...] = x[:2]
    model.last = F.Linear(2, 1, initialW=np.array([[1, -2]], "f"))
    return model


def loss_of(model):
    return F.sum(model.last(F.relu(model.first(Variable(x)), use_cudnn=False)) ** 2)


def weights(model):
    return {name: parameter.data.copy() for name, parameter in model.namedparams()}


class Averaged(chainer.optimizer.GradientMethod):
    def __init__(self, lr):
        self.lr = lr

    def init_state(self, param, state):
        state["sum"] = np.zeros_like(param.data)

    def update_one_cpu(self, param, state):
        state["sum"] += param.grad
        param.data -= self.lr * state["sum"] / self.t


for text in (
    "optimizers.RMSpropGraves(lr=0.01, alpha=0.95, momentum=0.95, eps=0.01)",
    "optimizers.Adam(0.01)",
    "optimizers.RMSprop()",
    "optimizers.AdaDelta()",
    "optimizers.MomentumSGD()",
    "Averaged(0.01)",
):
    model, optimizer, norms = network(), eval(text), []
    optimizer.setup(model.collect_parameters())
    for _ in range(3):
        optimizer.zero_grads()
        loss_of(model).backward()
        norms.append(float(optimizer.compute_grads_norm()))
        optimizer.clip_grads(10)
        optimizer.weight_decay(0.1)
        optimizer.update()
    keep(text, [norms, weights(model), sorted(optimizer._states["/last/W"])])


@record
def function_sets_copy():
    model = network()
    twin = pickle.loads(pickle.dumps(copy.deepcopy(model)))
    model.first.W.data += 1
    before = weights(twin)
    twin.copy_parameters_from(model.parameters)
    return [before, weights(twin), len(model.gradients), pickle.loads(pickle.dumps(F.relu))(x).data]


@record
def volatile_targets_get_no_gradient():
    model = network()
    model.zerograds()
    target = model.first(Variable(2 * x, volatile="on"))
    was = [
        bool(target.volatile),
        target.creator is None,
        target.volatile == "on",
        Variable(x, True).volatile == chainer.ON,
    ]
    target.volatile = False
    F.mean_squared_error(model.first(Variable(x, volatile=False)), target).backward()
    return [was, model.first.W.grad, model.first(Variable(x, volatile="auto")).creator is None]


@record
def training_flags():
    norm = F.BatchNormalization(3, use_cudnn=False)
    norm.avg_var[...] = 2
    np.random.seed(0)
    return [
        F.dropout(Variable(x), train=False).data,
        F.dropout(Variable(x), 0.5, False).data,
        bool((F.dropout(x, ratio=0.5, train=True).data == 0).any()),
        norm(x, test=True).data,
        norm(x, test=False).data,
        norm(x, True).data,
        F.softmax(x, False).data,
        F.max_pooling_2d(x[None, None], 2, use_cudnn=False).data,
    ]


picture, kernel, labels = x[None, None], np.ones((1, 1, 2, 2), "f"), np.array([0, 2, -1, 1], "i")
ones, signs = np.ones(3, "f"), (x > 0).astype("i") - (x > 1.5) * np.int32(2)

for cudnn in (True, False):
    for text in (
        """
        F.convolution_2d(picture, kernel, None, 2, 0, cudnn); F.convolution_2d(picture, kernel, None, 2, 0, cudnn, True)
        F.convolution_nd(picture, kernel, None, 2, 0, cudnn); F.dilated_convolution_2d(picture, kernel, None, 2, 0, 1, cudnn)
        F.deconvolution_2d(picture, kernel, None, 1, 0, None, cudnn); F.deconvolution_nd(picture, kernel, None, 1, 0, None, cudnn)
        F.max_pooling_2d(picture, 2, 2, 0, True, cudnn); F.max_pooling_nd(picture, 2, 2, 0, False, cudnn)
        F.average_pooling_2d(picture, 2, 2, 1, cudnn); F.average_pooling_nd(picture, 2, 2, 1, cudnn)
        F.softmax_cross_entropy(x, labels, cudnn); F.softmax_cross_entropy(x, labels, cudnn, False)
        F.sigmoid_cross_entropy(x, signs, cudnn); F.sigmoid_cross_entropy(x, signs, cudnn, normalize=False)
        F.softmax(x, cudnn, 0); F.log_softmax(x, cudnn); F.tanh(x, cudnn); F.batch_normalization(x, ones, ones, 0.1, None, None, 0.9, cudnn)
        F.fixed_batch_normalization(x, ones, ones, ones, ones, 0.1, cudnn); L.ConvolutionND(2, 1, 1, 2, 2, 0, 1, None, cudnn, True)(picture)
        L.BatchNormalization(3, 0.9, 0.1, "f", True, True, None, None, cudnn)(x, cudnn, False)
    """.strip()
        .replace("\n", ";")
        .split(";")
    ):
        keep("{} {}".format(text.strip(), cudnn), eval(text.strip()).data)


@record
def recurrent_links_take_train_in_its_place():
    link = L.NStepGRU(2, 3, 2, 0.9, False)
    for parameter in link.params():
        parameter.data[...] = 0.3
    return link(None, [Variable(x)], False)[0].data


@record
def look_alikes():
    source, target = L.BatchNormalization(3), L.BatchNormalization(3)
    source(x)
    target.copyparams(source)
    return [
        L.LSTM(1, 1).upward.b.data,
        L.StatelessLSTM(1, 1).upward.b.data,
        target.avg_var,
        L.ConvolutionND(1, 1, 1, 1).b is None,
        F.split_axis(x, 1, 0).data,
        len(Variable(x)),
        F.matmul(x, ones).data,
        F.matmul(ones, ones, transa=True).data,
        Variable(x, False, "named").name,
    ]


@record
def lazy_links():
    link = L.Linear(None, 2)
    before = link.has_uninitialized_params
    link(x)
    chainer.init_weight(link.W.data, 2, scale=3)
    return [before, link.has_uninitialized_params, link.W.data]


report()
