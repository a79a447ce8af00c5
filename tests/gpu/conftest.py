import pytest

from chainerdqn import InputError
from chainerdqn.ops.devices import select_device


@pytest.fixture
def gpu():
    """The name of the last GPU, since code that forgets to make its device current still works on the first."""
    try:
        select_device("cuda")
    except InputError as error:
        pytest.skip(str(error))
    import cupy

    return f"cuda:{cupy.cuda.runtime.getDeviceCount() - 1}"


@pytest.fixture
def ledger(gpu):
    import cupy

    if not getattr(cupy, "IS_STANDIN", False):
        pytest.skip("only the stand-in counts what crosses the bus")
    return cupy.ledger
