"""Each limit is listed by info, and named in its refusal."""

import resource
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.daemon import WRAPPER, Daemon
from tests.support.load import wait_for_idle, wait_for_state
from tests.support.wire import Wire, request

PING_WITH = b"\x94\x00\x07\xa4ping"  # the start of request 7, up to its params


@pytest.fixture(scope="module")
def strict(tiny_checkpoint, device):
    flags = {
        "--max-message-size": "256K",
        "--max-receive-memory": "300K",
        "--max-call-memory": "200K",
        "--max-send-memory": "100K",
        "--max-values": 1000,
        "--max-open-calls": 4,
    }
    args = [f"{flag}={value}" for flag, value in flags.items()]
    with Daemon("--model", tiny_checkpoint, *args, device=device) as daemon:
        yield daemon


def test_info_lists_the_limits(client, strict):
    defaults = {
        "max_message_size": 1 << 30,
        "max_auth_message_size": 4096,
        "max_nesting": 32,
        "max_values": 4_000_000,
        "max_connections": 4096,
        "max_open_calls": 4096,
    }
    assert client.info().limits.items() >= defaults.items()
    with strict.client() as other:
        assert other.info().limits["max_receive_memory"] == 300 << 10


@pytest.mark.parametrize(
    ("params", "limit"),
    [
        (b"\xc6\xff\xff\xff\xff", "max_message_size"),
        (b"\xdb\x40\x00\x00\x00", "max_message_size"),
        (b"\xdd\xff\xff\xff\xff", "max_values"),
        (b"\xdf\x00\x20\x00\x00", "max_values"),
        (b"\x91" * 32, "max_nesting"),
    ],
)
def test_a_header_is_enough_for_a_refusal(daemon, params, limit):
    with Wire(daemon.address) as wire:
        wire.send(PING_WITH + params)
        assert limit in wire.refusal(7, "too_large")


@pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")
def test_a_declared_length_reserves_nothing(daemon):
    def address_space():
        pages = Path(f"/proc/{daemon.process.pid}/statm").read_text().split()[0]
        return int(pages) * resource.getpagesize()

    before = address_space()
    with ExitStack() as stack:
        for params in [b"\xc6\x3f\x00\x00\x00", b"\xdd\x00\x3c\x00\x00"] * 20:
            stack.enter_context(Wire(daemon.address)).send(PING_WITH + params)
        wait_for_state(daemon, receive_memory=40 * 13)
        assert address_space() - before < 32 << 20
    wait_for_state(daemon, receive_memory=0)


def test_a_client_that_sends_all_of_a_large_message_still_reads_the_refusal(strict):
    with Wire(strict.address) as wire:
        wire.send(request(1, "tokenize", text="a" * 4_000_000))
        assert "256 KiB (max_message_size)" in wire.refusal(1, "too_large")


def test_too_many_values(strict):
    with Wire(strict.address) as wire:
        wire.send(request(1, "detokenize", tokens=[1] * 992))
        assert wire.responses(1)[1][0] is None
        wire.send(request(2, "detokenize", tokens=[1] * 993))
        assert "max_values" in wire.refusal(2, "too_large")


def test_open_calls_are_limited_but_ping_and_cancel_are_not(strict):
    with Wire(strict.address) as wire:
        calls = [request(id, "generate", max_tokens=2) for id in range(5)]
        wire.send(*calls, request(5, "ping"), request(6, "cancel", id=0))
        responses = wire.responses(7)

        codes = [error and error["code"] for _, (error, _) in sorted(responses.items())]
        assert codes == ["cancelled", None, None, None, "busy", None, None]
        assert "max_open_calls" in responses[4][0]["message"]
        wire.send(*calls[:4])
        assert all(error is None for error, _ in wire.responses(4).values())


def test_the_largest_unfinished_message_gives_way(strict):
    small, large = (request(1, "auth", token="a" * size) for size in (100_000, 250_000))

    with Wire(strict.address) as modest, Wire(strict.address) as greedy:
        greedy.send(large[:-1])
        wait_for_state(strict, receive_memory=len(large) - 1)
        modest.send(small[:-1])
        assert "max_receive_memory" in greedy.refusal(1, "busy")
        modest.send(small[-1:])
        assert modest.receive() == [1, 1, None, None]


def test_arguments_and_results_that_could_never_fit_fail_alone(strict):
    with Wire(strict.address) as wire:
        wire.send(request(1, "tokenize", text="a" * 250_000))
        assert "max_call_memory" in wire.error(1, "too_large")
        wire.send(request(2, "tokenize", text="\x01" * 100_000))
        assert "max_send_memory" in wire.error(2, "too_large")
        wire.assert_usable()
    wait_for_idle(strict)


def test_the_arguments_of_open_calls_share_one_limit(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--max-call-memory", "16K")

    with Wire(daemon.address) as wire:
        wire.send(*(request(id, "tokenize", text="a" * 10_000) for id in (1, 2)))
        assert "max_call_memory" in wire.error(2, "busy")
        assert wire.responses(1)[1][0] is None


def test_connections_are_limited(start_daemon):
    daemon = start_daemon("--max-connections", 2, device="cpu")

    with Wire(daemon.address) as first, Wire(daemon.address) as second:
        with Wire(daemon.address) as third:
            assert "max_connections" in third.refusal(None, "busy")
        second.socket.close()
        first.assert_usable()
        with Wire(daemon.address) as fourth:
            fourth.assert_usable()


def test_a_stalled_message_closes_its_connection_and_idling_does_not(start_daemon):
    daemon = start_daemon("--stall-timeout-ms", 200, device="cpu")

    with Wire(daemon.address) as idle, Wire(daemon.address) as stalled:
        idle.assert_usable()
        stalled.send(PING_WITH)
        assert "stall_timeout_ms" in stalled.refusal(7, "deadline_exceeded")
        idle.assert_usable()
        wait_for_state(daemon, connections=2)  # though the refused one never hangs up


@pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")
def test_running_out_of_descriptors_is_logged_and_passes(start_daemon):
    daemon = start_daemon(device="cpu")
    in_use = len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))
    limits = resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (in_use + 4, limits[1]))

    wires = [Wire(daemon.address) for _ in range(8)]
    daemon.wait_for_log("cannot accept connections")
    for wire in wires:
        with wire:
            wire.assert_usable()
    wait_for_state(daemon, connections=1)
    daemon.wait_for_log("accepting connections again")
