"""Times streamed replies at a client, through the socket."""

import random
import statistics
import time
from dataclasses import dataclass
from typing import Any

import msgpack

from tests.support.daemon import Daemon
from tests.support.published import PROSE
from tests.support.wire import Wire, request

PROMPT_TOKENS = 128
REPLY_TOKENS = 128
WARM_UP_RUNS = 3


@dataclass
class Timing:
    step: float  # seconds from a reply's first token to its last, over the tokens between
    first_token: float  # seconds
    throughput: float  # generated tokens a second over the whole run, prefill included


def make_prompts(daemon: Daemon, count: int, length: int = PROMPT_TOKENS) -> list[str]:
    """Different texts, each of exactly `length` tokens."""
    words = PROSE.split()
    shuffler = random.Random(length)
    prompts: list[str] = []
    with daemon.client() as client:
        while len(prompts) < count:
            text = " ".join(shuffler.choices(words, k=length))
            prompts.append(text[: client.tokenize(text).offsets[length - 1][1]])
            if len(client.tokenize(prompts[-1]).tokens) != length:
                prompts.pop()
    return prompts


def time_batch(
    wire: Wire, prompts: list[Any], settings: dict[str, Any], method: str = "generate"
) -> Timing:
    """Sends the calls in one write, and notes when each chunk arrives."""
    args = {"max_tokens": REPLY_TOKENS, "ignore_eos": True, "stream": True, **settings}
    key = "messages" if method == "chat" else "prompt"
    calls = b"".join(request(id, method, **{key: each}, **args) for id, each in enumerate(prompts))
    arrivals = []
    unanswered = len(prompts)
    unpacker = msgpack.Unpacker()

    start = time.perf_counter()
    wire.socket.sendall(calls)
    while unanswered:
        data = wire.socket.recv(1 << 16)
        now = time.perf_counter()
        assert data, "the daemon closed the connection"
        unpacker.feed(data)
        for message in unpacker:
            if message[0] == 1:
                assert message[2] is None, message[2]
                unanswered -= 1
            else:
                arrivals.append((message[2][0]["id"], now, len(message[2][0]["tokens"])))

    chunks: list[list[tuple[float, int]]] = [[] for _ in prompts]
    for id, when, count in arrivals:
        chunks[id].append((when, count))
    assert all(sum(count for _, count in reply) == args["max_tokens"] for reply in chunks)
    steps = [(reply[-1][0] - reply[0][0]) / (args["max_tokens"] - reply[0][1]) for reply in chunks]
    return Timing(
        step=statistics.median(steps),
        first_token=statistics.median(reply[0][0] for reply in chunks) - start,
        throughput=len(prompts) * args["max_tokens"] / (now - start),
    )


def measure(
    daemon: Daemon, batch: int, runs: int = 9, length: int = PROMPT_TOKENS, **settings: Any
) -> Timing:
    """The medians of `runs` runs, after a warm-up. Decoding is greedy unless `settings` differ."""
    prompts = make_prompts(daemon, batch * (WARM_UP_RUNS + runs), length)
    with Wire(daemon.address) as wire:
        timings = [
            time_batch(wire, prompts[first : first + batch], {"temperature": 0, **settings})
            for first in range(0, len(prompts), batch)
        ][WARM_UP_RUNS:]
    return Timing(
        step=statistics.median(timing.step for timing in timings),
        first_token=statistics.median(timing.first_token for timing in timings),
        throughput=statistics.median(timing.throughput for timing in timings),
    )
