from collections.abc import Callable, Container, Iterable
from typing import Any, Protocol, TypeAlias, TypeVar
from weakref import ref

from numpy import ndarray

_Result = TypeVar("_Result")
_Gradients: TypeAlias = tuple[ndarray | None, ...]
_Tensors: TypeAlias = Iterable[tuple[float | ndarray, ndarray, ndarray, Iterable[ndarray]]]

class Unsupported(Exception): ...

def instruction_sets() -> list[str]: ...
def instruction_set() -> str: ...
def use_instruction_set(name: str) -> None: ...
def get_threads() -> int: ...
def set_threads(count: int) -> None: ...
def aligned(array: ndarray) -> ndarray: ...
def c_ordered(array: ndarray) -> ndarray: ...

class Convolution:
    y: ndarray
    slope: float
    is_bare: bool
    def __init__(
        self,
        x: ndarray,
        w: ndarray,
        b: ndarray | None,
        stride: int | tuple[int, int],
        pad: int | tuple[int, int],
        slope: float | None,
        pool: tuple[Any, Any] | None,
        scale: float,
        differentiable: bool,
        seek_changes: bool = False,
        dilation: int | tuple[int, int] = 1,
        groups: int = 1,
        cover_all: bool = False,
    ) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...
    def backward_through(self, slope: float | None, pooling: Pooling, gy: ndarray, want_gx: bool) -> _Gradients: ...

class Deconvolution:
    y: ndarray
    def __init__(
        self,
        x: ndarray,
        w: ndarray,
        b: ndarray | None,
        stride: int | tuple[int, int],
        pad: int | tuple[int, int],
        size: int | tuple[int, int],
        dilation: int | tuple[int, int],
        groups: int,
    ) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class Pooling:
    y: ndarray
    can_fuse: bool
    def __init__(
        self,
        x: ndarray,
        window: int | tuple[int, int],
        stride: int | tuple[int, int],
        pad: int | tuple[int, int],
        cover_all: bool,
        average: bool,
        differentiable: bool,
    ) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class Activation:
    y: ndarray
    slope: float
    def __init__(self, x: ndarray, slope: float) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class Dense:
    y: ndarray
    slope: float
    def __init__(self, x: ndarray, w: ndarray, b: ndarray | None, slope: float | None) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool, gx_is_gated: bool = False) -> _Gradients: ...

class NoisyDense:
    y: ndarray
    def __init__(
        self,
        x: ndarray,
        mu_w: ndarray,
        mu_b: ndarray,
        sigma_w: ndarray,
        sigma_b: ndarray,
        noise_in: ndarray,
        noise_out: ndarray,
        slope: float | None,
    ) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class Normalization:
    y: ndarray
    slope: float
    mean: ndarray
    variance: ndarray
    def __init__(
        self,
        x: ndarray,
        gamma: ndarray,
        beta: ndarray,
        eps: float,
        slope: float | None,
        by_row: bool,
        statistics: tuple[ndarray, ndarray] | None,
    ) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class Fovea:
    y: ndarray
    def __init__(self, x: ndarray, w: ndarray, down: ndarray, across: ndarray, scale: float) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class GRU:
    y: ndarray
    def __init__(
        self, projected: ndarray, state: ndarray, w: ndarray, b: ndarray, starts: ndarray | None, differentiable: bool
    ) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

def lstm_forward(previous: ndarray, x: ndarray) -> tuple[ndarray, ndarray]: ...
def lstm_backward(
    previous: ndarray, x: ndarray, cell: ndarray, gcell: ndarray | None, gy: ndarray | None
) -> tuple[ndarray, ndarray]: ...

class Dueling:
    y: ndarray
    def __init__(self, value: ndarray, advantage: ndarray) -> None: ...
    def backward(self, gy: ndarray, want_gx: bool) -> _Gradients: ...

class _Transitions(Protocol):
    @property
    def actions(self) -> ndarray: ...
    @property
    def returns(self) -> ndarray: ...
    @property
    def discounts(self) -> ndarray: ...
    @property
    def weights(self) -> ndarray: ...

def q_learning_loss(
    values: ndarray,
    next_values: ndarray | None,
    batch: _Transitions,
    *,
    chooser: ndarray | None = None,
    huber: float | None = None,
    munchausen: float | None = None,
    divisor: float = 1,
) -> tuple[ndarray, ndarray, ndarray]: ...
def quantile_loss(
    quantiles: ndarray,
    next_quantiles: ndarray,
    batch: _Transitions,
    *,
    fractions: ndarray,
    chooser: ndarray,
    values: ndarray | None = None,
    huber: float | None = None,
    munchausen: float | None = None,
) -> tuple[ndarray, ndarray, ndarray]: ...
def add(first: ndarray, second: ndarray) -> ndarray: ...
def compress(inputs: ndarray, knee: int) -> ndarray: ...
def standardize(inputs: ndarray, means: ndarray, factors: ndarray) -> ndarray: ...
def mean_of_quantiles(quantiles: ndarray) -> ndarray: ...
def require_finite(number: ndarray) -> None: ...
def adam_step(
    tensors: _Tensors, beta1: float, beta2: float, eps: float, clip_value: float | None, clip_norm: float | None
) -> None: ...
def rmsprop_graves_step(
    tensors: _Tensors, alpha: float, momentum: float, eps: float, clip_value: float | None, clip_norm: float | None
) -> None: ...
def rmsprop_step(tensors: _Tensors, alpha: float, eps: float) -> None: ...
def sgd_step(tensors: _Tensors, momentum: float) -> None: ...

class Plan:
    def run(self, inputs: list[ndarray | None]) -> Any: ...

class Snapshot:
    def __init__(self, container: dict[Any, Any] | list[Any] | ref[Any], ignored: Container[str] = ()) -> None: ...

def all_hold(snapshots: list[Snapshot]) -> bool: ...
def forms(arrays: list[ndarray | None]) -> bytes | None: ...
def is_recording() -> bool: ...
def forbid_recording(reason: str = "") -> None: ...
def recorded_call(function: Callable[..., _Result], arguments: tuple[Any, ...], options: dict[str, Any]) -> _Result: ...
def record(
    function: Callable[..., _Result], inputs: list[ndarray | None], held: list[ndarray]
) -> tuple[_Result, Plan | str]: ...
