import pytest
from numpy.testing import assert_equal

from chainerdqn import InputError, ops
from chainerdqn.ops.devices import select_device, working_on
from chainerdqn.ops.dispatch import add_backend, remove_backend


@pytest.fixture
def gpu(monkeypatch):
    """The name of the last GPU, since code that forgets to make its device current still works on the first."""
    try:
        select_device("cuda")
    except InputError as error:
        pytest.skip(str(error))
    import cupy

    # Otherwise a kernel that failed its check would pass every test of a whole run, on stock Chainer.
    monkeypatch.setattr("chainerdqn.agent.cuda.start._warn_once", pytest.fail)
    return f"cuda:{cupy.cuda.runtime.getDeviceCount() - 1}"


@pytest.fixture
def ledger(gpu):
    import cupy

    if not getattr(cupy, "IS_STANDIN", False):
        pytest.skip("only the stand-in counts what crosses the bus")
    return cupy.ledger


@pytest.fixture
def cupy(gpu):
    """CuPy, with the GPU current and our kernels serving its arrays."""
    import cupy

    from chainerdqn.ops.cuda import backend

    with working_on(select_device(gpu).chainer):
        add_backend(cupy.ndarray, backend)
        ops.clear_fallbacks()
        yield cupy
        remove_backend(cupy.ndarray)


@pytest.fixture
def in_both_orders(cupy, monkeypatch):
    """Calls a function twice, and returns its arrays, which must be the same to the bit.

    The emulator runs threads, blocks and branches in the opposite order the second time. A real GPU has its own.
    """

    def call(function):
        first = function()
        with monkeypatch.context() as patch:
            if getattr(cupy, "IS_STANDIN", False):
                patch.setattr(cupy.ledger, "reverse", True)
            assert_equal(function(), first)
        return first

    return call


@pytest.fixture
def quick_start(gpu, monkeypatch):
    """The check at the start of a run is most of a short run's time on the emulator, and has tests of its own."""
    import cupy

    if getattr(cupy, "IS_STANDIN", False):
        monkeypatch.setattr("chainerdqn.agent.cuda.start.trial", lambda *arguments: {})
