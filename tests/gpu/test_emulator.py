"""Faults planted in kernels and graphs, to see that the emulator and the stand-in find them."""

import numpy as np
import pytest

pytestmark = pytest.mark.gpu

KERNELS = """
extern "C" __global__ void rotate(int barrier, float *out) {
    __shared__ float cells[64];
    cells[threadIdx.x] = 0;
    __syncthreads();
    cells[threadIdx.x] = threadIdx.x;
    if (barrier) __syncthreads();
    out[threadIdx.x] = cells[(threadIdx.x + 1) % 64];
}
extern "C" __global__ void write_at(int index, float *out) { out[index] = 1; }
extern "C" __global__ void share_at(int index, float *out) {
    __shared__ float cells[4];
    cells[index]++, *out = cells[0];
}
"""


@pytest.fixture
def run(cupy, ledger):
    module = cupy.RawModule(code=KERNELS)

    def launch(name, number, out=None):
        out = cupy.empty(64, np.float32) if out is None else out
        module.get_function(name)((1,), (64,), (np.int32(number), out))
        return out

    return launch


def test_a_race_is_found(run, in_both_orders):
    assert in_both_orders(lambda: run("rotate", 1).get())[0] == 1
    with pytest.raises(AssertionError):
        in_both_orders(lambda: run("rotate", 0).get())


@pytest.mark.parametrize(("name", "last_good", "bad"), [("write_at", 63, 64), ("write_at", 0, -1), ("share_at", 3, 4)])
def test_an_overrun_is_found(run, in_both_orders, name, last_good, bad):
    with pytest.raises(RuntimeError, match="illegal memory access"):
        in_both_orders(lambda: run(name, bad).shape)
    in_both_orders(lambda: run(name, last_good).shape)


def test_a_graph_keeps_no_array_alive(run, cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        out = run("write_at", 0)
        graph = stream.end_capture()
    assert np.isnan(out.get()[0])
    graph.launch()
    assert out.get()[0] == 1
    del out
    with pytest.raises(RuntimeError, match="illegal memory access"):
        graph.launch()


def test_a_branch_that_is_read_too_early_is_found(cupy, ledger, in_both_orders):
    from chainerdqn.ops.autograd.plans import beside
    from chainerdqn.ops.cuda.graphs import Graph

    def careless(x):
        with beside():
            x += 1
        return x + 1

    def launched():
        x = cupy.zeros(1)
        graph = Graph(lambda: careless(x))
        graph.launch()
        return graph.result.get()

    with pytest.raises(AssertionError):
        in_both_orders(launched)


@pytest.mark.parametrize(
    "misuse", ["x.dot(x)", "x.get()", "cupy.asarray(np.ones(2))", "cupy.cuda.Device().synchronize()"]
)
def test_the_rules_of_a_capture_hold(cupy, ledger, misuse):
    from chainerdqn.ops.cuda.graphs import Graph

    names = {"x": cupy.ones((2, 2)), "cupy": cupy, "np": np}
    with pytest.raises(RuntimeError, match="during stream capture"):
        Graph(lambda: eval(misuse, names))
