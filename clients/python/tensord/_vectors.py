"""The arguments and results of `embed` and `rerank`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeAlias, TypeVar

from ._base_array import A
from ._host import HostTensor, Layout, from_host
from ._kept_tensor import KeptTensor, TensorCall
from ._options import CallOptions, Prompt
from ._session import Call
from ._tensors import Tensors

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

T = TypeVar("T")

Vectors: TypeAlias = "NDArray[np.float32]"
Inputs: TypeAlias = str | Iterable[Prompt]


class EmbedOptions(CallOptions, total=False):
    normalize: bool | None
    dimensions: int | None
    prompt_name: str | None
    truncate: bool | None


class RerankOptions(CallOptions, total=False):
    top_n: int | None
    raw_scores: bool | None
    truncate: bool | None


@dataclass(slots=True)
class Embeddings(Generic[T]):
    embeddings: T  # [inputs, width], of f32
    prompt_tokens: int
    truncated: list[int]  # the indices of the inputs that were cut
    fingerprint: str

    @classmethod
    def from_wire(cls, fields: dict[str, Any], kept: Any = None) -> Embeddings[Any]:
        """`kept` stands for vectors that stayed on the device."""
        if (vectors := kept) is None:
            sent = fields["embeddings"]
            vectors = from_host(HostTensor(Layout.from_wire(sent), memoryview(sent["data"]))).copy()
        return cls(vectors, fields["prompt_tokens"], fields["truncated"], fields["fingerprint"])


class Ranked(NamedTuple):
    index: int  # type: ignore[assignment]  # among the documents
    score: float


@dataclass(slots=True)
class Reranking:
    results: list[Ranked]  # the best first
    prompt_tokens: int
    truncated: list[int]  # the indices of the documents whose pair was cut
    fingerprint: str

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Reranking:
        results = [Ranked(each["index"], each["score"]) for each in fields["results"]]
        return cls(results, fields["prompt_tokens"], fields["truncated"], fields["fingerprint"])


def start_kept_embed(client: Tensors[A], inputs: Inputs, options: EmbedOptions) -> tuple[Call, A]:
    transfers = client._transfers()
    call = TensorCall("embed", [], transfers, lambda reply: [reply["embeddings"]])
    name = transfers.new_name()
    array = client._array(KeptTensor(name, call))
    transfers.run(transfers.send(call, "embed", {**options, "inputs": inputs, "keep": name}), call)
    return call, array
