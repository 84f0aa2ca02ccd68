"""The suite that embeds through HTTP: its rate, and what each text costs the daemon's loop."""

import json
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from tests.bench.report import Report
from tests.bench.settings import chosen, serve
from tests.support.daemon import Daemon
from tests.support.encoders import make_embedder
from tests.support.http import HTTP, Http
from tests.support.process import cpu_seconds

CLIENTS, TEXTS, WORDS, SECONDS = 8, 128, 78, 2.0
LARGE_REQUEST = 20_000  # texts
VOCABULARY = ["hello", "world", "what", "the", "cat"]  # each is one token

SHAPES: dict[str, dict[str, Any]] = {
    "minilm": {"width": 384, "heads": 12, "layers": 6, "hidden": 1536},
    # Next to no network, with bodies and vectors of the same sizes. Its texts are cut to 3 tokens.
    "transport": {"layers": 1, "context": 3, "modules": {"dense": [(384, "Identity", False)]}},
}


def body_of(count: int, encoding: str) -> bytes:
    generator = random.Random(count)
    texts = [" ".join(generator.choices(VOCABULARY, k=WORDS)) for _ in range(count)]
    return json.dumps({"input": texts, "encoding_format": encoding, "truncate": True}).encode()


def post(web: Http, body: bytes) -> bytes:
    """The reply is read but not parsed, which would take Python far longer than the daemon."""
    response = web.post("/v1/embeddings", body)
    assert response.status == 200, response.body
    return response.body


def measure(daemon: Daemon, report: Report, shape: str, encoding: str) -> None:
    body = body_of(TEXTS, encoding)

    def keep_posting(end: float) -> int:
        with Http(daemon) as web:
            return sum(
                bool(post(web, body)) for _ in iter(lambda: time.perf_counter() < end, False)
            )

    with Http(daemon) as web:
        tokens = json.loads(post(web, body))["usage"]["prompt_tokens"]
    loop_before, start = cpu_seconds(daemon, loop_only=True), time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        requests = sum(pool.map(keep_posting, [start + SECONDS] * CLIENTS))
    seconds = time.perf_counter() - start
    loop_seconds = cpu_seconds(daemon, loop_only=True) - loop_before
    report.row(
        shape=shape,
        encoding=encoding,
        texts_per_s=requests * TEXTS / seconds,
        tokens_per_s=requests * tokens / seconds,
        loop_us_per_text=1e6 * loop_seconds / (requests * TEXTS),
    )


def measure_stall(daemon: Daemon, report: Report) -> None:
    """How long /health takes while one large reply is being written."""
    waits = []
    with Http(daemon) as large, Http(daemon) as probe, ThreadPoolExecutor(1) as pool:
        large.send("POST", "/v1/embeddings", body_of(LARGE_REQUEST, "float"))
        response = large.connection.getresponse()
        size = pool.submit(lambda: sum(map(len, iter(lambda: response.read(1 << 16), b""))))
        while not size.done():
            start = time.perf_counter()
            probe.get("/health")
            waits.append(1e3 * (time.perf_counter() - start))
    waits.sort()
    report.row(
        reply_mb=size.result() / 1e6, median_wait_ms=waits[len(waits) // 2], longest_ms=waits[-1]
    )


def http_embedding(report: Report) -> None:
    for name, shape in chosen(SHAPES).items():
        with (
            tempfile.TemporaryDirectory() as folder,
            serve(make_embedder(folder, **shape), *HTTP) as daemon,
        ):
            report.describe(daemon)
            for encoding in ("base64", "float"):
                measure(daemon, report, name, encoding)
            measure_stall(daemon, report)
