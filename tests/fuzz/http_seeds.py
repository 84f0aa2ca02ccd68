"""Seeds for the target that reads HTTP requests."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgpack

BEARER = "Authorization: Bearer secret"
SAMPLING = {"temperature": 0.5, "top_k": -1, "top_p": 0.9, "min_p": 0.1, "seed": -3}
PENALTIES = {"repetition_penalty": 1.5, "frequency_penalty": 1, "presence_penalty": 0.5}
USAGE = {"include_usage": True, "continuous_usage_stats": True}
COMPLETIONS: list[dict[str, Any]] = [
    {"prompt": 'A "café"\n世界', "model": "tiny", "user": "u", "suffix": None, **SAMPLING},
    {"prompt": ["a", [1, 2]], "n": 2, "best_of": 2, "echo": True, "logprobs": 2, "max_tokens": 3},
    {"prompt": [5, 6], "stream": True, "stream_options": USAGE, "return_token_ids": True},
    {"prompt": "a", "stream": True, "echo": True, "logprobs": 1, "stop": ["é", "aa"]},
    {"logit_bias": {"64": 99, "3": -1.5}, "stop": "aaa", "max_completion_tokens": 5, **PENALTIES},
    {"prompt": [1] * 50, "truncate": "left", "ignore_eos": True, "timeout_ms": 5000},
    {"prompt": "ab", "max_tokens": 0, "echo": True, "logprobs": 0},
]


def _get(target: str, headers: Sequence[str] = (BEARER,), method: str = "GET") -> bytes:
    return bytes(msgpack.packb([method, target, headers]))


def _post(target: str, body: Any, chunk_size: int = 0, padding: int = 0) -> bytes:
    """A body of bytes is sent as it is, and any other as JSON."""
    return bytes(msgpack.packb(["POST", target, [BEARER], body, chunk_size, padding]))


def http() -> Iterator[bytes]:
    for number, body in enumerate(COMPLETIONS):
        yield _post("/v1/completions", body, chunk_size=number % 3)
    yield _post("/tokenize", {"prompt": "a <|endoftext|>", "special": False}, padding=17_000)
    yield _post("/detokenize", {"tokens": [40, 260, 160], "model": "tiny"})
    yield _post("/tokenize", b'\xef\xbb\xbf{"prompt": "\\u0000\\"\\\\\\ud83d\\ude42[{"}', 1)
    yield _get("/v1/models") + _get("/v1/models/tin%79") + _get("/tokenizer_info?model=tiny")
    yield _get("/metrics") + _get("/health", [], "HEAD") + _get("/%ff")
    yield _get("/health", ["Host: [::1]:80", "Sec-Fetch-Site: none", "Expect: 100-continue"])
    yield _get("/health", ["Origin: null"]) + _get("/metrics", ["Authorization: bearer  x"])
