"""The forward call. Its outputs are always kept first, so that they move as any array does."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from ._base_array import A
from ._errors import OpError, TensorsLost
from ._kept_tensor import KeptTensor, TensorCall
from ._options import CallOptions, Prompt
from ._session import SHUTDOWN_CODES, Call
from ._tensors import Tensors

T = TypeVar("T")
U = TypeVar("U")


class ForwardOptions(CallOptions, total=False):
    layers: int | Sequence[int] | None
    logits: Literal["none", "last", "all"] | None
    special: bool | None
    add_special_tokens: bool | None


@dataclass(slots=True)
class Forward(Generic[T]):
    hidden_states: list[T]  # [1, time, width] for each of `layers`
    logits: T | None  # [1, time, vocabulary]; time is 1 for "last"

    def _arrays(self) -> Iterator[T]:
        yield from self.hidden_states
        if self.logits is not None:
            yield self.logits

    def _holding(self, arrays: list[U]) -> Forward[U]:
        count = len(self.hidden_states)
        return Forward(arrays[:count], arrays[count] if len(arrays) > count else None)


def _layer_list(layers: Any) -> list[int]:
    if layers is None:
        return [-1]
    try:
        return [operator.index(layers)]
    except TypeError:
        return [operator.index(layer) for layer in layers]


@contextmanager
def suppress_restart() -> Iterator[None]:
    """The caller has not seen the arrays that a `forward` loses, so it can simply go again."""
    try:
        yield
    except TensorsLost:
        pass
    except OpError as error:
        if error.code not in SHUTDOWN_CODES:
            raise


def start_forward(
    client: Tensors[A], prompt: Prompt, options: ForwardOptions
) -> tuple[Call, Forward[A]]:
    transfers = client._transfers()
    layers = _layer_list(options.get("layers"))
    has_logits = options.get("logits") not in (None, "none")
    names = [transfers.new_name() for _ in range(len(layers) + has_logits)]

    call = TensorCall(
        "forward", [], transfers, lambda reply: [*reply["hidden_states"], reply["logits"]]
    )
    arrays = [client._array(KeptTensor(name, call, index)) for index, name in enumerate(names)]
    args = {**options, "prompt": prompt, "layers": layers, "keep": names}
    transfers.run(transfers.send(call, "forward", args), call)
    return call, Forward(arrays[: len(layers)], arrays[-1] if has_logits else None)
