"""The forward call. Its outputs are always kept first, so that they move as any array does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from ._base_array import A
from ._errors import OpError, TensorsLost
from ._kept_tensor import KeptTensor, TensorCall
from ._options import CallOptions, Prompt, Steering, with_wire_steering
from ._session import SHUTDOWN_CODES, Call
from ._tensors import Tensors

T = TypeVar("T")
U = TypeVar("U")

Prompts: TypeAlias = Prompt | Sequence[Prompt]


class ForwardOptions(CallOptions, total=False):
    layers: int | Sequence[int] | None
    logits: Literal["none", "last", "all"] | None
    attentions: int | Sequence[int] | None
    steering: Steering | None
    special: bool | None
    add_special_tokens: bool | None


@dataclass(slots=True)
class Forward(Generic[T]):
    """Time is the longest prompt's length. Past the end of a shorter one, values are zeros."""

    hidden_states: list[T]  # [prompts, time, width] for each of `layers`
    logits: T | None  # [prompts, time, vocabulary]; time is 1 for "last"
    attentions: list[T] = field(default_factory=list)  # each [prompts, heads, time, time]
    _lengths: Callable[[], list[int]] = field(default=list, repr=False, compare=False)

    @property
    def lengths(self) -> list[int]:
        """The tokens of each prompt. With keep=True, this waits for the call."""
        return self._lengths()

    def _arrays(self) -> Iterator[T]:
        yield from self.hidden_states
        if self.logits is not None:
            yield self.logits
        yield from self.attentions

    def _holding(self, arrays: list[U]) -> Forward[U]:
        layers, has_logits = len(self.hidden_states), self.logits is not None
        return _split(arrays, layers, has_logits, self.lengths.copy)


def _split(
    arrays: list[T], layers: int, has_logits: bool, lengths: Callable[[], list[int]]
) -> Forward[T]:
    logits = arrays[layers] if has_logits else None
    return Forward(arrays[:layers], logits, arrays[layers + has_logits :], lengths)


def _index_list(indices: Any, default: list[int]) -> list[int]:
    if indices is None:
        return default
    try:
        return [operator.index(indices)]
    except TypeError:
        return [operator.index(index) for index in indices]


def _prompt_argument(prompt: Any) -> dict[str, Any]:
    if isinstance(prompt, str | bytes) or not isinstance(prompt, Iterable):
        return {"prompt": prompt}
    items = prompt.tolist() if hasattr(prompt, "tolist") else list(prompt)
    is_many = bool(items) and isinstance(items[0], Iterable) and getattr(items[0], "ndim", 1) > 0
    return {"prompts" if is_many else "prompt": items}


def _outputs(reply: dict[str, Any]) -> list[Any]:
    logits = [reply["logits"]] if reply["logits"] else []
    return [*reply["hidden_states"], *logits, *reply.get("attentions", ())]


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
    client: Tensors[A], prompt: Prompts, options: ForwardOptions, wait: Callable[[Call], Call]
) -> tuple[Call, Forward[A]]:
    """`wait` gives the call once it has ended."""
    layers = _index_list(options.get("layers"), [-1])
    attentions = _index_list(options.get("attentions"), [])
    has_logits = options.get("logits") not in (None, "none")
    args = with_wire_steering(options) | _prompt_argument(prompt) | {"layers": layers}
    if "attentions" in args:
        args["attentions"] = attentions

    transfers = client._transfers()
    names = [transfers.new_name() for _ in range(len(layers) + has_logits + len(attentions))]
    call = TensorCall("forward", [], transfers, _outputs)
    arrays = [client._array(KeptTensor(name, call, index)) for index, name in enumerate(names)]
    transfers.run(transfers.send(call, "forward", args | {"keep": names}), call)
    return call, _split(arrays, len(layers), has_logits, lambda: wait(call).outcome()["lengths"])
