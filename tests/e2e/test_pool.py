"""How calls share the devices: routing, turns, and the wait for KV memory."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import wait_until
from tests.support.kept import refusal
from tests.support.load import (
    ONE_SLOT,
    fill_backlog,
    hold_the_slot,
    settled_state,
    start_endless,
    state,
    wait_for_idle,
    wait_for_state,
)
from tests.support.reference import Reference
from tests.support.tensor_wire import resident_bytes
from tests.support.together import together
from tests.support.two_devices import twice
from tests.support.wire import Wire, request

PAGE = 32 * 2 * 128 * 2 * 4  # bytes: positions, keys and values, width, layers, f32
LONG_REPLY = {"prompt": [1], "max_tokens": 255, "ignore_eos": True}


@pytest.fixture
def start(start_daemon, tiny_checkpoint):
    return lambda *args, **options: start_daemon(
        "--model", tiny_checkpoint, "--dtype", "f32", *args, **options
    )


@pytest.fixture
def two_workers(device):
    return twice(device)


def wait_for_loads(client, expected):
    def loads():
        return [each["running"] + each["queued"] for each in client.info().devices]

    wait_until(lambda: loads() == expected, f"loads of {expected}")


def test_a_call_goes_to_the_least_loaded_device(start, two_workers, faults):
    daemon = start(device=two_workers, **faults.options)
    with Wire(daemon.address) as wire, daemon.client() as client:
        for _ in range(2):  # by turns, the second round would begin on the second device
            with faults.step.stalled():
                for id, loads in enumerate([[1, 0], [1, 1], [2, 1], [2, 2], [3, 2]]):
                    wire.send(request(id, "score", prompt=[1, 2]))
                    wait_for_loads(client, loads)
            assert [error for error, _ in wire.responses(5).values()] == [None] * 5


def test_two_workers_give_the_same_results(start, two_workers, tiny_checkpoint):
    reference = Reference(tiny_checkpoint)
    texts = np.random.default_rng(0).integers(600, size=(24, 100)).tolist()
    scores = together(start(device=two_workers), "score", [{"prompt": ids} for ids in texts])
    for ids, score in zip(texts, scores, strict=True):
        assert score["logprobs"][1:] == pytest.approx(list(reference.token_logprobs(ids)), abs=1e-4)


# ---- Turns ----


def test_a_flood_of_calls_starves_no_other_connection(start, faults):
    daemon = start("--max-batch", 1, **faults.options)
    with Wire(daemon.address) as flood, Wire(daemon.address) as other, faults.step.stalled():
        flood.send(*(request(id, "generate", **LONG_REPLY) for id in range(1000)))
        wait_for_state(daemon, running=1, queued=999)
        other.send(*(request(id, "generate", max_tokens=1) for id in range(3)))
        wait_for_state(daemon, queued=1002)

        faults.step.stall(5 * LONG_REPLY["max_tokens"])  # the steps of five of the thousand
        assert [error for error, _ in other.responses(3).values()] == [None] * 3


# ---- The wait for memory ----


@pytest.mark.parametrize("short_of", [["--max-batch", 1], ["--kv-memory", 8 * PAGE]])
def test_calls_wait_and_then_are_busy(start, short_of):
    daemon = start(
        *short_of, "--step-tokens", 4, "--starve-timeout-ms", 600_000, "--kv-wait-ms", 300
    )
    with daemon.client() as client, Wire(daemon.address) as wire:
        with hold_the_slot(daemon):
            began = time.monotonic()
            message = refusal("busy", client.score, [1, 2])
            assert time.monotonic() - began >= 0.3
            assert "300 ms (kv_wait_ms)" in message and "--kv-wait-ms" in message

            wire.send(*(request(id, "generate") for id in range(20)))
            assert {error["code"] for error, _ in wire.responses(20).values()} == {"busy"}
            assert (state(daemon)["queued"], state(daemon)["open_calls"]) == (0, 1)
        wait_for_idle(daemon)
        assert client.score([1, 2]).count == 1


def test_a_wait_of_zero_is_for_ever(start):
    daemon = start(*ONE_SLOT, "--kv-wait-ms", 0)
    with Wire(daemon.address) as wire:
        with hold_the_slot(daemon):
            wire.send(request(1, "score", prompt=[1, 2]))
            time.sleep(0.3)
            wait_for_state(daemon, queued=1)
        assert wire.responses(1)[1][0] is None


def test_a_queue_that_moves_is_never_refused(start, faults):
    daemon = start("--max-batch", 1, "--step-tokens", 4, "--kv-wait-ms", 20, **faults.options)
    with ExitStack() as stack, faults.step.stalled():
        wires = [stack.enter_context(Wire(daemon.address)) for _ in range(3)]
        for wire in wires:
            wire.send(request(1, "score", prompt=[1] * 9))
        wait_for_state(daemon, running=1, queued=2)
        for _ in range(5):  # two steps for each call, and each is longer than the wait
            faults.step.wait_for_stall()
            time.sleep(0.05)
            faults.step.stall()
        faults.step.release()
        assert [wire.responses(1)[1][0] for wire in wires] == [None] * 3


def test_a_call_that_has_started_or_is_paused_is_never_refused(start):
    daemon = start("--kv-wait-ms", 100)
    with start_endless(daemon) as wire:
        fill_backlog(wire)
        settled_state(daemon)
        wire.send(request(2, "score", prompt=[1, 2]))
        wait_for_state(daemon, open_calls=2)
        time.sleep(0.4)
        assert state(daemon)["open_calls"] == 2
        assert wire.responses(501)[2][0] is None


def test_hundreds_of_long_texts_take_bounded_memory(start_daemon, tmp_path):
    # The logits of all these tokens would take 1.9 GB, and their keys and values 120 MB.
    config = {"n_embd": 64, "n_head": 1, "n_layer": 2, "n_positions": 128, "vocab_size": 4000}
    folder = make_checkpoint(tmp_path, config=config, tokenizer=None)
    daemon = start_daemon("--model", folder, "--dtype", "f32", "--kv-memory", "1MiB")
    texts = np.random.default_rng(0).integers(4000, size=(400, 300)).tolist()
    calls = [{"prompt": ids, "stride": 128, "stats": ["rank"]} for ids in texts]

    together(daemon, "score", calls[:20])
    before = resident_bytes(daemon)
    with ThreadPoolExecutor() as threads, daemon.client() as client:
        scoring = threads.submit(together, daemon, "score", calls)
        while not scoring.done():
            assert client.info().devices[0]["kv_memory_used"] <= 1 << 20
            assert resident_bytes(daemon) - before < 48 << 20
            time.sleep(0.05)
    assert [score["count"] for score in scoring.result()] == [299] * 400
    expected = Reference(folder).token_logprobs(texts[-1][:128])
    assert scoring.result()[-1]["logprobs"][1:128] == pytest.approx(list(expected), abs=1e-4)
    wait_for_idle(daemon)
