"""The kernel that does the arithmetic of each of Chainer's update rules, for one parameter.

Chainer still does all the rest: hooks, frozen parameters, loss scaling and the count of steps.
"""

from collections.abc import Callable
from typing import Any

import chainer
import numpy as np
from chainer.optimizers import adam, momentum_sgd, rmsprop, rmsprop_graves, sgd

from chainerdqn.ops.dispatch import kernel, require


def require_plain_adam(settings: Any) -> None:
    varied = settings.eta != 1 or settings.weight_decay_rate or settings.amsgrad or settings.adabound
    require(not varied, "a variant of Adam")


def _step(name: str, rule: Any, parameter: Any, rate: float, moments: list[str], *settings: float | None) -> None:
    tensor = rate, parameter.grad, parameter.array, [rule.state[moment] for moment in moments]
    kernel(name, parameter.array)([tensor], *settings)


def _eps(rule: Any) -> float:
    eps = rule.hyperparam.eps
    require(eps >= np.finfo(np.float32).tiny, "an eps that is next to nothing")
    return eps


def _adam(rule: Any, parameter: Any) -> None:
    settings = rule.hyperparam
    require_plain_adam(settings)
    _step(
        "adam_step", rule, parameter, rule.alpha_t, ["m", "v"], settings.beta1, settings.beta2, _eps(rule), None, None
    )


def _rmsprop_graves(rule: Any, parameter: Any) -> None:
    settings, moments = rule.hyperparam, ["g", "n", "delta"]
    decays = settings.alpha, settings.momentum
    _step("rmsprop_graves_step", rule, parameter, settings.lr, moments, *decays, _eps(rule), None, None)


def _rmsprop(rule: Any, parameter: Any) -> None:
    settings = rule.hyperparam
    require(not settings.eps_inside_sqrt, "eps_inside_sqrt")
    _step("rmsprop_step", rule, parameter, settings.lr, ["ms"], settings.alpha, _eps(rule))


def _momentum_sgd(rule: Any, parameter: Any) -> None:
    _step("sgd_step", rule, parameter, rule.hyperparam.lr, ["v"], rule.hyperparam.momentum)


def _sgd(rule: Any, parameter: Any) -> None:
    _step("sgd_step", rule, parameter, rule.hyperparam.lr, [], 0.0)


# By exact type: a subclass may compute something else.
RULES: dict[type, Callable[[Any, Any], None]] = {
    adam.AdamRule: _adam,
    rmsprop_graves.RMSpropGravesRule: _rmsprop_graves,
    rmsprop.RMSpropRule: _rmsprop,
    momentum_sgd.MomentumSGDRule: _momentum_sgd,
    sgd.SGDRule: _sgd,
}


def forget_moments(link: chainer.Link) -> None:
    """Leaves the update rules as `setup` made them, so that loading a state makes the moments that it holds."""
    for parameter in link.params():
        parameter.update_rule._state = None


def make_moments(link: chainer.Link) -> None:
    """Makes now the moments that the first update would."""
    for parameter in link.params(include_uninit=False):
        parameter.update_rule._init_states(parameter)
