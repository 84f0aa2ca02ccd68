"""A Ray Data stage that scores a dataset with the daemon on each node. It needs tensord[ray]."""

from __future__ import annotations

import socket
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ._client import Client
from ._errors import Error, Unavailable
from ._options import ScoreOptions
from ._reconnect import RECONNECT_TIMEOUT
from ._results import Score
from ._score_queue import require_same_model

if TYPE_CHECKING:
    from ray.data import Dataset
    from typing_extensions import Unpack

__all__ = ["score"]

BAD_ROW = ("invalid_argument", "too_large")  # the codes of a failure that leaves other rows alone
CONNECT_PAUSE = 0.25  # seconds

TOTALS = {"count": pa.int64(), "total": pa.float64(), "perplexity": pa.float64()}
PER_TOKEN = {"tokens": pa.int32(), "offsets": pa.list_(pa.int64()), "logprobs": pa.float32()}
STATS = {"rank": pa.int32(), "entropy": pa.float32(), "variance": pa.float32()}
CANDIDATES = pa.list_(pa.struct({"id": pa.int32(), "value": pa.float32()}))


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
    context = ray.get_runtime_context()
    models = _first_models(context.get_node_id(), context.get_job_id())
    stage = _Stage(column, context_column, into, fields, dict(client_args or {}), options, models)
    return dataset.map_batches(
        stage.tensord_score, batch_format="pyarrow", batch_size=batch_size, **(ray_args or {})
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


@dataclass(frozen=True)
class _Stage:
    column: str
    context_column: str | None
    into: str
    fields: dict[str, pa.DataType]
    client_args: dict[str, Any]
    options: ScoreOptions
    first_models: Any
    id: str = field(default_factory=lambda: uuid.uuid4().hex)

    def tensord_score(self, batch: pa.Table) -> pa.Table:
        """Ray names the stage after this method."""
        self._check_columns(batch.column_names)
        with self._connect() as client:
            # This also keeps a bad option from being blamed on every row.
            found = client.score([0], **self.options).fingerprint
            fingerprint = ray.get(self.first_models.offer.remote(self.id, found))
            require_same_model(fingerprint, found)
            scores = client.score_many(self._documents(batch), return_errors=True, **self.options)
            records = [self._record(each, fingerprint) for each in scores]
        record_type = pa.struct(self.fields | {"error": pa.string()})
        return batch.append_column(self.into, pa.array(records, record_type))

    def _check_columns(self, names: list[str]) -> None:
        for name in (self.column, self.context_column):
            if name is not None and name not in names:
                raise ValueError(f"the dataset has no column {name!r}, only {names}")
        if self.into in names:
            raise ValueError(f"the dataset has a column {self.into!r}; name another with into=")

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

    def _documents(self, batch: pa.Table) -> list[dict[str, Any]]:
        columns = {"prompt": self.column, "context": self.context_column}
        table = pa.table({key: batch[name] for key, name in columns.items() if name is not None})
        return list(table.to_pylist())

    def _record(self, outcome: Score | Error, fingerprint: str) -> dict[str, Any]:
        if isinstance(outcome, Score):
            require_same_model(fingerprint, outcome.fingerprint)
            return {name: getattr(outcome, name) for name in self.fields}
        if outcome.code in BAD_ROW:
            return {"error": outcome.message}
        raise outcome
