"""Times the options and interfaces that can fall behind plain scoring and plain steps."""

import itertools
import json
import math
import os
import random
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence, Sized
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tensord
from tests.bench.embedding import in_a_process
from tests.bench.report import Report
from tests.bench.scoring import TOKENS_IN_FLIGHT, calls_for, score_all
from tests.bench.settings import DEVICE, listed, serve
from tests.bench.streams import make_prompts, measure
from tests.support.corpus import as_lines, records, tensorctl
from tests.support.daemon import Daemon, wait_until
from tests.support.http import HTTP, Http
from tests.support.load import state
from tests.support.published import PROSE

TEXT_TOKENS = 1023  # which leaves room for the token that follows an echo
RUNS = int(os.environ.get("RUNS") or 3)
SECONDS = 0.5  # that a run lasts at least
STATS = ["rank", "entropy", "variance"]
ECHO_CONNECTIONS, ECHO_BATCH = 8, 16
FORWARD_CALLS, FORWARD_TOKENS = 16, 512
SORTED_VALUES = 1 << (20 if DEVICE == "cpu" else 26)

# A job does its work each time that it is called, and returns the tokens of that. A maker prepares
# one that is about as large as the texts.
Job = Callable[[], int]
Maker = Callable[[Daemon, Sequence[str]], Job]


