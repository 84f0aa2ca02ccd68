"""Seeds for the target that reads HTTP requests."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgpack

from tests.support.chats import HERMES_CALL, THOUGHT, assistant, scripted, user
from tests.support.http import over_http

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

FUNCTION = {"name": "f", "description": "é", "parameters": {"type": "object"}, "strict": True}
SCHEMA = {"type": "array", "items": {"enum": [None, 1.5, "a"]}, "maxItems": 2}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
SAYS_ALL = over_http(scripted(*THOUGHT, "So: ", *HERMES_CALL, "weather"))
CHATS: list[dict[str, Any]] = [
    {"n": 2, "logprobs": True, "top_logprobs": 2, "store": False, "modalities": ["text"]},
    {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": "required"},
    {"tools": [{"type": "function", "function": {"name": "weather"}}], "stream": True, **SAYS_ALL},
    {
        "messages": [
            assistant(None, tool_calls=[CALL]),
            {"role": "tool", "tool_call_id": "c", "content": "1"},
        ]
    },
    {"response_format": {"type": "json_schema", "json_schema": {"name": "s", "schema": SCHEMA}}},
    {
        "structured_outputs": {"regex": "a+"},
        "reasoning_effort": "none",
        "chat_template_kwargs": {"opens": 1},
    },
    {"structured_outputs": {"choice": ["a", "é"]}, "stream": True, "stream_options": USAGE},
]
ITEMS = [
    user([{"type": "input_text", "text": "a"}]),
    {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "b"}]},
    {"type": "message", **assistant([{"type": "refusal", "refusal": "c"}])},
    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "c", "output": "1"},
]
RESPONSES: list[dict[str, Any]] = [
    {"input": ITEMS, "instructions": "a", "metadata": {"a": "b"}, "truncation": "disabled"},
    {"tools": [{"type": "function", **FUNCTION}], "tool_choice": {"type": "function", "name": "f"}},
    {
        "tools": [{"type": "function", "name": "weather"}],
        "stream": True,
        "top_logprobs": 1,
        **SAYS_ALL,
    },
    {
        "text": {"format": {"type": "json_schema", "schema": SCHEMA}},
        "reasoning": {"effort": "none"},
    },
]
VECTORS: list[tuple[str, dict[str, Any]]] = [
    ("/v1/embeddings", {"input": ["a", ""], "encoding_format": "base64", "dimensions": 2}),
    ("/v1/embeddings", {"input": "the cat " * 20, "truncate": True, "normalize": False}),
    ("/embed", {"inputs": [[5, 6], "é"], "truncation_direction": "Right"}),
    ("/v1/rerank", {"query": "a", "documents": ["b", {"text": "c"}], "return_documents": True}),
    ("/v2/rerank", {"query": "a", "documents": ["b", "c"], "top_n": 1, "max_tokens_per_doc": 99}),
    ("/rerank", {"query": "", "texts": ["b"], "raw_scores": True, "return_text": True}),
]


def _get(target: str, headers: Sequence[str] = (BEARER,), method: str = "GET") -> bytes:
    return bytes(msgpack.packb([method, target, headers]))


def _post(target: str, body: Any, chunk_size: int = 0, padding: int = 0) -> bytes:
    """A body of bytes is sent as it is, and any other as JSON."""
    return bytes(msgpack.packb(["POST", target, [BEARER], body, chunk_size, padding]))


def http() -> Iterator[bytes]:
    for number, body in enumerate(COMPLETIONS):
        yield _post("/v1/completions", body, chunk_size=number % 3)
    for body in CHATS:
        yield _post("/v1/chat/completions", {"messages": [user("a")], "max_tokens": 16} | body)
    for body in RESPONSES:
        yield _post("/v1/responses", {"input": "a", "max_output_tokens": 16} | body)
    yield from (_post(path, body) for path, body in VECTORS)
    yield _post(
        "/tokenize", {"model": "talker", "messages": [user("a")], "add_generation_prompt": False}
    )
    yield _post("/tokenize", {"prompt": "a <|endoftext|>", "special": False}, padding=17_000)
    yield _post("/detokenize", {"tokens": [40, 260, 160], "model": "tiny"})
    yield _post("/tokenize", b'\xef\xbb\xbf{"prompt": "\\u0000\\"\\\\\\ud83d\\ude42[{"}', 1)
    yield _get("/v1/models") + _get("/v1/models/tin%79") + _get("/tokenizer_info?model=tiny")
    yield _get("/metrics") + _get("/health", [], "HEAD") + _get("/%ff")
    yield _get("/health", ["Host: [::1]:80", "Sec-Fetch-Site: none", "Expect: 100-continue"])
    yield _get("/health", ["Origin: null"]) + _get("/metrics", ["Authorization: bearer  x"])
