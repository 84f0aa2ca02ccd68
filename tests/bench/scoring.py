"""Times bulk scoring at a client, and what it does to a stream that runs beside it."""

import gc
import itertools
import multiprocessing
import random
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import msgpack

from tests.bench.report import Report
from tests.bench.settings import WITH_PEERS, serve
from tests.bench.streams import make_prompts
from tests.support.daemon import Daemon
from tests.support.wire import Wire, request

RUN_TOKENS = 1 << 19
TOKENS_IN_FLIGHT = 1 << 16


def score_all(address: str, calls: Iterable[bytes], window: int) -> int:
    """Keeps `window` calls open, reads every reply whole, and returns the tokens scored."""
    unpacker = msgpack.Unpacker(use_list=False)
    waiting = iter(calls)
    open_calls = tokens = 0
    with Wire(address) as wire:
        while True:
            more = list(itertools.islice(waiting, window - open_calls))
            wire.send(*more)
            open_calls += len(more)
            if not open_calls:
                return tokens
            unpacker.feed(wire.socket.recv(1 << 17))
            for _, _, error, result in unpacker:
                assert error is None, error
                tokens += len(result["tokens"])
                open_calls -= 1


def calls_for(prompts: Sequence[Any], count: int) -> list[bytes]:
    return [request(id, "score", prompt=prompts[id % len(prompts)]) for id in range(count)]


def tokens_per_second(
    daemon: Daemon, prompts: Sequence[Any], mean_length: int, run_tokens: int = RUN_TOKENS
) -> float:
    calls = calls_for(prompts, run_tokens // mean_length)
    rates = []
    gc.disable()
    for _ in range(1 + 5):
        start = time.perf_counter()
        tokens = score_all(daemon.address, calls, TOKENS_IN_FLIGHT // mean_length)
        rates.append(tokens / (time.perf_counter() - start))
    gc.enable()
    return statistics.median(rates[1:])


def gaps_beside_bulk(daemon: Daemon, texts: Sequence[str]) -> list[float]:
    """Seconds between the chunks of one stream, while another process keeps the device full."""
    calls = calls_for(texts, 256)
    window = TOKENS_IN_FLIGHT // 1024
    bulk = multiprocessing.get_context("fork").Process(
        target=score_all, args=(daemon.address, itertools.cycle(calls), window)
    )
    bulk.start()
    try:
        with daemon.client() as client:
            while client.info().stats["open_calls"] < window // 2:
                assert bulk.is_alive()
            stream = client.stream("Once upon a time", max_tokens=500, ignore_eos=True)
            arrivals = [time.perf_counter() for _ in stream]
        assert bulk.is_alive()
    finally:
        bulk.kill()
    return [later - earlier for earlier, later in itertools.pairwise(arrivals)]


def measure_ours(daemon: Daemon) -> dict[str, float]:
    texts = make_prompts(daemon, 128, 1024)
    chooser = random.Random(0)
    with daemon.client() as client:
        tokenized = [client.tokenize(text) for text in texts]
    short = [
        text[: each.offsets[chooser.randint(10, 200) - 1][1]]
        for text, each in zip(texts * 8, tokenized * 8, strict=True)
    ]
    return {
        "1,024 tokens, text": tokens_per_second(daemon, texts, 1024),
        "1,024 tokens, ids": tokens_per_second(daemon, [each.tokens for each in tokenized], 1024),
        "10 to 200, text": tokens_per_second(daemon, short, 105),
    }


def score(folder: Path, report: Report) -> None:
    with serve(folder) as daemon:
        report.describe(daemon)
        ours = measure_ours(daemon)
        gaps = gaps_beside_bulk(daemon, make_prompts(daemon, 32, 1024))
    peer = None
    if WITH_PEERS:
        from tests.bench import gpu_peer

        peer = gpu_peer.scoring_rate(folder)
    for texts, rate in ours.items():
        beside = {"peer_tokens_per_s": peer, "speedup": rate / peer} if peer else {}
        report.row(tokens_per_s=rate, **beside, texts=texts)
    report.row(
        median_gap_beside_bulk_ms=statistics.median(gaps) * 1e3,
        p99_gap_ms=statistics.quantiles(gaps, n=100)[-1] * 1e3,
    )
