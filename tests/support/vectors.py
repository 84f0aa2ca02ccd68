"""Calls embed and rerank as the protocol has them, and compares their results."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tests.support.accuracy import ROUNDING
from tests.support.daemon import Daemon
from tests.support.together import together
from tests.support.wire import Wire, request


def vectors_of(result: Mapping[str, Any]) -> NDArray[np.float32]:
    tensor = result["embeddings"]
    assert tensor["dtype"] == "f32"
    return np.frombuffer(tensor["data"], "<f4").reshape(tensor["shape"])


def call(daemon: Daemon, method: str, **args: Any) -> Any:
    return together(daemon, method, [args])[0]


def embed(daemon: Daemon, inputs: Any, **args: Any) -> NDArray[np.float32]:
    return vectors_of(call(daemon, "embed", inputs=inputs, **args))


def scores(daemon: Daemon, query: str, documents: Any, **args: Any) -> list[float]:
    """In the order of the documents."""
    results = call(daemon, "rerank", query=query, documents=documents, **args)["results"]
    return [each["score"] for each in sorted(results, key=lambda each: each["index"])]


def refusal(daemon: Daemon, code: str, method: str, **args: Any) -> str:
    with Wire(daemon.address) as wire:
        wire.send(request(1, method, **args))
        return wire.error(1, code)


def assert_same_vectors(got: ArrayLike, expected: ArrayLike, dtype: str = "f32") -> None:
    """Each is within a few roundings of its length. In f32, long sums round many more times."""
    assert np.shape(got) == np.shape(expected)
    errors = np.linalg.norm(np.subtract(got, expected), axis=-1) / np.linalg.norm(expected, axis=-1)
    assert errors.max() < ROUNDING[dtype] * (200 if dtype == "f32" else 12)
