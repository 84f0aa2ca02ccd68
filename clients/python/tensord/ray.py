"""Ray Data stages that score, embed or chat with each node's daemon. They need tensord[ray]."""

from __future__ import annotations

import socket
import time
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._call_queue import BAD_DOCUMENT, require_same_model
from ._client import Client
from ._errors import Error, Unavailable
from ._options import ChatOptions, ScoreOptions
from ._reconnect import RECONNECT_TIMEOUT
from ._results import Generation, Score
from ._vectors import EmbedOptions, Vectors

if TYPE_CHECKING:
    from ray.data import Dataset
    from typing_extensions import Unpack

__all__ = ["chat", "embed", "score"]

CONNECT_PAUSE = 0.25  # seconds

TOTALS = {"count": pa.int64(), "total": pa.float64(), "perplexity": pa.float64()}
PER_TOKEN = {"tokens": pa.int32(), "offsets": pa.list_(pa.int64()), "logprobs": pa.float32()}
STATS = {"rank": pa.int32(), "entropy": pa.float32(), "variance": pa.float32()}
CANDIDATES = pa.list_(pa.struct({"id": pa.int32(), "value": pa.float32()}))
TOOL_CALL = {"id": pa.string(), "name": pa.string(), "arguments": pa.string()}
REPLY = {
    "text": pa.string(),
    "reasoning": pa.string(),
    "tool_calls": pa.list_(pa.struct(TOOL_CALL)),
    "finish_reason": pa.string(),
    "prompt_tokens": pa.int64(),
    "tokens": pa.list_(pa.int32()),
    "seed": pa.uint64(),
}


def score(
    dataset: Dataset,
    column: str = "text",
    *,
    context_column: str | None = None,
    into: str = "score",
    per_token: bool = False,
    batch_size: int = 4096,
    client_args: Mapping[str, Any] | None = None,
    ray_args: Mapping[str, Any] | None = None,
    **options: Unpack[ScoreOptions],
) -> Dataset:
    """Adds the struct column `into`, with the score of the text or the token ids in `column`.

    Its fields are those that `tensorctl score` writes. A row that cannot be scored has `error`.
    The job fails with "model_changed" unless every task finds the same model.
    `client_args` go to the `Client` of each task, and `ray_args` to `Dataset.map_batches`.
    """
    fields = _fields(per_token, options)
    stage = _Scoring(column, into, dict(client_args or {}), context_column, fields, options)
    return dataset.map_batches(
        stage.tensord_score, batch_format="pyarrow", batch_size=batch_size, **(ray_args or {})
    )


def embed(
    dataset: Dataset,
    column: str = "text",
    *,
    into: str = "embedding",
    batch_size: int = 16384,
    client_args: Mapping[str, Any] | None = None,
    ray_args: Mapping[str, Any] | None = None,
    **options: Unpack[EmbedOptions],
) -> Dataset:
    """Adds the column `into`, with the vector of the text or the token ids in `column`.

    A row that cannot be embedded has null there, and the reason in the column `into` + "_error".
    The rest is as in `score`.
    """
    stage = _Embedding(column, into, dict(client_args or {}), options)
    return dataset.map_batches(
        stage.tensord_embed, batch_format="pyarrow", batch_size=batch_size, **(ray_args or {})
    )


def chat(
    dataset: Dataset,
    column: str = "messages",
    *,
    into: str = "reply",
    batch_size: int = 1024,
    client_args: Mapping[str, Any] | None = None,
    ray_args: Mapping[str, Any] | None = None,
    **options: Unpack[ChatOptions],
) -> Dataset:
    """Adds the struct column `into`, with the reply to the messages or the one text in `column`.

    Its fields are named as in `Client.chat`'s result. The rest is as in `score`.
    """
    fields = dict(REPLY)
    if options.get("logprobs") or options.get("top_logprobs"):
        fields["logprobs"] = pa.list_(pa.float32())
    if options.get("top_logprobs"):
        fields["top_logprobs"] = pa.list_(CANDIDATES)
    stage = _Chatting(column, into, dict(client_args or {}), fields, options)
    return dataset.map_batches(
        stage.tensord_chat, batch_format="pyarrow", batch_size=batch_size, **(ray_args or {})
    )


def _fields(per_token: bool, options: ScoreOptions) -> dict[str, pa.DataType]:
    """The types are given, or blocks whose values are all null would not match the rest."""
    lists: dict[str, pa.DataType] = {}
    for name in options.get("stats") or ():
        if name not in STATS:
            raise ValueError(f"stats has {name!r}; it takes a list of {', '.join(STATS)}")
        lists[name] = STATS[name]
    if options.get("top_logprobs"):
        lists["top_logprobs"] = CANDIDATES
    if per_token or lists:
        lists = PER_TOKEN | lists
    return TOTALS | {name: pa.list_(item) for name, item in lists.items()}


class _FirstModels:
    """An actor that remembers, for each stage, the fingerprint that its first task found."""

    def __init__(self) -> None:
        self._fingerprints: dict[str, str] = {}

    def offer(self, stage: str, fingerprint: str) -> str:
        return self._fingerprints.setdefault(stage, fingerprint)


@lru_cache(maxsize=1)
def _first_models(node: str, job: str) -> Any:
    """One for each job. It runs on the driver's node, so that the job can lose any other."""
    here = NodeAffinitySchedulingStrategy(node, soft=True)
    return ray.remote(_FirstModels).options(num_cpus=0, scheduling_strategy=here).remote()


