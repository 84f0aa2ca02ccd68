"""Regions of shared memory, and clients that mistreat them."""

import fcntl
import mmap
import os
import socket

import pytest

from tests.support.daemon import WRAPPER, wait_until
from tests.support.load import wait_for_state
from tests.support.process import open_files
from tests.support.tensor_wire import (
    TensorWire,
    f32,
    mappings,
    memfd,
    noise,
    span,
    u8,
    wait_for_no_tensors,
)
from tests.support.wire import request

MB = 1 << 20


@pytest.fixture
def wire(daemon):
    wait_for_no_regions(daemon)  # the last test's are unmapped some time after it hangs up
    with TensorWire(daemon.address) as connected:
        yield connected


def shared(dtype, count, data):
    return {"dtype": dtype, "shape": [count], "data": data}


def wait_for_no_regions(daemon):
    wait_for_state(daemon, shared_memory=0)
    wait_until(lambda: "test-region" not in mappings(daemon) + open_files(daemon), "the unmapping")


@pytest.mark.parametrize("size", [0, 1, 4097, 20 * MB + 3])
def test_bytes_go_both_ways_at_any_offset(wire, size):
    data = noise(size)
    view = wire.share(2 * size + 16)
    view[:] = b"abc" + data + b"\xaa" * (size + 13)

    wire.call("put", name="x", tensor=shared("u8", size, span(3, size)))
    assert wire.call("get", name="x") == u8(data)
    result = wire.call("get", name="x", into=span(size + 8, size + 4))
    assert result == shared("u8", size, span(size + 8, size))
    assert view[size + 3 :] == b"\xaa" * 5 + data + b"\xaa" * 8


def test_ranges_of_a_tensor_go_both_ways(wire):
    view = wire.share(8)
    view[:] = b"ABCDEFGH"

    wire.call("put", name="x", tensor=u8(b"01234"))
    wire.call("put", name="x", offset=1, data=span(6, 2))
    wire.call("get", name="x", offset=2, length=2, into={"region": "r", "length": 8})
    assert wire.call("get", name="x") == u8(b"0GH34")
    assert view[:] == b"H3CDEFGH"


def test_ops_and_graphs_read_and_write_spans(wire):
    view = wire.share(64)
    view[1:13] = f32(1, 3, 2)["data"]
    x = shared("f32", 3, span(1, 12))

    result = wire.call("op", op="topk", inputs=[x], attrs={"k": 1}, into=[span(17, 40), None])
    assert result["outputs"][0] == shared("f32", 1, span(17, 4))
    assert result["outputs"][1]["data"] == (1).to_bytes(8, "little")
    assert view[17:21] == f32(3)["data"]

    node = {"op": "neg", "inputs": ["x"], "outputs": ["y"]}
    wire.call("graph_define", name="g", inputs=["x"], nodes=[node], outputs=["y"])
    wire.call("graph_run", name="g", inputs=[x], into=[span(1, 12)])
    assert view[1:13] == f32(-1, -3, -2)["data"]


def test_a_span_may_be_used_again_once_its_call_is_answered(wire):
    view = wire.share(8 * MB)

    for seed in range(4):
        view[:] = noise(8 * MB, seed)
        wire.call("put", name=f"x{seed}", tensor=shared("u8", 8 * MB, span(0, 8 * MB)))
    view[:] = bytes(8 * MB)
    for seed in range(4):
        assert wire.call("get", name=f"x{seed}") == u8(noise(8 * MB, seed))


@pytest.mark.parametrize(
    ("data", "code", "cause"),
    [
        (span(0, 4, "other"), "not_found", "no region is named 'other'"),
        (span(61, 4), "invalid_argument", "pass the end of region 'r', which has 64"),
        (span(2**64 - 1, 4), "invalid_argument", "pass the end"),
        (span(8, 2**64 - 4), "invalid_argument", "pass the end"),
        (span(-1, 4), "invalid_argument", "offset is -1"),
        ({"region": "r"}, "invalid_argument", "length is missing"),
        ({"length": 4}, "invalid_argument", "region is missing"),
        (span(0, 4) | {"size": 4}, "invalid_argument", "unknown key 'size'"),
    ],
)
def test_a_bad_span_is_refused(wire, data, code, cause):
    wire.share(64)
    wire.call("put", name="x", tensor=f32(1))

    assert cause in wire.failure(code, "get", name="x", into=data)
    assert cause in wire.failure(code, "op", op="neg", inputs=["x"], into=[data])
    assert cause in wire.failure(code, "put", name="x", data=data)
    assert cause in wire.failure(code, "get", name="x")  # the put has marked it


