"""A few bytes never make the daemon reserve much, or work long, at its default limits.

tests/e2e has each limit's own test. Here the system refuses the daemon more than a little memory,
so a refusal that names its limit was made before anything was reserved.
"""

import random

import pytest

from tests.faults import work
from tests.faults.web import post, read_outcome
from tests.support.daemon import Daemon
from tests.support.http import Http
from tests.support.kept import node
from tests.support.load import wait_for_idle
from tests.support.process import cap_memory, cpu_seconds, is_sanitized, memory, needs_own_process
from tests.support.tensor_wire import TensorWire, f32, memfd
from tests.support.wire import request

pytestmark = needs_own_process

ROOM = 64 << 20
QUICK = 5  # seconds of CPU time; filling any of these results would take far longer
HUGE = 1 << 22  # its square is 16 Ti elements
PING_WITH = b"\x94\x00\x01\xa4ping"


def empty(*shape, dtype="f32"):
    return {"dtype": dtype, "shape": list(shape), "data": b""}


def op(name, *inputs, keep=("y",), **attrs):
    return request(1, "op", op=name, inputs=inputs, attrs=attrs, keep=keep)


def graph(*nodes):
    define = request(2, "graph_define", name="g", inputs=[], nodes=nodes, outputs=["y"])
    return define + request(1, "graph_run", name="g", inputs=[])


REFUSALS = ("invalid_argument", "too_large", "unsupported")
TENSORS = "tensor_memory)"
DEMANDS = {
    "a declared string": (PING_WITH + b"\xdb\xff\xff\xff\xff", "max_message_size"),
    "a declared list": (PING_WITH + b"\xdd\xff\xff\xff\xff", "max_values"),
    "nesting": (PING_WITH + b"\x91" * 100, "max_nesting"),
    "axes": (request(1, "put", name="x", tensor=empty(*[0] * 9)), "max_rank"),
    "zeros": (request(1, "put", name="x", tensor={"dtype": "u8", "shape": [HUGE] * 2}), TENSORS),
    "a made tensor": (op("randn", shape=[HUGE] * 2), TENSORS),
    "a result": (op("arange", shape=[(1 << 27) + 1], keep=None), "max_message_size"),
    "a broadcast": (op("add", "column", "row"), TENSORS),
    "an outer product": (op("gemm", "column", "row"), TENSORS),
    "a product of nothing": (op("gemm", empty(HUGE, 0), empty(0, HUGE)), TENSORS),
    "a sum of nothing": (op("sum", empty(HUGE, HUGE, 0), axis=2), TENSORS),
    "a gather": (op("gather", "row", "column"), TENSORS),
    "a graph's intermediate": (
        graph(node("arange", [], "h", shape=[HUGE] * 2), node("sum", ["h"], "y")),
        TENSORS,
    ),
    "a range": (request(1, "get", name="row", length=1 << 40), "do not fit"),
}


@pytest.fixture(scope="module")
def capped(models, device):
    flags = [*work.flags(models), "--max-result-memory", "32M", "--max-op-ms", 3_600_000]
    with Daemon(*flags, device=device) as daemon:
        # libuv starts its threads, and OpenBLAS takes the buffers that it would spin for later.
        for name in ("text", "score", "op"):
            work.record(daemon, work.scripts(models)[name])
        if device == "cpu" and not is_sanitized(daemon):
            cap_memory(daemon, ROOM)
        yield daemon


@pytest.fixture
def wire(capped):
    with TensorWire(capped.address) as connection:
        yield connection
    with TensorWire(capped.address) as connection:
        connection.assert_usable()


