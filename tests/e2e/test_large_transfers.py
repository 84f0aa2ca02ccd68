"""Large messages: they arrive whole, hold up nobody, and leave nothing behind."""

from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.daemon import WRAPPER, wait_until
from tests.support.load import state, wait_for_state
from tests.support.process import CPU_ROUNDING, cpu_seconds
from tests.support.tensor_wire import (
    TensorWire,
    mappings,
    noise,
    resident_bytes,
    u8,
    wait_for_no_tensors,
)
from tests.support.wire import Wire, request

MB = 1 << 20


@pytest.mark.parametrize("scheme", ["unix", "tcp"])
def test_tensors_of_every_size_arrive_whole_among_small_calls(start_daemon, scheme):
    daemon = start_daemon("--listen", "tcp:127.0.0.1:0")
    sizes = [9 * MB + 1, 65_535, 65_536, 131_000, 262_144, 700_001, 3 * MB, 5, 9 * MB - 7]
    data = [noise(size, seed) for seed, size in enumerate(sizes)]
    calls = []
    for i, each in enumerate(data):
        calls += [request(100 + i, "put", name="x", tensor=u8(each)), request(200 + i, "ping")]
        calls += [request(i, "get", name="x")]

    address = next(each for each in daemon.addresses if each.startswith(scheme))
    with Wire(address) as wire:
        wire.send(*calls)
        responses = wire.responses(len(calls))
    assert [responses[i] == (None, u8(each)) for i, each in enumerate(data)] == [True] * len(data)


@pytest.mark.parametrize(("count", "size"), [(3, 2 * MB), (300, 3000)])
def test_a_result_with_many_tensors_arrives_whole(daemon, count, size):
    names = [f"y{i}" for i in range(count)]
    nodes = [
        {"op": "slice", "inputs": ["x"], "attrs": {"start": i}, "outputs": [name]}
        for i, name in enumerate(names)
    ]
    data = noise(size)

    with TensorWire(daemon.address) as wire:
        wire.call("graph_define", name="g", inputs=["x"], nodes=nodes, outputs=names)
        outputs = wire.call("graph_run", name="g", inputs=[u8(data)])["outputs"]
    assert [output == u8(data[i:]) for i, output in enumerate(outputs)] == [True] * count


def test_a_result_that_passes_the_send_limit_fails_alone(start_daemon):
    daemon = start_daemon("--max-send-memory", "1M")

    with TensorWire(daemon.address) as wire:
        wire.call("put", name="x", tensor={"dtype": "u8", "shape": [2 * MB]})
        assert "max_send_memory" in wire.failure("too_large", "get", name="x")
        assert wire.call("get", name="x", length=3)["data"] == bytes(3)


def test_others_are_served_while_millions_of_values_are_read(start_daemon, faults):
    daemon = start_daemon(**faults.options)
    message = request(1, "free", names=["x"] * 3_900_000 + [None])

    with Wire(daemon.address) as wire:
        with faults.off_loop.stalled():
            wire.send(message)
            faults.off_loop.wait_for_stall()
            wait_for_state(daemon, receive_memory=len(message))
            wire.send(request(2, "ping"))
        assert "names[3900000] has nil" in wire.error(1, "invalid_argument")
        assert wire.receive() == [1, 2, None, "pong"]


def test_a_client_may_vanish_while_its_values_are_read(start_daemon):
    daemon = start_daemon()

    for _ in range(4):
        with Wire(daemon.address) as wire:
            wire.send(request(1, "describe"), request(2, "free", names=["x"] * 500_000), b"\x94")
    wait_for_state(daemon, connections=1)
    wait_for_no_tensors(daemon)


def test_pings_and_tokens_go_on_during_a_transfer(daemon):
    size = 16 * MB if WRAPPER else 256 * MB
    part = size // 64
    upload = memoryview(request(1, "put", name="x", tensor=u8(bytes(size))))
    room = memoryview(bytearray(part))
    clock = []

    def serve_another():
        other.assert_usable()
        clock.append(cpu_seconds(daemon, loop_only=True))
        assert len(other.call("generate", max_tokens=1, ignore_eos=True)["tokens"]) == 1

    with Wire(daemon.address) as wire, TensorWire(daemon.address) as other:
        for start in range(0, len(upload), part):
            serve_another()
            wire.socket.sendall(upload[start : start + part])
        assert wire.responses(1)[1][0] is None
        serve_another()
        wire.send(request(2, "get", name="x"))
        with wire.socket.makefile("rb") as reply:
            for _ in range(size // part):
                assert reply.readinto(room) == part
                serve_another()

    # One copy of the tensor on the loop would be a large share of all its work, on any machine.
    assert max(np.diff(clock)) <= 0.1 * (clock[-1] - clock[0]) + CPU_ROUNDING


def vanish(daemon):
    """Leaves at each stage of a transfer, holding tensors and a region."""
    upload = request(1, "put", name="x", tensor=u8(bytes(24 * MB)))

    with ExitStack() as stack:
        wires = [stack.enter_context(TensorWire(daemon.address)) for _ in range(6)]
        for wire in wires:
            wire.call("put", name="x", tensor={"dtype": "u8", "shape": [24 * MB]})
        wires[0].send(upload[:100_000])
        wires[1].send(upload[: 20 * MB])
        wires[2].send(request(1, "put", name="x", offset=MB, data=bytes(MB)), upload[:-1])
        wires[3].send(*(request(id, "get", name="x") for id in range(4)))
        wires[3].socket.recv(1)
        wires[4].share(24 * MB)
        shared = {"region": "r", "length": 24 * MB}
        wires[4].send(*(request(id, "get", name="x", into=shared) for id in range(4)))
        wires[5].send(upload)
    wait_for_no_tensors(daemon)


def test_clients_that_vanish_leave_no_memory_behind(start_daemon):
    daemon = start_daemon()
    vanish(daemon)  # a device makes its lasting buffers on first use
    wait_for_state(daemon, tensor_memory_reserved=0)  # and gives back its surplus once idle
    before, resident = state(daemon), resident_bytes(daemon)

    for _ in range(4):
        vanish(daemon)
    for name in ["tensor_memory_reserved", "pinned_memory"]:
        wait_until(lambda name=name: state(daemon)[name] <= before[name], name)
    if WRAPPER or "san.so" in mappings(daemon):
        pytest.skip("the counters are back, but the checker keeps freed memory resident")
    wait_until(lambda: resident_bytes(daemon) < resident + 8 * MB, "the host's memory")


def test_spare_buffers_are_bounded(start_daemon):
    daemon = start_daemon("--max-spare-memory", "3M")

    with TensorWire(daemon.address) as wire:
        for size in [MB // 4, MB, 2 * MB, 8 * MB, MB]:
            wire.call("put", name="x", tensor=u8(bytes(size)))
            assert wire.call("info")["stats"]["spare_memory"] <= 3 * MB
