"""The backward pass of a graph that holds compiled layers.

It passes bare arrays between them, leaves out gradients that nobody can read, and takes a convolution, its
activation and its pooling in one call. Any other function is differentiated by Chainer, and costs only itself.
"""

from collections.abc import Iterable
from typing import Any

import chainer
from chainer import FunctionNode
from chainer._backprop_utils import backprop_step
from chainer.functions.array.concat import Concat
from chainer.utils import force_array
from chainer.variable import VariableNode, _check_grad_type

from chainerdqn._ext.kernels import Activation, Convolution, Dense, Normalization, Pooling
from chainerdqn.ops.autograd.layers import Reshape, split
from chainerdqn.ops.autograd.nodes import LayerNode, wrap
from chainerdqn.ops.autograd.plans import add

Gradients = dict[VariableNode, Any]


def backpropagate(output: VariableNode, gradient: Any) -> bool:
    """Adds to the leaves' gradients. Returns False, having done nothing, if Chainer's own pass is the one to take."""
    functions, uses = _survey(output)
    if not functions:
        return False
    pending = {output: gradient}
    for function in functions:
        step = _layer_step if isinstance(function, LayerNode) else _stock_step
        for x, gx in step(function, pending, uses):
            if gx is not None:
                pending[x] = force_array(add(pending[x], gx)) if x in pending else gx
    for leaf, gx in pending.items():
        if leaf._old_style_grad_generator is not None:
            leaf._check_old_style_gradient()
        variable = leaf._variable()
        if variable is not None and leaf._requires_grad:
            earlier = variable._grad if variable._grad_var is None else variable._grad_var.array
            variable._grad = gx if earlier is None else force_array(earlier + gx)
            variable._grad_var, variable._grad_valid, variable._loss_scale = None, True, None
    return True


def _survey(output: VariableNode) -> tuple[list[FunctionNode], dict[VariableNode, int]]:
    """The functions that lead to `output`, last first, and how often each result is used. None if it is not ours."""
    if output._creator_node is None:
        return [], {}
    functions, uses, seen = [output._creator_node], {}, {output._creator_node}  # type: ignore[var-annotated]
    has_layers = has_others = False
    for function in functions:
        if function._local_function_hooks:
            return [], {}
        if isinstance(function, LayerNode):
            has_layers = True
        elif any(function._input_layouts or ()) or any(function._output_layouts or ()):
            return [], {}
        else:
            has_others = True
        for x in function.inputs:
            if x._creator_node is not None:
                uses[x] = uses.get(x, 0) + 1
                if x._creator_node not in seen:
                    functions.append(x._creator_node)
                    seen.add(x._creator_node)
    if not has_layers or (has_others and is_watched()):
        return [], {}
    return sorted(functions, key=lambda function: -function.rank), uses


def is_watched() -> bool:
    """Function hooks and debug mode expect to see Chainer's own functions."""
    return bool(chainer.get_function_hooks()) or chainer.config.debug


def _layer_step(node: LayerNode, pending: Gradients, uses: dict[VariableNode, int]) -> Iterable[tuple[Any, Any]]:
    gy = pending.pop(node.outputs[0](), None)
    if gy is None:
        return ()
    layer = node.layer
    if type(layer) is Pooling and layer.can_fuse and (found := _pooled_convolution(node, uses)):
        node, slope = found
        gradients = node.layer.backward_through(slope, layer, gy, _wants_gx(node))
    elif type(layer) is Dense:
        gradients = layer.backward(gy, _wants_gx(node), node.positions[0] == 0 and _is_rectified(node.inputs[0]))
    else:
        gradients = layer.backward(gy, _wants_gx(node))
    return zip(node.inputs, [gradients[position] for position in node.positions], strict=True)


def _wants_gx(node: LayerNode) -> bool:
    """Old programs wrap their screens in a Variable, and so ask for a costly gradient, but seldom keep it."""
    if node.positions[0] != 0:
        return False
    x = node.inputs[0]
    while isinstance(x._creator_node, LayerNode) and len(x._creator_node.inputs) == 1:
        x = x._creator_node.inputs[0]
    return x._creator_node is not None or x._variable() is not None


def _is_rectified(x: VariableNode) -> bool:
    """Whether it comes from a ReLU, which drops its gradient wherever it is zero."""
    layer = getattr(x._creator_node, "layer", None)
    if type(layer) is Reshape:
        return _is_rectified(x._creator_node.inputs[0])
    return rectifies(layer)


def rectifies(layer: Any) -> bool:
    return isinstance(layer, Activation | Convolution | Dense | Normalization) and layer.slope == 0


def _pooled_convolution(pooling: LayerNode, uses: dict[VariableNode, int]) -> tuple[LayerNode, float | None] | None:
    """The convolution, and the slope of its activation, whose results go to this pooling and nowhere else."""
    node, slope = pooling, None
    for _ in range(2):
        x = node.inputs[0]
        node = x._creator_node
        if not isinstance(node, LayerNode) or uses[x] != 1:
            break
        if type(node.layer) is Convolution and node.layer.is_bare:
            return node, slope
        if type(node.layer) is not Activation:
            break
        slope = node.layer.slope
    return None


def _stock_step(function: FunctionNode, pending: Gradients, uses: object) -> Iterable[tuple[Any, Any]]:
    gys = [pending.pop(y, None) if (y := each()) and y._creator_node else None for each in function.outputs]
    indexes = tuple(index for index, x in enumerate(function.inputs) if x._requires_grad)
    if not indexes or all(gy is None for gy in gys):
        return ()
    if type(function) is Concat:
        sizes = [x.shape[function.axis] for x in function.inputs]
        parts = split(gys[0], sizes, function.axis)
        return [(function.inputs[index], parts[index]) for index in indexes]
    found: Gradients = {function.inputs[index]: [] for index in indexes}
    with chainer.no_backprop_mode():
        backprop_step(function, indexes, tuple(gy if gy is None else wrap(gy, True) for gy in gys), found, False)
    gradients = [(x, gx.array) for x, each in found.items() for gx in each]
    for x, gx in gradients:
        _check_grad_type(function, x, True, gx)
    return gradients
