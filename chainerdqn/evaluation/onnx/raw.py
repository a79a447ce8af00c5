"""A whole policy as an ONNX model: the encoding and the stack before the network, the mask and the choice after it."""

import json
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper

from chainerdqn._support.errors import InputError
from chainerdqn.agent.policy import Policy
from chainerdqn.envs.encoding import Encoding, Part
from chainerdqn.evaluation.onnx.conversion import OUTPUT, TOLERANCE, Graph, session_of

MASK, STATE = "action_mask", "state"


def with_policy(network: bytes, policy: Policy) -> bytes:
    """The exported `network` within all that `policy` does, which is run beside it to see that they agree."""
    model, graph = onnx.load_from_string(network), _PolicyGraph(policy)
    graph.add_inputs()
    graph.nodes += model.graph.node
    graph.add_choice()
    constants = [*model.graph.initializer, *graph.constants]
    model.graph.CopyFrom(helper.make_graph(graph.nodes, "policy", graph.inputs, graph.outputs, constants))
    paths = {name: part.path for name, part in graph.parts.items()}
    model.metadata_props.add(key="inputs", value=json.dumps(paths))
    _require_agreement(content := model.SerializeToString(), graph, policy)
    return content


class _PolicyGraph(Graph):
    def __init__(self, policy: Policy) -> None:
        super().__init__(prefix="policy/")
        self.signature = signature = policy.signature
        self.parts = {".".join(map(str, ("observation", *part.path))): part for part in signature.parts}
        if len(self.parts) < len(signature.parts):
            raise InputError("two parts of the observation would have one name", "rename the key with a dot in it")
        self.inputs, self.outputs = list[Any](), list[Any]()
        # The input that holds the mask, if any does. An observation may have its own.
        own = (name for name, part in self.parts.items() if part.path == (MASK,))
        self.mask = next(own, MASK) if policy.caller.needs_masks else None
        # A flag that an episode is under way, and then all frames but the oldest.
        self.state_size = 1 + (signature.stack - 1) * math.prod(signature.frame_shape) if signature.stack > 1 else 0

    def add_inputs(self) -> None:
        """The nodes that lead to the network's `observations` and `goals`."""
        signature, named = self.signature, list(self.parts.items())
        if signature.goal_size:
            self.add("Identity", self._part(*named.pop()), output="goals")
        frames = self._joined(signature.encoding, named)
        frames = self._stacked(self.add("Flatten", frames)) if self.state_size else frames
        self.add("Reshape", frames, [-1, *signature.observation_shape], output="observations")

    def add_choice(self) -> None:
        values, actions = OUTPUT, self.signature.actions
        if self.mask:
            mask = self.mask if self.mask in self.parts else self._input(MASK, np.bool_, (actions,))
            values = self.add("Where", self.add("Cast", mask, to=TensorProto.BOOL), values, -np.inf)
        self.add("Add", self.add("ArgMax", values, axis=1, keepdims=0), [self.signature.first_action], output="action")
        self.outputs[:0] = _declared("action", np.int64, ()), _declared(OUTPUT, np.float32, (actions,))

    def _input(self, name: str, dtype: Any, shape: tuple[int, ...]) -> str:
        self.inputs.append(_declared(name, dtype, shape))
        return name

    def _joined(self, encoding: Encoding, named: list[tuple[str, Part]]) -> str:
        """As `Encoding.join`."""
        arrays, screen = [], encoding.shape[1:]
        for name, part in named:
            x = self._part(name, part, encoding.holds_pixels(part))
            if len(named) == 1:
                return x
            area = screen if part.encoded_shape[-2:] == screen else (1,) * len(screen)
            x = self.add("Reshape", self.add("Mul", x, part.scale), [-1, part.at[1] - part.at[0], *area])
            arrays.append(self.add("Expand", x, [1, 1, *screen]))
        return self.add("Concat", *arrays, axis=1)

    def _part(self, name: str, part: Part, holds_pixels: bool = False) -> str:
        """As `Part.encode`, in float32."""
        if part.one_hot:
            return self._flags(self._input(name, np.int64, part.shape), part)
        if holds_pixels:
            x = self.add("Cast", self._input(name, np.uint8, part.shape), to=TensorProto.FLOAT)
        else:
            x = self._input(name, np.float32, part.shape)
            x = self._unless(self.add("Or", self.add("IsNaN", x), self.add("IsInf", x)), f"{name} is not finite", x)
        if not part.channels_last:
            return x
        *others, height, width, channels = range(1 + len(part.shape))
        return self.add("Transpose", x, perm=[*others, channels, height, width])

    def _flags(self, name: str, part: Part) -> str:
        counts, starts = (each.tolist() for each in part.choices)
        choices = self.add("Sub", self.add("Reshape", name, [-1, len(counts)]), starts)
        is_outside = self.add("Or", self.add("Less", choices, [0]), self.add("GreaterOrEqual", choices, counts))
        # Each flag compares one value of the part with one of its choices.
        repeated = self.add("Gather", choices, np.arange(len(counts)).repeat(counts).tolist(), axis=1)
        flags = self.add("Equal", repeated, [choice for count in counts for choice in range(count)])
        return self._unless(is_outside, f"{name} is outside its space", self.add("Cast", flags, to=TensorProto.FLOAT))

    def _unless(self, is_wrong: str, complaint: str, x: str) -> str:
        """`x`, or a failure. ONNX has no assertion, but a Gather out of bounds is an error that names its node."""
        index = self.add("ReduceMax", self.add("Cast", is_wrong, to=TensorProto.INT32), keepdims=0)
        return self.add("Add", x, self.add("Gather", np.zeros(1), index, name=complaint))

    def _stacked(self, frame: str) -> str:
        """As `Observations.update`, on rows of flattened frames."""
        signature, size, end = self.signature, math.prod(self.signature.frame_shape), 2**62
        state = self._input(STATE, np.float32, (self.state_size,))
        flag, earlier = self.add("Slice", state, [0], [1], [1]), self.add("Slice", state, [1], [end], [1])
        if not signature.joins_frames:
            opening = self.add("Tile", frame, [1, signature.stack - 1])
            earlier = self.add("Where", self.add("Cast", flag, to=TensorProto.BOOL), earlier, opening)
        frames = self.add("Concat", earlier, frame, axis=1)
        kept = self.add("Slice", frames, [size], [end], [1])
        self.add("Concat", self.add("Max", flag, 1.0), kept, axis=1, output=f"next_{STATE}")
        self.outputs.append(_declared(f"next_{STATE}", np.float32, (self.state_size,)))
        return frames