def _job_models() -> Any:
    context = ray.get_runtime_context()
    return _first_models(context.get_node_id(), context.get_job_id())


def _reason(error: Error) -> str:
    """Raises what is not the fault of one row."""
    if error.code not in BAD_DOCUMENT:
        raise error
    return error.message


def _records(
    method: str,
    outcomes: Iterable[Score | Generation | Error],
    fingerprint: str,
    fields: dict[str, pa.DataType],
) -> pa.Array:
    """A struct for each outcome, with its `fields` or its `error`."""
    records: list[dict[str, Any]] = []
    for outcome in outcomes:
        if isinstance(outcome, Error):
            records.append({"error": _reason(outcome)})
            continue
        require_same_model(method, fingerprint, outcome.fingerprint)
        record = {name: getattr(outcome, name) for name in fields}
        if "tool_calls" in record:
            record["tool_calls"] = list(map(asdict, record["tool_calls"]))
        records.append(record)
    return pa.array(records, pa.struct(fields | {"error": pa.string()}))


def _without_nulls(value: Any) -> Any:
    """Arrow gives each struct of a column every field that any has. A template would see those."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class _Stage:
    """Ray names a stage after the method that it is given."""

    column: str
    into: str
    client_args: dict[str, Any]
    first_models: Any = field(default_factory=_job_models, kw_only=True)
    id: str = field(default_factory=lambda: uuid.uuid4().hex, kw_only=True)

    def _agree_on(self, method: str, fingerprint: str) -> None:
        first = ray.get(self.first_models.offer.remote(self.id, fingerprint))
        require_same_model(method, first, fingerprint)

    def _check_columns(self, batch: pa.Table, read: list[str | None], added: list[str]) -> None:
        names = batch.column_names
        for name in read:
            if name is not None and name not in names:
                raise ValueError(f"the dataset has no column {name!r}, only {names}")
        for name in added:
            if name in names:
                raise ValueError(f"the dataset has a column {name!r}; name another with into=")

    def _connect(self) -> Client:
        """A task may begin while its node's daemon is restarting."""
        deadline = time.monotonic() + self.client_args.get("reconnect_timeout", RECONNECT_TIMEOUT)
        while True:
            try:
                return Client(**self.client_args)
            except Unavailable as error:
                if time.monotonic() >= deadline:
                    raise Unavailable(f"on {socket.gethostname()}, {error.message}") from None
            time.sleep(CONNECT_PAUSE)


@dataclass(frozen=True)
class _Scoring(_Stage):
    context_column: str | None
    fields: dict[str, pa.DataType]
    options: ScoreOptions

    def tensord_score(self, batch: pa.Table) -> pa.Table:
        self._check_columns(batch, [self.column, self.context_column], [self.into])
        with self._connect() as client:
            # This also keeps a bad option from being blamed on every row.
            fingerprint = client.score([0], **self.options).fingerprint
            self._agree_on("score", fingerprint)
            scores = client.score_many(self._documents(batch), return_errors=True, **self.options)
            return batch.append_column(
                self.into, _records("score", scores, fingerprint, self.fields)
            )

    def _documents(self, batch: pa.Table) -> list[dict[str, Any]]:
        columns = {"prompt": self.column, "context": self.context_column}
        table = pa.table({key: batch[name] for key, name in columns.items() if name is not None})
        return list(table.to_pylist())


@dataclass(frozen=True)
class _Embedding(_Stage):
    options: EmbedOptions

    def tensord_embed(self, batch: pa.Table) -> pa.Table:
        error_column = f"{self.into}_error"
        self._check_columns(batch, [self.column], [self.into, error_column])
        with self._connect() as client:
            trial = client.embed([[0]], **self.options)
            self._agree_on("embed", trial.fingerprint)
            outcomes = client.embed_many(
                batch[self.column].to_pylist(),
                return_errors=True,
                fingerprint=trial.fingerprint,
                **self.options,
            )
            vectors: list[Vectors | None] = []
            reasons: list[str | None] = []
            for each in outcomes:
                vectors.append(None if isinstance(each, Error) else each)
                reasons.append(_reason(each) if isinstance(each, Error) else None)
        batch = batch.append_column(self.into, pa.array(vectors, pa.list_(pa.float32())))
        return batch.append_column(error_column, pa.array(reasons, pa.string()))


@dataclass(frozen=True)
class _Chatting(_Stage):
    fields: dict[str, pa.DataType]
    options: ChatOptions

    def tensord_chat(self, batch: pa.Table) -> pa.Table:
        self._check_columns(batch, [self.column], [self.into])
        with self._connect() as client:
            fingerprint = client.chat("Hello", **self._for_a_short_reply()).fingerprint
            self._agree_on("chat", fingerprint)
            conversations = _without_nulls(batch[self.column].to_pylist())
            replies = client.chat_many(conversations, return_errors=True, **self.options)
            return batch.append_column(
                self.into, _records("chat", replies, fingerprint, self.fields)
            )

    def _for_a_short_reply(self) -> ChatOptions:
        """Options that are as valid or invalid as the caller's."""
        shortest = self.options.get("min_tokens") or 1
        given = self.options.get("max_tokens")
        return self.options | {"max_tokens": shortest if given is None else min(given, shortest)}
