"""Setting up an optimizer that its user may have set up already."""

import chainer


def attach(optimizer: chainer.Optimizer, link: chainer.Link) -> None:
    """`setup`, but hooks stay, as does everything else if the optimizer is set up for this link already."""
    if optimizer.target is not link:
        hooks = optimizer._hookable
        optimizer.setup(link)
        optimizer._hookable = hooks or optimizer._hookable