def _declared(name: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), ["batch", *shape])


def _require_agreement(content: bytes, graph: _PolicyGraph, policy: Policy) -> None:
    session, rng, rows = session_of(content), np.random.default_rng(0), np.arange(policy.caller.rows)
    types = {each.name: helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type) for each in graph.inputs}
    state = [np.zeros((len(rows), graph.state_size), np.float32)] if graph.state_size else []
    error = largest = 0.0
    for _ in range(3):
        given = {name: _sample(part, types[name], len(rows), rng) for name, part in graph.parts.items()}
        mask = rng.permuted(np.tile(np.arange(graph.signature.actions) % 2 == 0, (len(rows), 1)), axis=1)
        given |= {graph.mask: mask.astype(types[graph.mask])} if graph.mask else {}
        observation = _nested({part.path: given[name] for name, part in graph.parts.items()})
        expected = policy.observe(observation, {MASK: mask if graph.mask else np.ones_like(mask)}).values()
        actions, values, *state = session.run(None, given | ({STATE: state[0]} if state else {}))
        is_allowed, chosen = np.isfinite(expected), expected[rows, actions - graph.signature.first_action]
        error = max(error, abs(values - expected)[is_allowed].max(), (expected.max(axis=1) - chosen).max() / 2)
        largest = max(largest, abs(values).max())
    if not error <= TOLERANCE * largest:
        raise InputError("the exported policy acts otherwise than the agent", "export it without raw")


def _sample(part: Part, dtype: np.dtype, rows: int, rng: np.random.Generator) -> np.ndarray:
    if part.one_hot:
        counts, starts = part.choices
        return (starts + rng.integers(counts, size=(rows, len(counts)))).reshape(rows, *part.shape)
    return rng.uniform(0, 256 if dtype == np.uint8 else 1, (rows, *part.shape)).astype(dtype)


def _nested(arrays: dict[tuple[Any, ...], np.ndarray]) -> Any:
    """The observation that has these arrays at these paths."""
    if () in arrays:
        return arrays[()]
    keys = dict.fromkeys(path[0] for path in arrays)
    return {key: _nested({path[1:]: each for path, each in arrays.items() if path[0] == key}) for key in keys}
