"""Clients that do not read."""

import time

import msgpack

from tests.support.daemon import wait_until
from tests.support.load import (
    ENDLESS,
    ONE_SLOT,
    fill_backlog,
    hold_the_slot,
    settled_state,
    start_endless,
    state,
    wait_for_idle,
    wait_for_state,
)
from tests.support.wire import Wire, request


def test_streams_pause_while_others_go_on_and_then_resume(start_daemon, tiny_checkpoint, faults):
    flags = ["--max-batch", 8, "--max-backlog", "16K"]
    daemon = start_daemon("--model", tiny_checkpoint, *flags, **faults.options)
    count, length = 64, 100
    args = {"max_tokens": length, "ignore_eos": True, "top_logprobs": 64, "stream": True}

    def is_behind():
        return state(daemon)["send_memory"] > 16 << 10

    with Wire(daemon.address) as wire:
        with faults.step.stalled():  # one step at a time, or the device could outrun the loop
            wire.send(*(request(id, "generate", **args) for id in range(count)))
            while not is_behind():
                wait_until(lambda: faults.step.is_stalled or is_behind())
                faults.step.stall()
        paused = settled_state(daemon)
        assert paused["generated_tokens"] < count * length / 2

        with daemon.client() as client:
            assert client.tokenize("others go on").tokens
        assert state(daemon)["generated_tokens"] == paused["generated_tokens"]

        responses = wire.responses(count)
    assert [len(result["tokens"]) for _, result in responses.values()] == [length] * count


def test_a_paused_client_holds_up_nobody_and_can_still_cancel(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--starve-timeout-ms", 1)

    with start_endless(daemon) as wire, daemon.client() as client:
        fill_backlog(wire)
        settled_state(daemon)
        wire.send(request(2, "score", **ENDLESS))  # a new call is paused too
        wait_for_state(daemon, open_calls=2)
        assert len(client.generate(max_tokens=8, ignore_eos=True).tokens) == 8
        assert settled_state(daemon)["open_calls"] == 2

        wire.send([2, "cancel", [{"id": 1}]], [2, "cancel", [{"id": 2}]])
        wait_for_idle(daemon)
        assert wire.responses(502)[1][0]["code"] == "cancelled"


def test_a_paused_client_is_dropped_when_another_needs_its_memory(start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, *ONE_SLOT, "--starve-timeout-ms", 50)

    with hold_the_slot(daemon) as wire, daemon.client() as client:
        wire.send(request(2, "generate"))  # a call of its own that waits is no reason
        settled_state(daemon)
        assert "dropped" not in daemon.log

        assert len(client.generate(max_tokens=8, ignore_eos=True).tokens) == 8
        assert "starve_timeout_ms" in daemon.log
        wait_for_idle(daemon)


def test_a_client_that_never_reads_is_dropped_in_time(start_daemon):
    daemon = start_daemon("--stall-timeout-ms", 300, device="cpu")

    with Wire(daemon.address) as wire:
        fill_backlog(wire)
        daemon.wait_for_log("stall_timeout_ms")
        wait_for_state(daemon, connections=1, send_memory=0)


def test_a_slow_reader_is_not_a_stalled_one(start_daemon):
    """It reads for twice the timeout. If this process is itself held up, it starts again."""
    daemon = start_daemon("--stall-timeout-ms", 1000, device="cpu")

    def read_slowly():
        with Wire(daemon.address) as wire:
            times = [time.monotonic()]
            fill_backlog(wire)
            for _ in range(25):
                replies = [wire.receive() for _ in range(20)]
                time.sleep(0.08)
                times.append(time.monotonic())
                if times[-1] - times[-3:][0] >= 1:
                    return False
                assert None not in replies
            return True

    wait_until(read_slowly)


def test_the_client_with_the_most_unread_is_dropped_at_the_cap(start_daemon):
    daemon = start_daemon("--max-send-memory", "2M", device="cpu")
    with daemon.client() as client:
        per_megabyte = (1 << 20) // len(msgpack.packb(client.describe()))

    with Wire(daemon.address) as modest, Wire(daemon.address) as greedy:
        fill_backlog(modest, per_megabyte * 3 // 4)
        wait_until(lambda: state(daemon)["send_memory"] > 0)
        fill_backlog(greedy, per_megabyte * 8)
        daemon.wait_for_log("max_send_memory")

        assert len(modest.responses(per_megabyte * 3 // 4)) == per_megabyte * 3 // 4
        wait_for_state(daemon, connections=2, send_memory=0)
