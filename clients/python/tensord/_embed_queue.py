"""The queue of `embed_many`, which has a call for each batch of documents."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from numbers import Number
from typing import Any

from ._call_queue import BAD_DOCUMENT, CallQueue, Entry, require_positive, size_of
from ._channel import Channel
from ._errors import Error
from ._options import Prompt
from ._session import Call
from ._vectors import Embeddings, Vectors

MAX_BATCHES = 8
BATCH_SIZE = 512
BATCH_CHARACTERS = 1 << 18  # a batch of long documents ends sooner


class EmbedQueue(CallQueue[Vectors]):
    method = "embed"

    def __init__(
        self,
        connection: Channel,
        options: Mapping[str, Any],
        max_calls: int,
        batch_size: int,
        fingerprint: str | None,
    ) -> None:
        super().__init__(connection, options, max_calls)
        require_positive("batch_size", batch_size)
        if "keep" in options:
            raise TypeError("embed_many gives numpy arrays; for keep, use embed")
        if fingerprint is not None:
            self._fingerprints[options.get("model")] = fingerprint
        self._batch_size = batch_size
        self._batch: list[Prompt] = []
        self._characters = 0  # in that
        self._done = 0  # documents

    @property
    def has_room(self) -> bool:
        return len(self._entries) < self._max_calls

    def push(self, document: Prompt) -> None:
        is_text = isinstance(document, str)
        if not is_text and isinstance(document, Number):
            self._refuse_number()
            return
        self._batch.append(document if is_text else copy(document))  # its source may reuse it
        self._characters += len(document) if is_text else size_of(document)
        if len(self._batch) >= self._batch_size or self._characters >= BATCH_CHARACTERS:
            self.flush()

    def flush(self) -> None:
        batch, size = self._batch, self._characters
        self._batch, self._characters = [], 0
        if batch:
            self._append(Entry({**self._options, "inputs": batch}, size))

    def pop(self, return_errors: bool) -> Iterable[Vectors | Error]:
        args, call = self._take_first()
        inputs, first = args["inputs"], self._done
        error = None if call.is_cut_off else call.error

        # One bad document fails its whole call, so each is then sent alone.
        if error is not None and error.code in BAD_DOCUMENT and len(inputs) > 1:
            self._put_first([Entry(args | {"inputs": [each]}, size_of(each)) for each in inputs])
            return ()
        self._done += len(inputs)
        if error is None:
            vectors: Vectors = Embeddings.from_wire(self._result_of(args, call)).embeddings
            return vectors
        message = error.message.replace("inputs[0]", f"documents[{first}]")
        if not return_errors:
            raise Error(error.code, message)
        return [Error(error.code, message) for _ in inputs]

    def _refuse_number(self) -> None:
        """The daemon would take a batch of numbers for the ids of one document."""
        message = "inputs[0] is a number, expected a string or a list of token ids"
        failed = Call()
        failed.finish(Error("invalid_argument", message))
        self.flush()
        self._append(Entry({"inputs": [None]}, 0, failed))
