"""Hundreds of connections that do nothing useful cost bounded memory, and delay nobody."""

import contextlib
import statistics
from dataclasses import dataclass

import pytest

from tests.faults import web, work
from tests.support.daemon import wait_until
from tests.support.load import state, wait_for_state
from tests.support.process import (
    CPU_ROUNDING,
    cpu_seconds,
    descriptors,
    is_sanitized,
    memory,
    needs_own_process,
)
from tests.support.wire import Wire, request

pytestmark = needs_own_process

CROWD = 300
BATCH = 20  # of calls that are timed together
LIMIT = 8 << 20  # of max_receive_memory and max_send_memory
RPC_OVERHEAD = 4 << 10  # of a connection, beyond the bytes that it holds
HTTP_OVERHEAD = 48 << 10  # libmicrohttpd gives each 32 KiB
HTTP_RESPONSE = 128 << 10  # the part that is ready to send, and the library's copy

HALF_SENT = request(1, "tokenize", text="a" * 1_000_000)[:50_000]
HALF_POSTED = web.post("/tokenize", b'"' + b"a" * 20_000, length=1_000_000)
LONG_RESPONSE = web.post("/detokenize", {"tokens": [work.LONG_TOKEN] * 200})


@dataclass
class Kind:
    sends: bytes
    most_memory: int  # for the whole crowd. The heap may have as much in gaps as the limit counts
    over_http: bool = False
    is_timed_out: bool = True


KINDS = {
    "idle": Kind(b"", CROWD * RPC_OVERHEAD, is_timed_out=False),
    "half-sent": Kind(HALF_SENT, CROWD * RPC_OVERHEAD + 2 * LIMIT),
    "unread": Kind(request(1, "describe") * 30, CROWD * RPC_OVERHEAD + 2 * LIMIT),
    "HTTP, idle": Kind(b"", CROWD * HTTP_OVERHEAD, over_http=True),
    "HTTP, half a header": Kind(HALF_POSTED[:30], CROWD * HTTP_OVERHEAD, over_http=True),
    "HTTP, half a body": Kind(HALF_POSTED, CROWD * HTTP_OVERHEAD + LIMIT, over_http=True),
    "HTTP, unread": Kind(
        LONG_RESPONSE, CROWD * (HTTP_OVERHEAD + HTTP_RESPONSE) + 2 * LIMIT, over_http=True
    ),
}


@pytest.fixture
def start(start_daemon, models):
    flags = [*work.flags(models), "--max-receive-memory", LIMIT, "--max-send-memory", LIMIT]
    return lambda *args: start_daemon(*flags, *args)


@contextlib.contextmanager
def crowd(daemon, kind):
    with contextlib.ExitStack() as stack:
        for _ in range(CROWD):
            each = web.narrow_socket(daemon) if kind.over_http else Wire(daemon.address).socket
            with contextlib.suppress(ConnectionError):  # it may have been timed out already
                stack.enter_context(each).sendall(kind.sends)
        yield


def loop_time(daemon, call):
    """The seconds that the loop works on a call, on a new connection. Each must succeed."""
    times = []
    with call.connect(daemon) as connection:
        for _ in range(5):
            start = cpu_seconds(daemon, loop_only=True)
            for _ in range(BATCH):
                assert work.attempt(connection, call)[0] is None
            times.append(cpu_seconds(daemon, loop_only=True) - start)
    return statistics.median(times) / BATCH


@pytest.mark.parametrize("name", KINDS)
def test_a_crowd_costs_little(start, name, record_property):
    daemon, kind = start(), KINDS[name]
    if is_sanitized(daemon):
        pytest.skip("memory and time are mostly the sanitizer's")
    call = work.call("generate", prompt=[1], max_tokens=1)
    if kind.over_http:  # it needs nearly as much room as one of the crowd, coming and going
        call = web.Request("/detokenize", {"tokens": [work.LONG_TOKEN] * 195 + [70] * 340})
    alone, before = loop_time(daemon, call), memory(daemon, "VmHWM")

    with crowd(daemon, kind):
        among, grown = loop_time(daemon, call), memory(daemon, "VmHWM") - before

    record_property("microseconds", [round(alone * 1e6), round(among * 1e6)])
    record_property("bytes", grown)
    assert among < 3 * alone + 4 * CPU_ROUNDING / BATCH
    assert grown < kind.most_memory


@pytest.mark.parametrize("name", [name for name in KINDS if KINDS[name].is_timed_out])
def test_a_crowd_is_timed_out(start, name):
    daemon, kind = start("--stall-timeout-ms", 200), KINDS[name]
    before = descriptors(daemon)

    with crowd(daemon, kind):
        if kind.over_http:
            with web.narrow_socket(daemon) as last:  # it is accepted after them all
                assert last.recv(1) == b""
        wait_for_state(daemon, connections=1, receive_memory=0, send_memory=0)
        wait_until(lambda: descriptors(daemon) == before, "their descriptors to be closed")


def test_a_reply_that_is_nearly_read_counts_whole_and_is_timed_out(start_daemon):
    size = 8 << 20
    daemon = start_daemon("--max-backlog", size // 2, "--stall-timeout-ms", 1000)

    with Wire(daemon.address) as wire:
        wire.send(request(1, "op", op="full", attrs={"shape": [size], "dtype": "u8", "value": 1}))
        wire.socket.makefile("rb").read(size // 2 + (1 << 16))
        now = state(daemon)
        assert now["send_memory"] >= size or now["connections"] == 1
        daemon.wait_for_log("stall_timeout_ms")
        wait_for_state(daemon, send_memory=0)
