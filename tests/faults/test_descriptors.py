"""Whatever needs a descriptor fails in a defined way when there is none, and works later.

tests/e2e/test_limits.py has the clients that wait to be accepted.
"""

import contextlib
import itertools
import signal
from itertools import takewhile

import pytest

from tests.faults import work
from tests.support.daemon import has_started
from tests.support.http import Http
from tests.support.process import descriptors, is_sanitized, needs_own_process, out_of_descriptors
from tests.support.tensor_wire import TensorWire, memfd

pytestmark = needs_own_process


def test_clients_cannot_take_the_last_ones(faulty, recorded):
    limit, reserved = 128, 16

    with faulty() as daemon, TensorWire(daemon.address) as wire, contextlib.ExitStack() as crowd:
        wire.assert_usable()
        with out_of_descriptors(daemon, but_for=limit):
            for _ in range(limit):
                crowd.enter_context(TensorWire(daemon.address))
            daemon.wait_for_log("cannot accept connections")
            assert descriptors(daemon) == limit - reserved
            for _ in range(2):
                assert "none free" in wire.offer(memfd(4096))[0]["message"]

            wire.call("put", name="huge", tensor={"dtype": "u8", "shape": [1 << 28]})
            for name in sorted(recorded.keys() - {"regions", *work.OVER_HTTP}):
                for id, (call, expected) in enumerate(recorded[name]):
                    work.assert_same(work.attempt(wire, call, id), (None, expected))
        wire.share(4096)


def test_calls_that_open_nothing_go_on(faulty, recorded, device):
    if device != "cpu":
        pytest.skip("a GPU's driver opens descriptors as it works")
    with faulty() as daemon, TensorWire(daemon.address) as wire:
        wire.assert_usable()
        with out_of_descriptors(daemon):
            assert wire.call("info")["stats"]["connections"] == 1
            for name in sorted(recorded.keys() - {"load", "regions", *work.OVER_HTTP}):
                before_any_load = takewhile(lambda step: step[0].method != "load", recorded[name])
                for id, (call, expected) in enumerate(before_any_load):
                    work.assert_same(work.attempt(wire, call, id), (None, expected))


def test_a_load_and_a_region_fail_alone(faulty, models):
    with faulty() as daemon, TensorWire(daemon.address) as wire:
        wire.assert_usable()
        with out_of_descriptors(daemon):
            assert "Too many open files" in wire.failure(
                "busy", "load", source=str(models / "sharded")
            )
            assert "none free" in wire.offer(memfd(4096))[0]["message"]
        wire.call("load", source=str(models / "sharded"))
        wire.share(4096)


def test_a_start_with_too_few_may_be_tried_again(faults, faulty):
    for spare in itertools.count():
        faults.allocation.stall()
        with faulty(wait=False) as daemon:
            faults.allocation.wait_for_stall()
            if is_sanitized(daemon):
                faults.allocation.release()
                daemon.wait_for_log("tensord: ready")
                pytest.skip("a sanitizer needs descriptors of its own at the exit")
            with out_of_descriptors(daemon, but_for=descriptors(daemon) + spare):
                faults.allocation.release()
                if has_started(daemon):
                    return

            # libuv aborts if it cannot make the pipe for its signals.
            code = daemon.wait_for_exit()
            assert code == 1 or (code, daemon.log) == (-signal.SIGABRT, "")
            assert code != 1 or "too many open files" in daemon.log.lower()


def test_an_http_client_waits_for_one(faulty):
    with faulty() as daemon, Http(daemon) as web:
        with out_of_descriptors(daemon):
            web.send("GET", "/health")
            daemon.wait_for_log("cannot accept connections")
        assert web.receive().status == 200
        daemon.wait_for_log("accepting connections again")
