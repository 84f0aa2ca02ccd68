"""The KV pool that a device's models share: pages on demand, and preemption when it is dry."""

import re

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.http import HTTP, Http
from tests.support.load import state, wait_for_idle
from tests.support.reference import Reference
from tests.support.stepping import queued_behind_a_step
from tests.support.together import together
from tests.support.wire import Wire, request

PAGE = 32 * 2 * 128 * 2 * 4  # bytes: positions, keys and values, width, layers, f32
END = 600
PENALTIES = {"repetition_penalty": 1.3, "frequency_penalty": 0.4, "presence_penalty": 0.6}


def random_ids(count, seed):
    return np.random.default_rng(seed).integers(600, size=count).tolist()


def all_at_once(daemon, faults, method, calls):
    """The results, and the chunks of each call. No call gets a start on the others."""
    results, chunks = {}, {id: [] for id in range(len(calls))}
    with Wire(daemon.address) as wire:
        with queued_behind_a_step(daemon, faults, len(calls)):
            wire.send(*(request(id, method, **args) for id, args in enumerate(calls)))
        while len(results) < len(calls):
            message = wire.receive()
            if message[0] == 1:
                assert message[2] is None, message[2]
                results[message[1]] = message[3]
            else:
                chunks[message[2][0]["id"]].append(message[2][0])
    return [results[id] for id in range(len(calls))], list(chunks.values())


def test_64_calls_that_ask_for_a_context_run_together_in_memory_for_4(
    start_daemon, faults, tmp_path
):
    folder = make_checkpoint(tmp_path / "long", config={"n_positions": 1024})
    daemon = start_daemon(
        "--model", folder, "--dtype", "f32", "--kv-memory", 4 * 32 * PAGE, **faults.options
    )
    reply = [*range(40), END]  # each has a lower bias than the last, and may come once
    biases = [(id, 100.0 * (len(reply) - place)) for place, id in enumerate(reply)]
    args = {"max_tokens": 1024, "temperature": 0, "logit_bias": biases, "presence_penalty": 1e5}

    calls = [{"prompt": [100 + id] * 3, **args} for id in range(64)]
    results, _ = all_at_once(daemon, faults, "generate", calls)
    assert [result["tokens"] for result in results] == [reply] * 64

    # Four at a time would take 16 times the steps.
    assert state(daemon)["steps"] <= len(reply) + 3
    assert state(daemon)["preemptions"] == 0


def long_calls(count):
    settings = {"max_tokens": 150, "ignore_eos": True, "top_logprobs": 2, "stream": True}
    return [
        {"prompt": random_ids(5 + 9 * id, id), "seed": id, "logit_bias": [(id, 3.0)]}
        | settings
        | (PENALTIES if id % 2 else {})
        for id in range(count)
    ]


@pytest.mark.parametrize("prefix_cache", ["on", "off"])
def test_a_preempted_call_gives_the_same_tokens_and_streams_each_once(
    start_daemon, faults, tiny_checkpoint, daemon, prefix_cache
):
    flags = ["--dtype", "f32", "--kv-memory", 10 * PAGE, "--prefix-cache", prefix_cache, *HTTP]
    tight = start_daemon("--model", tiny_checkpoint, *flags, **faults.options)
    calls = long_calls(8)
    results, chunks = all_at_once(tight, faults, "generate", calls)

    for result, parts, expected in zip(
        results, chunks, together(daemon, "generate", calls), strict=True
    ):
        assert (result["tokens"], result["text"]) == (expected["tokens"], expected["text"])
        assert result["logprobs"] == pytest.approx(expected["logprobs"], abs=1e-4)
        assert [id for part in parts for id in part["tokens"]] == result["tokens"]

    wait_for_idle(tight)
    counts = state(tight)
    assert counts["preemptions"] >= 4
    assert (counts["generated_tokens"], counts["cached_tokens"]) == (8 * 150 + 1, 0)
    with Http(tight) as web:
        metrics = web.get("/metrics").body.decode()
    assert re.findall(r"^tensord_preemptions_total\S* (\d+)$", metrics, re.M) == [
        str(counts["preemptions"])
    ]


