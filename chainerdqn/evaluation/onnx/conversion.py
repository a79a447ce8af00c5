"""A network as an ONNX model, which is run once to see that it agrees. Importing this needs the extra `onnx`."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnxruntime
from onnx import TensorProto, helper

import chainerdqn
from chainerdqn._support.errors import InputError, first_line
from chainerdqn.evaluation.onnx.operators import OPSET, Graph, convert
from chainerdqn.evaluation.onnx.tracing import BATCH, PLAIN, Trace
from chainerdqn.networks import Network
from chainerdqn.networks.inference import predict

OUTPUT = "q_values"
# Of the largest Q-value.
TOLERANCE = 1e-4
# The oldest that holds our operators, so that older runtimes open the file.
_IR_VERSION = 8
_ERRORS_ONLY = 4


def to_onnx(network: Network, examples: Mapping[str, np.ndarray], metadata: Mapping[str, str]) -> bytes:
    """`examples` are the inputs by their names, each of a few rows."""
    trials = [examples, {name: rows[:1] for name, rows in examples.items()}]
    expected = [_predict(network, inputs) for inputs in trials]  # this also gives lazy layers their weights
    shapes = {name: (BATCH, *rows.shape[1:]) for name, rows in examples.items()}
    content = _serialized(Trace(network, shapes), shapes, metadata)
    if content != _serialized(Trace(network, shapes), shapes, metadata):
        raise InputError("the model computes something else each time that it is called", PLAIN)
    _require_agreement(content, trials, expected)
    return content


def _predict(network: Network, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
    try:
        return predict(network, inputs["observations"].copy(), inputs.get("goals"))
    except Exception as error:
        rows, *shape = inputs["observations"].shape
        cause = f"the model fails on observations of shape {tuple(shape)} in a batch of {rows} ({first_line(error)})"
        raise InputError(cause, PLAIN if rows == 1 else "pass the right observation_shape=") from error


def _serialized(trace: Trace, shapes: Mapping[str, tuple[int, ...]], metadata: Mapping[str, str]) -> bytes:
    graph = Graph()
    for call in trace.calls:
        convert(graph, call)
    graph.add("Identity", trace.result, output=OUTPUT)
    *inputs, output = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *shape[1:]])
        for name, shape in {**shapes, OUTPUT: trace.result.shape}.items()
    )
    body = helper.make_graph(graph.nodes, "q_network", inputs, [output], graph.constants)
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=_IR_VERSION)
    model.producer_name, model.producer_version = "chainerdqn", chainerdqn.__version__
    helper.set_model_props(model, dict(metadata))
    return model.SerializeToString()


def _require_agreement(content: bytes, trials: Sequence[Mapping[str, np.ndarray]], expected: list[np.ndarray]) -> None:
    """The trials have other batch sizes than the trace, which may have taken its own for a constant."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = _ERRORS_ONLY
    try:
        session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        found = [session.run(None, dict(inputs))[0] for inputs in trials]
    except Exception as error:
        raise InputError(f"the exported network does not run on other inputs ({first_line(error)})", PLAIN) from error
    largest = max(abs(values).max() for values in expected)
    for values, wanted in zip(found, expected, strict=True):
        if values.shape != wanted.shape or not abs(values - wanted).max() <= TOLERANCE * largest:
            raise InputError("the exported network gives other Q-values than the model", PLAIN)