def test_a_result_that_does_not_fit_its_span_writes_nothing(wire):
    view = wire.share(64)
    wire.call("put", name="x", tensor=f32(1, 2))

    wire.failure("invalid_argument", "get", name="x", into=span(0, 7))
    wire.failure("invalid_argument", "op", op="neg", inputs=["x"], into=[span(0, 7)])
    assert view[:] == bytes(64)


def test_a_region_belongs_to_its_connection(daemon, wire):
    with TensorWire(daemon.address) as owner:
        owner.share(4096)
        wire.failure("not_found", "put", name="x", tensor=shared("u8", 4, span(0, 4)))
        assert wire.call("info")["stats"]["shared_memory"] == 4096
    wait_for_no_regions(daemon)


def read_only_memfd():
    descriptor = memfd(64)
    try:
        return os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
    finally:
        os.close(descriptor)


def huge_memfd():
    try:
        descriptor = os.memfd_create("test-region", os.MFD_ALLOW_SEALING | os.MFD_HUGETLB)
        os.ftruncate(descriptor, 2 * MB)
        fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    except OSError:
        pytest.skip("this kernel makes no memfd in huge pages")
    return descriptor


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: memfd(64, 0), "F_SEAL_SHRINK"),
        (lambda: memfd(64, fcntl.F_SEAL_GROW), "F_SEAL_SHRINK"),
        (lambda: os.open(__file__, os.O_RDONLY), "F_SEAL_SHRINK"),
        (lambda: socket.socket(socket.AF_UNIX).detach(), "F_SEAL_SHRINK"),
        (lambda: memfd(0), "empty"),
        (lambda: memfd(64, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_WRITE), "sealed against writing"),
        (read_only_memfd, "read-only"),
        (huge_memfd, "huge pages"),
    ],
)
def test_a_file_that_could_fault_the_daemon_is_refused(daemon, wire, make, cause):
    wire.share(64)
    error, _ = wire.offer(make())

    assert error["code"] == "invalid_argument"
    assert cause in error["message"]
    wire.failure("not_found", "put", name="x", tensor=shared("u8", 4, span(0, 4)))
    wait_for_no_regions(daemon)


def test_sharing_needs_a_descriptor_and_a_unix_socket(start_daemon):
    daemon = start_daemon("--listen", "tcp:127.0.0.1:0")

    with TensorWire(daemon.address) as local, TensorWire(daemon.addresses[1]) as remote:
        assert "SCM_RIGHTS" in local.failure("invalid_argument", "region_define", name="r")
        assert "Unix socket" in remote.failure("unsupported", "region_define", name="r")
        assert "1 to 255" in local.offer(memfd(64), "n" * 256)[0]["message"]


def test_each_descriptor_reaches_its_own_call(wire):
    many_values = request(9, "free", names=["x"] * 1_000_000)
    for id in range(1, 7):
        wire.send(many_values if id == 4 else request(10 + id, "region_define", name="none"))
        descriptor = memfd(id)
        message = request(id, "region_define", name=f"r{id}")
        wire.send_with(message[: 3 * id], descriptor)
        wire.send(message[3 * id :])
        os.close(descriptor)
    responses = wire.responses(12)

    assert [responses[id] for id in range(1, 7)] == [(None, {"size": id}) for id in range(1, 7)]
    assert all(responses[10 + id][0] for id in (1, 2, 3, 5, 6))


def test_stray_descriptors_are_closed(daemon, wire):
    descriptor = memfd(MB)

    for id in range(300):
        wire.send_with(request(id, "ping"), *[descriptor] * (1 + id % 5))
    assert len(wire.responses(300)) == 300
    for byte in request(1, "ping"):
        wire.send_with(bytes([byte]), descriptor)
    assert wire.receive() == [1, 1, None, "pong"]
    for unfinished in [b"\x94\x00", b"\xc1"]:
        with TensorWire(daemon.address) as other:
            other.send_with(unfinished, descriptor)
    os.close(descriptor)

    wire.failure("invalid_argument", "region_define", name="r")
    wait_for_no_regions(daemon)