@pytest.mark.parametrize("name", DEMANDS)
def test_a_demand_is_refused_by_its_limit(wire, capped, name, record_property):
    message, limit = DEMANDS[name]
    wire.call("put", name="row", tensor={"dtype": "f32", "shape": [1, HUGE // 4]})
    wire.call("put", name="column", tensor={"dtype": "i32", "shape": [HUGE // 4, 1]})

    start = cpu_seconds(capped)
    wire.send(message)
    while (response := wire.receive())[1] != 1:
        pass
    record_property("seconds", cpu_seconds(capped) - start)
    assert cpu_seconds(capped) - start < QUICK
    assert limit in response[2]["message"]


@pytest.mark.parametrize(
    ("message", "limit"),
    [
        (post("/tokenize", b"", length=1 << 60), "max_http_body_size"),
        (post("/tokenize", b"[" * 100), "max_nesting"),
        (post("/v1/completions", {"prompt": [""] * 1000, "n": 128}), "max_open_calls"),
    ],
    ids=["a declared body", "nesting", "choices"],
)
def test_so_is_one_over_http(capped, message, limit):
    with Http(capped).socket() as connection:
        connection.sendall(message)
        assert limit in read_outcome(connection)[0]["message"]


def test_a_sparse_region(wire):
    error, _ = wire.offer(memfd(1 << 46))
    assert (error["code"], "max_shared_memory" in error["message"]) == ("too_large", True)


def test_a_reply_is_no_longer_than_the_context(wire):
    args = {"max_tokens": (1 << 63) - 1, "top_logprobs": 64, "ignore_eos": True}
    assert len(wire.call("generate", prompt=[1], **args)["tokens"]) < work.SMALL["n_positions"]


def test_the_results_of_score_share_a_limit(wire, capped):
    def score(id, count):
        return request(id, "score", prompt="\x01" * count, top_logprobs=64, stride=1)

    wire.send(score(1, 200_000))
    assert "max_result_memory" in wire.error(1, "too_large")

    wire.send(score(1, 40_000), score(2, 40_000))
    ((refused, (error, _)),) = wire.responses(1).items()
    assert (error["code"], "max_result_memory" in error["message"]) == ("busy", True)
    wire.send([2, "cancel", [{"id": 3 - refused}]])
    assert (wire.responses(1)[3 - refused][0] or {}).get("code") in (None, "cancelled")

    wire.send(request(3, "score", prompt="\x01" * 40_000, top_logprobs=64, timeout_ms=200))
    assert (wire.responses(1)[3][0] or {}).get("code") in (None, "deadline_exceeded")
    wait_for_idle(capped)


def test_every_op_is_quick_on_huge_tensors_of_nothing(wire, capped):
    """Such a tensor is a few bytes, and its other axes must size no loop and no buffer."""
    choose = random.Random(0).choice
    peak = memory(capped, "VmHWM")
    succeeded = 0

    for each in wire.call("describe")["ops"]:
        count = sum(item["required"] for item in each["inputs"])
        start = cpu_seconds(capped)
        for _ in range(40 if count else 0):
            shape = [choose([1, 64, 1 << 40, 1 << 40]) for _ in range(choose([2, 3, 4]))]
            shape[choose(range(len(shape)))] = 0
            inputs = [
                choose([empty(*shape)] * 4 + [empty(*shape[::-1]), empty(0), f32(1)])
                for _ in range(count)
            ]
            inputs[0] = empty(*shape)
            if each["name"] == "gather":
                inputs[1] = empty(*choose([shape[-2:] + [0], [0]]), dtype="i64")
            values = {"axis": choose(range(len(shape))), "k": choose([0, 1, 1 << 20]), "step": 1}
            values |= {"dtype": "f16", "shape": shape[::-1], "model": "small", "layer": 0}
            attrs = {a["name"]: values[a["name"]] for a in each["attrs"] if a["name"] in values}

            wire.send(request(1, "op", op=each["name"], inputs=inputs, attrs=attrs))
            error, _ = wire.responses(1)[1]
            case = (each["name"], inputs, attrs, error)
            assert not error or error["code"] in REFUSALS or TENSORS in error["message"], case
            succeeded += not error
        assert cpu_seconds(capped) - start < QUICK, each["name"]
    assert succeeded > 1000
    assert is_sanitized(capped) or memory(capped, "VmHWM") - peak < ROOM
