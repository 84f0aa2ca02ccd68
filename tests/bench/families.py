"""Times the decoder families over HTTP, in tensord or in any other OpenAI server.

As a program, it writes one of the random checkpoints, for the other server to load.
"""

import argparse
import json
import os
import random
import statistics
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.bench.floors import Floors
from tests.bench.random_model import random_model, write_checkpoint
from tests.bench.report import Report
from tests.bench.settings import QUANTIZE, chosen, listed, serve
from tests.bench.shapes import Shape
from tests.support.http import HTTP

PROMPT = 64
SHORT_REPLY, LONG_REPLY = 64, 192
LONG_PROMPT = 8000
FIRST_TOKEN_PROMPT = 128
PREFILL_PROMPTS, PREFILL_TOKENS = 24, 1000


@dataclass(frozen=True)
class Case:
    shape: Shape
    streams: tuple[int, ...] = (1, 64, 256)
    at_long_position: bool = False


CASES = {
    "smollm2-135m": Case(Shape("llama", 576, 1536, 30, 9, 3, 64, 49152), (1, 64)),
    "qwen3-0.6b": Case(Shape("qwen3", 1024, 3072, 28, 16, 8, 128, 151936), at_long_position=True),
    "llama-1b": Case(Shape("llama", 2048, 8192, 16, 32, 8, 64, 128256)),
    "qwen3-8b": Case(Shape("qwen3", 4096, 12288, 36, 32, 8, 128, 151936, tied=False), (1, 64)),
    "qwen2-0.5b": Case(Shape("qwen2", 896, 4864, 24, 14, 2, 64, 151936), at_long_position=True),
    "qwen2-1.5b": Case(Shape("qwen2", 1536, 8960, 28, 12, 2, 128, 151936)),
    "llama-3b": Case(Shape("llama", 3072, 8192, 28, 24, 8, 128, 128256), (1, 64)),
    "qwen2-7b": Case(Shape("qwen2", 3584, 18944, 28, 28, 4, 128, 152064, tied=False), (1, 64)),
    # No kernel is tuned to these two. The second is made up, with 7 queries to a KV head.
    "qwen3-4b": Case(Shape("qwen3", 2560, 9728, 36, 32, 8, 128, 151936), (1, 64)),
    "llama-5b": Case(Shape("llama", 3584, 11520, 30, 28, 4, 128, 100352, tied=False), (1, 64)),
    "tiny": Case(Shape("qwen3", 64, 128, 1, 2, 1, 32, 1000), (1, 256), at_long_position=True),
}


@dataclass(frozen=True)
class Server:
    url: str  # up to and including /v1
    model: str
    vocabulary: int

    def complete(self, prompts: int, length: int, reply: int) -> float:
        """Seconds for one unstreamed request. Its prompts are new, so no cache has them."""
        ids = range(self.vocabulary // 10, self.vocabulary // 2)
        fields = {
            "model": self.model,
            "prompt": [random.choices(ids, k=length) for _ in range(prompts)],
            "max_tokens": reply,
            "temperature": 0,
            "ignore_eos": True,
        }
        request = urllib.request.Request(
            f"{self.url}/completions",
            json.dumps(fields).encode(),
            {"Content-Type": "application/json"},
        )
        start = time.perf_counter()
        with urllib.request.urlopen(request, timeout=300) as response:
            body = response.read()
        seconds = time.perf_counter() - start
        usage = json.loads(body)["usage"]
        assert usage["completion_tokens"] == prompts * reply, usage
        return seconds

    def median(self, prompts: int, length: int, reply: int, runs: int = 3) -> float:
        times = [self.complete(prompts, length, reply) for _ in range(1 + runs)]
        return statistics.median(times[1:])

    def step(self, streams: int, length: int) -> float:
        """Long replies less short ones, which leaves out the prompts and the request itself."""
        long, short = (self.median(streams, length, reply) for reply in (LONG_REPLY, SHORT_REPLY))
        return (long - short) / (LONG_REPLY - SHORT_REPLY)


def time_server(server: Server, case: Case, floors: Floors, report: Report) -> None:
    def row(work: str, tokens: int, seconds: float, read: int, operations: int = 0) -> None:
        figures = floors.beside(seconds, read, operations)
        report.row(**figures, tokens_per_s=tokens / seconds, model=server.model, work=work)

    shape = case.shape
    steps = [(int(streams), PROMPT) for streams in listed("STREAMS") or case.streams]
    for streams, length in steps + [(1, LONG_PROMPT)] * case.at_long_position:
        read = shape.step_bytes(streams, length + (SHORT_REPLY + LONG_REPLY) // 2, QUANTIZE)
        row(f"step of {streams}, after {length:,}", streams, server.step(streams, length), read)

    for work, prompts, length, runs in (
        (f"first token, after {FIRST_TOKEN_PROMPT}", 1, FIRST_TOKEN_PROMPT, 9),
        (f"prefill of {PREFILL_PROMPTS} x {PREFILL_TOKENS:,}", PREFILL_PROMPTS, PREFILL_TOKENS, 3),
    ):
        seconds = server.median(prompts, length, 1, runs)
        operations = prompts * shape.prompt_operations(length)
        row(work, prompts * length, seconds, shape.step_bytes(0, 0, QUANTIZE), operations)


def families(report: Report) -> None:
    for name, case in chosen(CASES).items():
        with random_model(name, case.shape) as folder:
            start = time.perf_counter()
            with serve(folder, "--quantize", QUANTIZE, *HTTP) as daemon:
                address = daemon.http_addresses[0].removeprefix("tcp:")
                server = Server(f"http://{address}/v1", name, case.shape.vocabulary)
                server.complete(1, 4, 1)
                started = time.perf_counter() - start
                report.describe(daemon)
                time_server(server, case, Floors(report.device), report)
                report.row(exec_to_first_token_s=started, model=name)


def other_server(report: Report) -> None:
    """The server at SERVER, whose model has the one shape that SHAPES names."""
    cases = chosen(CASES)
    if "SERVER" not in os.environ or len(cases) != 1:
        print("Skipped: this needs SERVER=URL, and one shape in SHAPES.", file=sys.stderr)
        return
    ((name, case),) = cases.items()
    url = os.environ["SERVER"].rstrip("/").removesuffix("/v1") + "/v1"
    server = Server(url, os.environ.get("SERVER_MODEL") or name, case.shape.vocabulary)
    report.note(server=url)
    time_server(server, case, Floors(os.environ.get("CARD", "the server's card")), report)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a checkpoint with random weights.")
    parser.add_argument("shape", choices=CASES)
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    write_checkpoint(arguments.folder, CASES[arguments.shape].shape)
