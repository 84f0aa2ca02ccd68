"""A scripted peer that embeds and reranks at once, with values that follow from each text."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from tests.support.corpus import FINGERPRINT, MODEL

WIDTH = 6
CONTEXT = 100  # a token is a character

Answer = Callable[[int, list[str]], list[Any] | None]


def vectors_of(texts: list[str], width: int = WIDTH) -> np.ndarray[Any, Any]:
    """Of all sizes, from 1e-7 to 10, and of both signs."""
    seeds = np.array([zlib.crc32(text[:CONTEXT].encode()) for text in texts], float)
    angles = seeds[:, None] + np.arange(width)
    return np.asarray(np.sin(angles) * 10.0 ** (angles % 9 - 7), "<f4")


def relevance_of(query: str, text: str) -> float:
    return len(set(query.split()) & set(text.split())) / 4


def result_of(method: str, args: dict[str, Any]) -> dict[str, Any]:
    texts = args.get("inputs") or args["documents"]
    lengths = [len(args.get("query", "") + text) for text in texts]
    result = {
        "prompt_tokens": sum(lengths),
        "truncated": [i for i, length in enumerate(lengths) if length > CONTEXT],
    }
    if method == "embed":
        vectors = vectors_of(texts, args.get("dimensions", WIDTH))
        tensor = {"dtype": "f32", "shape": vectors.shape, "data": vectors.tobytes()}
        return result | {"embeddings": tensor}
    scores = [relevance_of(args["query"], text) for text in texts]
    order = sorted(range(len(texts)), key=lambda i: -scores[i])
    return result | {"results": [{"index": i, "score": scores[i]} for i in order]}


def encoder(
    answer: Answer = lambda id, texts: None, fingerprint: str = FINGERPRINT
) -> Callable[[Any, str, dict[str, Any]], list[Any]]:
    """A MockDaemon's script. `answer` lists the replies to a call, or None for the usual."""
    model = MODEL | {"fingerprint": fingerprint, "context": CONTEXT, "tasks": ["embed", "rerank"]}
    info = {"models": [MODEL | {"name": "other", "tasks": ["generate"]}, model], "limits": {}}

    def script(id: Any, method: str, args: dict[str, Any]) -> list[Any]:
        if method not in ("embed", "rerank"):
            return [] if id is None else [[1, id, None, info]]
        texts = args.get("inputs") or args["documents"]
        replies = answer(id, texts) if any(texts) else None
        usual = result_of(method, args) | {"fingerprint": fingerprint}
        return [[1, id, None, usual]] if replies is None else replies

    return script