def over_rpc(daemon: Daemon, texts: Sequence[str]) -> Job:
    calls = calls_for(texts, len(texts))
    return lambda: score_all(daemon.address, calls, TOKENS_IN_FLIGHT // TEXT_TOKENS)


def in_python(
    daemon: Daemon,
    texts: Sequence[str],
    read: Callable[[tensord.Score], Sized] = lambda score: score.tokens,
    **options: Any,
) -> Job:
    """`read` gives an item for each token."""

    def job() -> int:
        with daemon.client() as client:
            return sum(len(read(score)) for score in client.score_many(texts, **options))

    return job


def by_tensorctl(daemon: Daemon, texts: Sequence[str], flag: str) -> Job:
    corpus = as_lines(list(texts))

    def job() -> int:
        tensorctl(daemon.address, "score", "--format=lines", flag, "-o", os.devnull, input=corpus)
        return len(texts) * TEXT_TOKENS

    return job


def as_one_text(daemon: Daemon, texts: Sequence[str]) -> Job:
    """No window is like another, and a new salt keeps each run from the last one's prefixes."""
    words = sum(len(text.split()) for text in texts)
    text = " ".join(random.Random(0).choices(PROSE.split(), k=words))
    flags = ["--format=whole", "--stride=512"]

    def job() -> int:
        salt = f"--cache-salt={os.urandom(8).hex()}"
        output, _ = tensorctl(daemon.address, "score", *flags, salt, input=text.encode())
        return int(records(output)[0]["score"]["count"])

    return job


def ids_of(daemon: Daemon, texts: Sequence[str]) -> list[list[int]]:
    with daemon.client() as client:
        ids = {text: client.tokenize(text).tokens for text in set(texts)}
    return [ids[text] for text in texts]


def echoed(daemon: Daemon, texts: Sequence[str], length: int = TEXT_TOKENS) -> Job:
    """The bodies are those of lm-evaluation-harness. The replies are read whole, and not parsed."""
    prompts = [
        ids[start : start + length]
        for ids in ids_of(daemon, texts)
        for start in range(0, len(ids), length)
    ]
    fields = {"temperature": 0, "max_tokens": 1, "logprobs": 1, "seed": 1234, "echo": True}
    bodies = [
        json.dumps({"prompt": prompts[first : first + ECHO_BATCH], **fields}).encode()
        for first in range(0, len(prompts), ECHO_BATCH)
    ]

    def post(first: int) -> None:
        with Http(daemon) as web:
            for body in bodies[first::ECHO_CONNECTIONS]:
                response = web.post("/v1/completions", body)
                assert response.status == 200, response.body

    def job() -> int:
        with ThreadPoolExecutor(ECHO_CONNECTIONS) as threads:
            list(threads.map(post, range(ECHO_CONNECTIONS)))
        return sum(map(len, prompts))

    return job


def forward(daemon: Daemon, texts: Sequence[str]) -> Job:
    """The last hidden states stay on the device, and each group of calls is waited for."""
    prompts = [ids[:FORWARD_TOKENS] for ids in ids_of(daemon, texts)]

    def job() -> int:
        with daemon.client() as client:
            for first in range(0, len(prompts), FORWARD_CALLS):
                group = prompts[first : first + FORWARD_CALLS]
                kept = [client.forward(ids, keep=True) for ids in group]
                client.sync()
                kept.clear()
        return sum(map(len, prompts))

    return job


# Each row, under the name by which PATHS picks it.
SCORING: dict[str, dict[str, Maker]] = {
    "score": {"score": over_rpc},
    "stats": {
        "stats, Python": partial(in_python, stats=STATS),
        "stats, tensorctl": partial(by_tensorctl, flag=f"--stats={','.join(STATS)}"),
    },
    "top": {
        "top_logprobs 5, Python's arrays": partial(
            in_python, read=lambda score: score.top_arrays()[0], top_logprobs=5
        ),
        "top_logprobs 5, Python's lists": partial(
            in_python, read=lambda score: score.top_logprobs, top_logprobs=5
        ),
        "top_logprobs 5, tensorctl": partial(by_tensorctl, flag="--top-logprobs=5"),
    },
    "long": {"one long text at stride 512, tensorctl": as_one_text},
    "echo": {"HTTP echo": echoed},
    "short-echo": {"HTTP echo, 93 tokens": partial(echoed, length=93)},
    "forward": {"forward, 16 calls of 512": forward},
}
PATHS = [*SCORING, "deterministic", "sort", "f32"]


def clocks(daemon: Daemon) -> tuple[float, ...]:
    """Seconds on the wall, of the processor for the daemon's loop, and of it for the client."""
    loop = Path(f"/proc/{daemon.process.pid}/task/{daemon.process.pid}/schedstat")
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    client = time.process_time() + children.ru_utime + children.ru_stime
    return time.perf_counter(), int(loop.read_text().split()[0]) / 1e9, client


def long_enough(daemon: Daemon, make: Maker, texts: Sequence[str]) -> Job:
    """Grows the job by what it lacks, and so warms the daemon up."""
    count = 2
    make(daemon, texts[:count])()
    while True:
        job = make(daemon, list(itertools.islice(itertools.cycle(texts), count)))
        start = time.perf_counter()
        job()
        lack = SECONDS / (time.perf_counter() - start)
        if lack <= 1:
            return job
        count = math.ceil(count * min(1.25 * lack, 16))


def time_path(daemon: Daemon, make: Maker, texts: Sequence[str]) -> dict[str, float]:
    job = long_enough(daemon, make, texts)
    runs = []
    for _ in range(RUNS):
        rows, before = state(daemon)["prompt_tokens"], clocks(daemon)
        tokens = job()
        spent = [after - since for since, after in zip(before, clocks(daemon), strict=True)]
        runs.append([each / tokens for each in (*spent, state(daemon)["prompt_tokens"] - rows)])
    wall, loop, client, rows = map(statistics.median, zip(*runs, strict=True))
    return {
        "tokens_per_s": 1 / wall,
        "loop_us_per_token": loop * 1e6,
        "client_us_per_token": client * 1e6,
        "rows_per_token": rows,
    }


def step_beside_a_sort(daemon: Daemon) -> float:
    def keep_sorting() -> None:
        with daemon.client() as client:
            values = client.put(np.random.default_rng(0).random(SORTED_VALUES, np.float32))
            while True:
                client.sort(values)
                client.sync()

    with in_a_process(keep_sorting):
        wait_until(lambda: state(daemon)["ops"] > 1, "the sorting to begin")
        return measure(daemon, 1, RUNS).step


def slow_paths(folder: Path, report: Report) -> None:
    wanted = listed("PATHS") or PATHS
    if unknown := set(wanted) - set(PATHS):
        sys.exit(f"No path is named {unknown.pop()}; there are {', '.join(PATHS)}.")

    if rows := [row for name in wanted for row in SCORING.get(name, {}).items()]:
        with serve(folder, *HTTP) as daemon:
            report.describe(daemon)
            texts = make_prompts(daemon, 64, TEXT_TOKENS)
            for path, make in rows:
                report.row(**time_path(daemon, make, texts), path=path)
    if "deterministic" in wanted:
        with serve(folder, "--deterministic", "on") as daemon:
            texts = make_prompts(daemon, 64, TEXT_TOKENS)
            report.row(**time_path(daemon, over_rpc, texts), path="score, --deterministic")
    if "sort" in wanted:
        with serve(folder) as daemon:
            report.row(step_us=measure(daemon, 1, RUNS).step * 1e6, path="one stream")
            report.row(step_us=step_beside_a_sort(daemon) * 1e6, path="beside a large sort")
    if "f32" in wanted:
        with serve(folder, "--dtype", "f32") as daemon:
            report.row(step_us=measure(daemon, 1, RUNS).step * 1e6, path="in f32")