def test_a_client_may_punch_grow_rewrite_and_drop_its_region(wire):
    size = 16 * MB
    descriptor = memfd(size)
    view = mmap.mmap(descriptor, size)
    assert wire.offer(os.dup(descriptor))[0] is None
    with pytest.raises(PermissionError):
        os.ftruncate(descriptor, 0)

    for round in range(6):
        wire.send(
            request(1, "put", name="x", tensor=shared("u8", size, span(0, size))),
            request(2, "get", name="x", into=span(0, size)),
        )
        view.madvise(mmap.MADV_REMOVE)
        view[: size // 2] = b"\xff" * (size // 2)
        os.ftruncate(descriptor, size + round * MB)
        view.madvise(mmap.MADV_REMOVE)
        assert [error for error, _ in wire.responses(2).values()] == [None, None]
    view.close()
    os.close(descriptor)

    wire.call("put", name="x", tensor=shared("u8", size, span(0, size)))
    assert set(wire.call("get", name="x")["data"][::512]) <= {0, 255}
    wire.failure("invalid_argument", "get", name="x", length=1, into=span(size, 1))


def test_indices_that_change_under_an_op_cannot_fault_it(wire):
    count = 1 << 18
    view = wire.share(8 * count)
    inputs = [f32(5), shared("i64", count, span(0, 8 * count))]

    for _ in range(3 if WRAPPER else 20):
        view[:] = bytes(8 * count)
        wire.send(request(1, "op", op="gather", inputs=inputs))
        view[:] = b"\x7f" * (8 * count)
        error, result = wire.responses(1)[1]
        if error:
            assert error["code"] == "invalid_argument"
        else:
            assert result["outputs"][0]["data"] == f32(5)["data"] * count


def test_a_freed_region_serves_and_counts_until_earlier_calls_end(start_daemon):
    daemon = start_daemon("--max-regions", 1)
    descriptor = memfd(64)

    with TensorWire(daemon.address) as wire:
        wire.share(64)[:3] = b"abc"
        owed = wire.pause(daemon)
        wire.send(
            request(1, "put", name="x", tensor=shared("u8", 3, span(0, 3))),
            request(2, "region_free", name="r"),
            request(3, "put", name="y", tensor=shared("u8", 3, span(0, 3))),
        )
        wire.send_with(request(4, "region_define", name="r"), descriptor)
        wait_for_state(daemon, open_calls=2, shared_memory=64)  # the put, and the unmapping
        responses = wire.responses(owed + 4)

        codes = [responses[id][0] and responses[id][0]["code"] for id in range(1, 5)]
        assert codes == [None, None, "not_found", "busy"]
        assert wire.call("get", name="x") == u8(b"abc")
        wire.call("sync")
        assert wire.offer(descriptor) == (None, {"size": 64})
    wait_for_no_regions(daemon)


def test_regions_cannot_be_made_faster_than_they_are_unmapped(daemon, wire):
    descriptor = memfd(256 * MB)

    for id in range(500):
        wire.send_with(request(id, "region_define", name="r"), descriptor)
    os.close(descriptor)
    assert {error and error["code"] for error, _ in wire.responses(500).values()} <= {None, "busy"}
    assert mappings(daemon).count("test-region") <= 8


def test_the_daemon_stops_cleanly_while_a_region_is_shared(start_daemon):
    daemon = start_daemon()

    with TensorWire(daemon.address) as wire:
        wire.share(64 * MB)
        daemon.stop()


def test_regions_are_limited(start_daemon):
    daemon = start_daemon("--max-regions", 2, "--max-shared-memory", "3M")

    def refusal(wire, size):
        error, _ = wire.offer(memfd(size), "refused")
        return error["code"], error["message"].rpartition(" ")[2]

    with TensorWire(daemon.address) as first, TensorWire(daemon.address) as second:
        first.share(MB, "a")
        first.share(MB, "b")
        assert refusal(first, 1) == ("busy", "(max_regions)")
        assert refusal(second, MB + 1) == ("busy", "(max_shared_memory)")
        assert refusal(second, 1 << 60) == ("too_large", "(max_shared_memory)")
        first.call("region_free", name="a")
        first.call("sync")
        second.share(2 * MB)
    wait_for_no_tensors(daemon)
    wait_for_no_regions(daemon)


def test_a_reply_is_text_though_the_name_of_its_region_is_not(wire):
    name = b"r\xd9\xc3\xa9\xe4\xb8"
    wire.share(64, name)
    (output,) = wire.call("op", op="neg", inputs=[f32(1)], into=[span(0, 4, name)])["outputs"]
    assert output["data"] == span(0, 4, name.decode(errors="replace"))
