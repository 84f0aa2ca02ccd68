"""The Python client of tensord.

with tensord.Client() as client:
    for chunk in client.stream("Once upon a time", max_tokens=40):
        print(chunk.text, end="", flush=True)

    x = client.put(numpy.ones((2, 3)))
    print(client.softmax(x @ x.T + 1).numpy())
"""

from ._array import Array, AsyncArray
from ._async_calls import AsyncPending, AsyncStream
from ._async_client import AsyncClient
from ._calls import Pending, Stream
from ._client import Client
from ._errors import Error, OpError, TensorsLost, Unavailable
from ._forward import Forward, ForwardOptions
from ._options import (
    CallOptions,
    ChatOptions,
    GenerateOptions,
    Messages,
    Prompt,
    ScoreOptions,
    Steering,
    TokenizeOptions,
)
from ._results import Chunk, Detokenized, Generation, Info, Score, Tokenized, ToolCall
from ._vectors import Embeddings, EmbedOptions, Ranked, Reranking, RerankOptions
from ._words import Word

__version__ = "0.1.0"

__all__ = [
    "Array",
    "AsyncArray",
    "AsyncClient",
    "AsyncPending",
    "AsyncStream",
    "CallOptions",
    "ChatOptions",
    "Chunk",
    "Client",
    "Detokenized",
    "EmbedOptions",
    "Embeddings",
    "Error",
    "Forward",
    "ForwardOptions",
    "GenerateOptions",
    "Generation",
    "Info",
    "Messages",
    "OpError",
    "Pending",
    "Prompt",
    "Ranked",
    "RerankOptions",
    "Reranking",
    "Score",
    "ScoreOptions",
    "Steering",
    "Stream",
    "TensorsLost",
    "TokenizeOptions",
    "Tokenized",
    "ToolCall",
    "Unavailable",
    "Word",
]
