"""The life of a call: streaming, cancel, timeout and hang-up."""

import itertools
import socket
import time
from select import select

import pytest

from tests.support.daemon import wait_until
from tests.support.load import (
    ENDLESS,
    ONE_SLOT,
    hold_the_slot,
    start_endless,
    state,
    wait_for_idle,
    wait_for_state,
)
from tests.support.wire import Wire, request


def test_chunks_come_only_when_asked_for(daemon):
    with Wire(daemon.address) as wire:
        wire.send(request(1, "generate", max_tokens=20))
        message = wire.receive()
    assert message[:3] == [1, 1, None]
    fields = {"text", "tokens", "finish_reason", "prompt_tokens", "seed", "fingerprint"}
    assert message[3].keys() == fields


@pytest.mark.parametrize(
    ("args", "fields"),
    [
        ({}, []),
        ({"logprobs": True}, ["logprobs"]),
        ({"top_logprobs": 64}, ["logprobs", "top_logprobs"]),
    ],
)
def test_the_chunks_of_interleaved_streams_join_to_their_responses(daemon, args, fields):
    lengths = [0, 1, 17, 60, 200]
    joined = [{"text": "", "tokens": []} | {name: [] for name in fields} for _ in lengths]
    results = {}
    args = args | {"stream": True, "ignore_eos": True}

    with Wire(daemon.address) as wire:
        wire.send(*(request(id, "generate", max_tokens=n, **args) for id, n in enumerate(lengths)))
        while len(results) < len(lengths):
            match wire.receive():
                case [2, "chunk", [{"id": id, **chunk}]]:
                    assert id not in results
                    assert bool(chunk.pop("fingerprint", None)) == (not joined[id]["tokens"])
                    assert chunk.keys() == joined[id].keys()
                    for name, part in chunk.items():
                        joined[id][name] += part
                case [1, id, None, result]:
                    results[id] = result
                case other:
                    pytest.fail(f"unexpected message {other}")

    for id, length in enumerate(lengths):
        assert len(joined[id]["tokens"]) == length
        assert joined[id].items() <= results[id].items()


def test_cancel_ends_a_running_call_and_frees_its_memory(daemon):
    with start_endless(daemon) as wire:
        wire.send(request(2, "cancel", id=1), request(3, "cancel", id=1))
        responses = wire.responses(3)
        assert responses[1][0]["code"] == "cancelled"
        assert (responses[2], responses[3]) == ((None, True), (None, False))
        assert state(daemon)["kv_memory_used"] == 0

        wire.send(request(4, "cancel", id=1), request(5, "cancel", id=77))
        assert wire.responses(2) == {4: (None, False), 5: (None, False)}


@pytest.mark.parametrize(
    "call", [request(1, "tokenize", text="a"), request(1, "generate", stream=True)]
)
def test_cancel_may_be_a_notification_right_behind_its_call(daemon, call):
    with Wire(daemon.address) as wire:
        wire.send(call, [2, "cancel", [{"id": 1}]])
        wire.error(1, "cancelled")
        wire.assert_usable()


def test_ids_belong_to_their_connection(daemon):
    with start_endless(daemon, id=5) as wire, Wire(daemon.address) as other:
        other.send(request(1, "cancel", id=5), request(5, "generate", max_tokens=1))
        responses = other.responses(2)
        assert responses[1] == (None, False)
        assert responses[5][0] is None

        wire.send(request(5, "generate"))
        assert "still open" in wire.error(5, "invalid_argument")
        assert state(daemon)["open_calls"] == 1
    wait_for_idle(daemon)


def test_a_timeout_ends_a_call_and_not_early(daemon):
    with Wire(daemon.address) as wire:
        call = request(1, "score", **ENDLESS, timeout_ms=150)
        started = time.monotonic()
        wire.send(call)
        assert "150 ms (timeout_ms)" in wire.error(1, "deadline_exceeded")
        assert time.monotonic() - started >= 0.150
        wire.assert_usable()
    assert state(daemon)["kv_memory_used"] == 0


@pytest.mark.parametrize("timeout_ms", [0, 600_000, 1e300])
def test_a_call_that_is_in_time_succeeds(client, timeout_ms):
    assert len(client.generate(max_tokens=3, ignore_eos=True, timeout_ms=timeout_ms).tokens) == 3


def test_shutting_one_side_cancels_and_says_so(daemon):
    with start_endless(daemon) as wire:
        wire.socket.shutdown(socket.SHUT_WR)
        assert "shut its side" in wire.refusal(None, "cancelled")
    wait_for_idle(daemon)


def test_queued_calls_can_time_out_be_cancelled_and_hang_up(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, *ONE_SLOT)

    with hold_the_slot(daemon), Wire(daemon.address) as wire:
        wire.send(
            request(1, "generate", timeout_ms=20), *(request(id, "generate") for id in (2, 3))
        )
        wire.error(1, "deadline_exceeded")
        wire.send([2, "cancel", [{"id": 2}]])
        wire.error(2, "cancelled")
        wait_for_state(daemon, queued=1)
        wire.socket.close()
        wait_for_state(daemon, running=1, queued=0, open_calls=1)
    wait_for_idle(daemon)
    assert state(daemon)["generated_tokens"] == 0


def test_a_hang_up_stops_the_work_within_two_steps(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint)

    with daemon.client() as client:
        start_endless(daemon).socket.close()
        while (stats := client.info().stats)["connections"] > 1:
            pass
        wait_for_idle(daemon)
        assert client.info().stats["steps"] - stats["steps"] <= 2


def test_a_client_may_leave_while_its_large_result_is_made(start_daemon, tiny_checkpoint, faults):
    """The call is held at each allocation that it makes off the loop: to tokenize, and to pack."""
    daemon = start_daemon("--model", tiny_checkpoint, **faults.options)
    call = request(1, "tokenize", text="word " * 100_000)

    def leave_at(visit):
        with faults.off_loop.stalled(visit), Wire(daemon.address) as wire:
            wire.send(call)
            wait_until(lambda: faults.off_loop.is_stalled or select([wire.socket], [], [], 0)[0])
            was_held = faults.off_loop.is_stalled
            wire.socket.close()
            wait_for_state(daemon, connections=1)
        wait_for_idle(daemon)
        wait_for_state(daemon, send_memory=0, receive_memory=0)
        return was_held

    assert next(visit for visit in itertools.count(1) if not leave_at(visit)) > 2
