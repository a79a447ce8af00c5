"""A network as an ONNX model, which is run once to see that it agrees. Importing this needs the extra `onnx`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import chainerdqn
from chainerdqn._support.errors import InputError, first_line
from chainerdqn.evaluation.onnx.operators import OPSET, Graph, convert
from chainerdqn.evaluation.onnx.tracing import BATCH, trace
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict

OUTPUT = "q_values"
# Of the largest Q-value.
TOLERANCE = 1e-4
# The oldest that holds our operators, so that older runtimes open the file.
_IR_VERSION = 8
_ERRORS_ONLY = 4
_PLAIN = "use only chainer.functions in its forward pass, with no NumPy on `.array`, no noise and no state"


def to_onnx(network: Network, examples: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> bytes:
    """`examples` are the inputs, each of more than BATCH rows."""
    others = {name: rows[BATCH:] for name, rows in examples.items()}
    try:  # this also gives lazy layers their weights
        expected = predict(network, others["observations"], others.get("goals"))
    except Exception as error:
        cause = f"the model fails on observations of shape {examples['observations'].shape[1:]} ({first_line(error)})"
        raise InputError(cause, "pass the right observation_shape=") from error
    try:
        calls, result = trace(network.q_values, {name: rows[:BATCH] for name, rows in examples.items()})
    except Exception as error:
        raise InputError(f"the model fails on a second batch of another size ({first_line(error)})", _PLAIN) from error
    graph = Graph()
    for call in calls:
        convert(graph, call)
    graph.add("Identity", result, output=OUTPUT)
    inputs = [_declared(name, rows) for name, rows in examples.items()]
    body = helper.make_graph(graph.nodes, "q_network", inputs, [_declared(OUTPUT, result.array)], graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)
    model.producer_name, model.producer_version = "chainerdqn", chainerdqn.__version__
    helper.set_model_props(model, dict(metadata))
    content = model.SerializeToString()
    _require_agreement(content, others, expected)
    return content


def _declared(name: str, example: np.ndarray) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *example.shape[1:]])


def _require_agreement(content: bytes, inputs: Mapping[str, np.ndarray], expected: np.ndarray) -> None:
    """On other inputs, and another number of them: whatever the trace took for a constant had better be one."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        (values,) = session.run(None, dict(inputs))
    except Exception as error:
        raise InputError(f"the exported network does not run on other inputs ({first_line(error)})", _PLAIN) from error
    if values.shape != expected.shape or not abs(values - expected).max() <= TOLERANCE * abs(expected).max():
        raise InputError("the exported network gives other Q-values than the model", _PLAIN)
