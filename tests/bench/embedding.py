"""Times embedding from text through each interface, and one query alone and beside bulk work."""

import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from tests.bench.cpu import THREADS
from tests.bench.embedding_models import SHAPES, make_texts, write_embedder
from tests.bench.report import Report
from tests.bench.settings import chosen, listed, serve
from tests.support.corpus import start
from tests.support.daemon import Daemon, wait_until
from tests.support.http import HTTP, Http
from tests.support.published import MINILM, PROSE, find_model
from tests.support.wire import Wire, request

SECONDS = 0.4  # of each run, which then is stopped
CORPUS_BYTES = 128 << 20
REQUEST_TEXTS = 128
HTTP_CONNECTIONS = 8

Load = Callable[[Daemon, Sequence[str]], AbstractContextManager[None]]


@contextmanager
def by_tensorctl(daemon: Daemon, texts: Sequence[str]) -> Iterator[None]:
    part = "".join(f"{text}\n" for text in texts).encode()
    with tempfile.TemporaryDirectory() as scratch:
        corpus = Path(scratch, "corpus.txt")
        corpus.write_bytes(part * (CORPUS_BYTES // len(part)))
        with start(daemon.address, "embed", corpus, "-o", Path(scratch, "vectors.npy")) as process:
            try:
                yield
                assert process.poll() is None, process.communicate()[1]
            finally:
                process.kill()


@contextmanager
def in_a_process(work: Callable[[], None]) -> Iterator[None]:
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    try:
        yield
        assert process.is_alive()
    finally:
        process.kill()
        process.join()


def by_python(daemon: Daemon, texts: Sequence[str]) -> AbstractContextManager[None]:
    def work() -> None:
        with daemon.client() as client:
            for _ in client.embed_many(itertools.cycle(texts)):
                pass

    return in_a_process(work)


def by_http(encoding: str) -> Load:
    """The replies are read whole, and not parsed."""

    def load(daemon: Daemon, texts: Sequence[str]) -> AbstractContextManager[None]:
        def post(first: int) -> None:
            inputs = list(itertools.islice(itertools.cycle(texts), first, first + REQUEST_TEXTS))
            body = json.dumps({"input": inputs, "encoding_format": encoding}).encode()
            with Http(daemon) as web:
                while (response := web.post("/v1/embeddings", body)).status == 200:
                    pass
            os.write(2, response.body)
            os._exit(1)

        def work() -> None:
            with ThreadPoolExecutor(HTTP_CONNECTIONS) as threads:
                list(threads.map(post, range(0, HTTP_CONNECTIONS * REQUEST_TEXTS, REQUEST_TEXTS)))

        return in_a_process(work)

    return load


LOADS: dict[str, Load] = {
    "tensorctl": by_tensorctl,
    "python": by_python,
    "http_base64": by_http("base64"),
    "http_floats": by_http("float"),
}


def time_queries(daemon: Daemon) -> list[float]:
    """Milliseconds over RPC, for queries of about 8 tokens with a pause before each."""
    times: list[float] = []
    end = time.perf_counter() + SECONDS
    with Wire(daemon.address) as wire:
        for text in itertools.cycle(make_texts(8, 64)):
            message = request(1, "embed", inputs=text)
            time.sleep(0.001)
            sent = time.perf_counter()
            wire.send(message)
            assert wire.receive()[2] is None
            times.append((time.perf_counter() - sent) * 1e3)
            if sent > end:
                break
    return times


@contextmanager
def under(load: Load, daemon: Daemon, texts: Sequence[str]) -> Iterator[Callable[[], float]]:
    """Starts the load on an idle daemon, and gives a way to measure its tokens a second."""
    with daemon.client() as client:

        def next_step() -> tuple[int, float]:
            before = client.info().stats["prompt_tokens"]
            wait_until(lambda: client.info().stats["prompt_tokens"] > before, "a step")
            return client.info().stats["prompt_tokens"], time.perf_counter()

        def rate() -> float:
            before, since = next_step()
            time.sleep(SECONDS)
            after, until = next_step()
            return (after - before) / (until - since)

        wait_until(lambda: client.info().stats["open_calls"] == 0)
        with load(daemon, texts):
            next_step()
            time.sleep(SECONDS / 4)
            yield rate


def time_model(daemon: Daemon, name: str, report: Report) -> None:
    for length in map(int, listed("LENGTHS") or (8, 80, 512)):
        texts = make_texts(length, 40_000 // length)
        rates = {}
        for interface, load in LOADS.items():
            with under(load, daemon, texts) as rate:
                rates[interface] = rate()
        report.row(model=name, tokens=length, **rates)

    with under(by_python, daemon, make_texts(80, 500)):
        beside = time_queries(daemon)
    with daemon.client() as client:
        wait_until(lambda: client.info().stats["open_calls"] == 0)
    report.row(
        model=name,
        query_ms=statistics.median(time_queries(daemon)),
        beside_bulk_ms=statistics.median(beside),
        slowest_beside_ms=max(beside),
    )


def embed(report: Report) -> None:
    for name, shape in chosen(SHAPES).items():
        with (
            tempfile.TemporaryDirectory() as scratch,
            serve(write_embedder(Path(scratch, name), shape), *HTTP) as daemon,
        ):
            report.describe(daemon)
            time_model(daemon, name, report)


def on_the_cpu(report: Report) -> None:
    """The published MiniLM, in turns with its peers. Each has its best run, and batch size."""
    from tests.bench.embedding_peers import peers

    folder, words = find_model(MINILM), PROSE.split() * 3
    others = peers(folder, THREADS)
    with Daemon("--model", folder, "--threads", THREADS) as daemon, daemon.client() as client:
        report.describe(daemon)
        for length in map(int, listed("LENGTHS") or (0, 8, 80, 240)):
            count, size = (2000 // length, length * 3 // 4) if length else (1, 5)  # 0 is one query
            texts = [" ".join(words[i : i + size - i % 3]) for i in range(count)]
            tokens = client.embed(texts).prompt_tokens
            rates = {"tensord": 0.0} | {name: 0.0 for name, _ in others}
            for name, run in [("tensord", client.embed), *others] * (3 if count > 1 else 50):
                started = time.perf_counter()
                run(texts)
                rates[name] = max(rates[name], tokens / (time.perf_counter() - started))
            report.row(texts=count, mean_tokens=tokens / count, **rates)
