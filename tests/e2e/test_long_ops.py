"""An op that takes long shows progress, can be stopped, and lets other clients' ops through."""

import numpy as np
import pytest

import tensord
from tests.support.daemon import wait_until
from tests.support.http import HTTP, Http
from tests.support.kept import Kept, floats, node
from tests.support.tensor_wire import TensorWire, f32, span
from tests.support.wire import request

N = 1 << 20

# Each takes a CPU at least minutes, on little memory: (op, dtype, the inputs' shapes, attributes).
ENDLESS = {
    "gemm": ("gemm", "i32", [[64, 1, 256, 4096], [16, 4096, 256]], {}),
    "attention": ("attention", "f64", [[1, 1, N, 1]] * 3, {}),
    "conv": ("conv", "f64", [[1, 1, 2 * N], [1, 1, N]], {}),
    "conv_transpose": ("conv_transpose", "f64", [[1, 1, N], [1, 1, N]], {}),
    "conv_grad": ("conv_grad_weight", "f64", [[1, 1, 2 * N], [1, 1, N + 1]], {"kernel_size": N}),
    "one pooled line": ("avg_pool", "f32", [[1, 1, 2 * N]], {"kernel_size": N, "stride": 1}),
    "pooled lines": ("max_pool", "f32", [[4, 1, 2 * N]], {"kernel_size": N, "stride": 1}),
}


@pytest.fixture
def wire(daemon):
    with TensorWire(daemon.address) as connected:
        yield connected


@pytest.fixture
def on_cpu(device):
    if device != "cpu":
        pytest.skip("a GPU refuses an op this long, or finishes it")


def prepare(wire, op, dtype, shapes, attrs):
    """The arguments of an op that would replace "y"."""
    names = [f"x{i}" for i in range(len(shapes))]
    for name, shape in zip(names, shapes, strict=True):
        wire.call("put", name=name, tensor={"dtype": dtype, "shape": shape})
    wire.call("put", name="y", tensor=f32(1, 2))
    return {"op": op, "inputs": names, "attrs": attrs, "keep": ["y"]}


def start(wire, kept, **arguments):
    """Sends an op as call 1, and waits until it runs."""
    before = kept.device()["ops"]
    wire.send(request(1, "op", **arguments))
    wait_until(lambda: kept.device()["ops"] > before, "the op to start")


def cancel(wire):
    wire.send(request(2, "cancel", id=1))
    responses = wire.responses(2)
    assert (responses[1][0]["code"], responses[2]) == ("cancelled", (None, True))


def assert_nothing_is_lost(wire):
    wire.failure("cancelled", "get", name="y")
    wire.call("restore", names=["y"])
    assert wire.call("get", name="y") == f32(1, 2)


@pytest.mark.parametrize("case", ENDLESS.values(), ids=ENDLESS)
def test_it_lets_others_through_and_can_be_cancelled(on_cpu, wire, client, case):
    other, x = Kept(client), floats(300, 300)
    arguments = prepare(wire, *case)
    held = other.device()["tensor_memory_used"]

    start(wire, other, **arguments)
    assert np.array_equal(other.op("neg", x), -x)
    cancel(wire)
    assert other.device()["tensor_memory_used"] == held
    assert_nothing_is_lost(wire)


def test_long_ops_that_take_turns_give_the_bits_that_they_give_alone(on_cpu, wire, client):
    other = Kept(client)
    a, line = floats(600, 600), floats(N)
    square = a @ a.T + 600 * np.eye(600, dtype=np.float32)
    calls = [("gemm", a, a), ("argsort", line), ("solve_triangular", square, a)]
    calls += [("cholesky", square.astype(np.float64)), ("cumsum", np.tile(line, 4))]
    alone = [other.op(*call) for call in calls]

    start(wire, other, **prepare(wire, *ENDLESS["attention"]))
    np.testing.assert_equal([other.op(*call) for call in calls], alone)
    cancel(wire)