@pytest.mark.parametrize("dtype", ["f32", "f16"])
def test_with_deterministic_it_gives_the_same_bits(start_daemon, faults, tiny_checkpoint, dtype):
    flags = ["--model", tiny_checkpoint, "--dtype", dtype, "--deterministic"]
    pages = 10 * PAGE // (1 if dtype == "f32" else 2)
    tight = start_daemon(*flags, "--kv-memory", pages, **faults.options)
    calls = long_calls(8)
    results, _ = all_at_once(tight, faults, "generate", calls)
    assert results == together(start_daemon(*flags), "generate", calls)
    assert state(tight)["preemptions"] >= 4


def test_a_preempted_call_keeps_its_minimum_and_its_stops(start_daemon, faults, tiny_checkpoint):
    flags = ["--model", tiny_checkpoint, "--dtype", "f32", "--kv-memory", 10 * PAGE]
    tight = start_daemon(*flags, **faults.options)
    args = {"max_tokens": 150, "stop_token_ids": [7], "stream": True}
    ends = [7, END] * 4
    calls = [
        {"prompt": random_ids(5 + 9 * id, id), "min_tokens": 140 + id, "logit_bias": [(end, 99.0)]}
        | args
        for id, end in enumerate(ends)
    ]
    results, chunks = all_at_once(tight, faults, "generate", calls)
    for call, end, result, parts in zip(calls, ends, results, chunks, strict=True):
        assert (len(result["tokens"]), result["tokens"][-1]) == (call["min_tokens"] + 1, end)
        assert "".join(part["text"] for part in parts) == result["text"]
    assert state(tight)["preemptions"] >= 4


def test_a_preempted_score_scores_each_token_once(start_daemon, faults, tiny_checkpoint):
    # The text takes the seven pages that the reply leaves, and has not ended when that needs more.
    flags = ["--dtype", "f32", "--kv-memory", 8 * PAGE, "--step-tokens", 4]
    daemon = start_daemon("--model", tiny_checkpoint, *flags, **faults.options)
    ids = random_ids(220, 0)
    with Wire(daemon.address) as wire:
        with queued_behind_a_step(daemon, faults, 2):
            wire.send(
                request(1, "generate", prompt=[1], max_tokens=40, ignore_eos=True),
                request(2, "score", prompt=ids),
            )
        score = wire.responses(2)[2][1]
    expected = Reference(tiny_checkpoint).token_logprobs(ids)
    assert score["logprobs"][1:] == pytest.approx(list(expected), abs=1e-4)
    assert state(daemon)["preemptions"] == 1


def test_models_with_pages_of_different_sizes_share_the_pool(
    start_daemon, faults, tiny_checkpoint, tmp_path
):
    folders = {
        "tiny": tiny_checkpoint,
        "odd": make_checkpoint(tmp_path / "odd", config={"n_embd": 72, "n_head": 3}),
        "deep": make_checkpoint(tmp_path / "deep", config={"n_layer": 3}, seed=3),
    }
    models = [flag for folder in folders.values() for flag in ("--model", folder)]
    daemon = start_daemon(*models, "--dtype", "f32", "--kv-memory", 12 * PAGE, **faults.options)
    with daemon.client() as client:
        assert [model["context"] for model in client.info().models] == [256] * 3

    calls = [
        {"model": name, "prompt": random_ids(20 + id, id), "seed": id}
        | {"max_tokens": 120, "ignore_eos": True, "logprobs": True}
        for id, name in enumerate([*folders] * 3)
    ]
    results, _ = all_at_once(daemon, faults, "generate", calls)
    for call, result in zip(calls, results, strict=True):
        expected = Reference(folders[call["model"]]).token_logprobs(
            call["prompt"] + result["tokens"]
        )
        assert result["logprobs"] == pytest.approx(list(expected[-120:]), abs=1e-4)
    assert state(daemon)["preemptions"] > 0
    wait_for_idle(daemon)


def test_the_pool_is_no_larger_than_the_models_can_fill(start_daemon, tiny_checkpoint):
    flags = ["--model", f"a={tiny_checkpoint}", "--model", f"b={tiny_checkpoint}", "--dtype", "f32"]
    assert state(start_daemon(*flags, "--max-batch", 3))["kv_memory"] == 2 * 3 * 8 * PAGE
    assert state(start_daemon())["kv_memory"] == 0
