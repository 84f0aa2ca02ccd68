"""Typed results. Attributes are named as the protocol's fields; unknown fields are left out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from ._packed import PackedTop, numbers, spans
from ._words import Word, words_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def _pairs(rows: Any) -> Any:
    return None if rows is None else list(map(tuple, rows))


def _candidates(rows: Any) -> Any:
    return None if rows is None else list(map(_pairs, rows))


@dataclass(slots=True)
class Info:
    version: str
    protocol: int
    devices: list[dict[str, Any]]
    models: list[dict[str, Any]]
    limits: dict[str, Any]
    stats: dict[str, Any]

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Info:
        return cls(
            version=fields["version"],
            protocol=fields["protocol"],
            devices=fields["devices"],
            models=fields["models"],
            limits=fields["limits"],
            stats=fields["stats"],
        )


@dataclass(slots=True)
class Tokenized:
    tokens: list[int]
    offsets: list[tuple[int, int]]  # text[start:end] is the token's span
    text: str | None = None  # of messages: what the chat template wrote

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Tokenized:
        return cls(
            tokens=fields["tokens"], offsets=_pairs(fields["offsets"]), text=fields.get("text")
        )


@dataclass(slots=True)
class Detokenized:
    text: str

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Detokenized:
        return cls(text=fields["text"])


@dataclass(slots=True)
class ToolCall:
    """In a chunk it is a piece of a call, and only the first piece has an id and a name."""

    index: int
    id: str
    name: str
    arguments: str  # JSON text

    @classmethod
    def from_wire(cls, fields: dict[str, Any], place: int) -> ToolCall:
        function = fields.get("function", fields)
        index, id = fields.get("index", place), fields.get("id", "")
        return cls(index, id, function.get("name", ""), function["arguments"])


def _tool_calls(rows: Any) -> list[ToolCall]:
    return [ToolCall.from_wire(row, place) for place, row in enumerate(rows)] if rows else []


@dataclass(slots=True)
class Chunk:
    text: str  # whole characters; empty while the daemon holds text back
    tokens: list[int]
    logprobs: list[float] | None = None
    top_logprobs: list[list[tuple[int, float]]] | None = None
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Chunk:
        return cls(
            fields["text"],
            fields["tokens"],
            fields.get("logprobs"),
            _candidates(fields.get("top_logprobs")),
            fields.get("reasoning", ""),
            _tool_calls(fields.get("tool_calls")),
        )


@dataclass(slots=True)
class Generation:
    text: str
    tokens: list[int]
    finish_reason: str  # "eos", "stop" or "length"; in a chat, also "tool_calls"
    prompt_tokens: int
    seed: int
    logprobs: list[float] | None = None
    top_logprobs: list[list[tuple[int, float]]] | None = None
    fingerprint: str = ""  # of the model that wrote it
    # Only a chat has these. Its `text` is the answer alone.
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    cached_tokens: int | None = None

    @property
    def message(self) -> dict[str, Any]:
        """The reply as the assistant's message, to send with the next turn."""
        message: dict[str, Any] = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning_content"] = self.reasoning
        for call in self.tool_calls:
            function = {"name": call.name, "arguments": call.arguments}
            message.setdefault("tool_calls", []).append(
                {"id": call.id, "type": "function", "function": function}
            )
        return message

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Generation:
        return cls(
            text=fields["text"],
            tokens=fields["tokens"],
            finish_reason=fields["finish_reason"],
            prompt_tokens=fields["prompt_tokens"],
            seed=fields["seed"],
            reasoning=fields.get("reasoning", ""),
            tool_calls=_tool_calls(fields.get("tool_calls")),
            cached_tokens=fields.get("cached_tokens"),
            fingerprint=fields["fingerprint"],
            logprobs=fields.get("logprobs"),
            top_logprobs=_candidates(fields.get("top_logprobs")),
        )


class _LazyTop:
    """Making the objects of `top_logprobs` takes longer than scoring, so it waits for their use."""

    __slots__ = ("_top",)
    _top: PackedTop

    def _defer(self, top: PackedTop) -> None:
        self._top = top
        delattr(self, "top_logprobs")

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name == "top_logprobs":
                self.top_logprobs = self._top.rows()
            return object.__getattribute__(self, name)


@dataclass(slots=True)
class Score(_LazyTop):
    tokens: list[int]
    logprobs: list[float | None]  # the first is None unless a context or bos precedes it
    offsets: list[tuple[int, int]] | None  # None for ids and for messages
    total: float
    count: int
    perplexity: float | None  # None when no token was scored
    top_logprobs: list[list[tuple[int, float]] | None] | None = None
    # Those named in `stats`. An item is None where that of `logprobs` is.
    rank: list[int | None] | None = None  # 1 is the likeliest
    entropy: list[float | None] | None = None  # in nats
    variance: list[float | None] | None = None
    fingerprint: str = ""  # of the model that scored

    def top_arrays(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        """The ids and the values of `top_logprobs`, each [tokens, candidates], in far less time.

        A token that was not scored has ids of -1, and values of NaN.
        """
        if not hasattr(self, "_top"):
            raise ValueError("the score has no candidates; ask for top_logprobs")
        return self._top.arrays()

    def words(self, text: str, unit: Literal["bits", "nats"] = "bits") -> list[Word]:
        """The surprisal of each word of `text`, which is the prompt that was scored.

        Words are what `text.split()` gives, so punctuation stays with its word. A word's surprisal
        is the sum over its tokens, and over the white space before it.
        """
        if self.offsets is None:
            raise ValueError(
                "a prompt of token ids has no words, nor have messages; score the text"
            )
        return words_of(text, self.offsets, self.logprobs, unit)

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Score:
        tokens, offsets = numbers(fields["tokens"], "i"), fields["offsets"]
        unscored = len(tokens) - fields["count"]
        score = cls(
            tokens=tokens,
            logprobs=numbers(fields["logprobs"], "f", unscored),
            offsets=spans(offsets) if isinstance(offsets, bytes) else _pairs(offsets),
            total=fields["total"],
            count=fields["count"],
            perplexity=fields["perplexity"],
            rank=numbers(fields.get("rank"), "i", unscored),
            entropy=numbers(fields.get("entropy"), "f", unscored),
            variance=numbers(fields.get("variance"), "f", unscored),
            fingerprint=fields["fingerprint"],
        )
        if isinstance(top := fields.get("top_logprobs"), bytes):
            score._defer(PackedTop(top, len(tokens)))
        else:
            score.top_logprobs = _candidates(top)
        return score