@pytest.mark.parametrize(
    ("op", "inputs", "outputs"),
    [
        ("argsort", ["line"], 1),
        ("median", ["line"], 1),
        ("cumsum", ["line"], 1),
        ("softmax", ["line"], 1),
        ("gather", ["line", "places"], 1),
        ("cholesky", ["square"], 2),
        ("cholesky_solve", ["square", "square"], 1),
    ],
)
def test_an_op_that_is_stopped_at_any_point_leaves_the_next_one_right(client, op, inputs, outputs):
    kept = Kept(client)
    kept.put("line", floats(2 * N).astype(np.float64))
    kept.put("places", np.arange(2 * N)[::-1].copy())
    kept.put("square", np.eye(1000) + 0.5)
    expected = kept.op(op, *inputs)

    for timeout_ms in (1, 3, 8, 20):
        try:
            client.call(
                "op", op=op, inputs=inputs, keep=list("ab"[:outputs]), timeout_ms=timeout_ms
            )
        except tensord.Error as error:
            assert error.code == "deadline_exceeded"
    np.testing.assert_equal(kept.op(op, *inputs), expected)


def test_a_timeout_ends_it(on_cpu, wire):
    arguments = prepare(wire, *ENDLESS["conv"])
    wire.failure("deadline_exceeded", "op", **arguments, timeout_ms=50)
    assert_nothing_is_lost(wire)


def test_hanging_up_ends_it(on_cpu, daemon, client):
    other = Kept(client)
    with TensorWire(daemon.address) as wire:
        start(wire, other, **prepare(wire, *ENDLESS["pooled lines"]))
    wait_until(lambda: other.device()["tensor_memory_used"] == 0, "its memory to return")


def test_it_counts_as_progress(on_cpu, start_daemon, tiny_checkpoint):
    """/health and the watchdog read one clock, which a timeout of 3 s outlasts here."""
    daemon = start_daemon("--model", tiny_checkpoint, "--hang-timeout-ms", "3000", *HTTP)
    with TensorWire(daemon.address) as wire, daemon.client() as client, Http(daemon) as web:
        start(wire, Kept(client), **prepare(wire, *ENDLESS["one pooled line"]))
        wire.failure("deadline_exceeded", "sync", timeout_ms=3100)
        web.send("GET", "/health")
        assert web.receive().status == 200
        cancel(wire)


def test_a_long_graph_stops_between_its_nodes(wire, client):
    """Each node is short, and all of them take a GPU seconds."""
    other, count = Kept(client), 20_000
    nodes = [node("gemm", [f"v{i}", "v0"], f"v{i + 1}") for i in range(count)]
    wire.call("graph_define", name="g", inputs=["v0"], nodes=nodes, outputs=[f"v{count}"])
    wire.call("put", name="x", tensor={"dtype": "f32", "shape": [2048, 2048]})
    wire.call("put", name="y", tensor=f32(1, 2))
    held = other.device()["tensor_memory_used"]

    wire.send(request(1, "graph_run", name="g", inputs=["x"], keep=["y"]))
    wait_until(lambda: other.device()["tensor_memory_used"] > held, "the run to start")
    assert other.op("add", 1, 2) == 3
    cancel(wire)
    assert_nothing_is_lost(wire)


@pytest.mark.parametrize("case", ["attention", "conv", "one pooled line"])
def test_a_gpu_refuses_what_it_could_not_stop(start_daemon, device, case):
    if device == "cpu":
        pytest.skip("the CPU runs an op of any length")
    with TensorWire(start_daemon("--max-op-ms", "1000").address) as wire:
        arguments = prepare(wire, *ENDLESS[case])
        assert "1,000 (max_op_ms)" in wire.failure("too_large", "op", **arguments)
        nodes = [node(arguments["op"], arguments["inputs"], "z", **arguments["attrs"])]
        wire.call("graph_define", name="g", inputs=[], nodes=nodes, outputs=["z"])
        assert "node 0" in wire.failure("too_large", "graph_run", name="g", keep=["z"])


def test_a_timeout_is_answered_while_a_kernel_holds_the_lane(start_daemon, faults):
    daemon = start_daemon(**faults.options)
    with TensorWire(daemon.address) as wire, TensorWire(daemon.address) as other:
        other.call("put", name="y", tensor=f32(1, 2))
        view = other.share(4096)
        with faults.op.stalled():
            wire.send(request(1, "op", op="add", inputs=[1, 2]))
            faults.op.wait_for_stall()
            other.failure(
                "deadline_exceeded", "op", op="neg", inputs=["y"], keep=["y"], timeout_ms=1
            )
            other.failure("deadline_exceeded", "get", name="y", into=span(0, 8), timeout_ms=1)
        assert wire.responses(1)[1][0] is None
        assert_nothing_is_lost(other)
        assert view[:8] == bytes(8), "a call that has been answered leaves its span alone"
