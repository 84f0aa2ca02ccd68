"""The queue of `score_many`, which has a call for each document."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from ._call_queue import CallQueue, Entry, size_of
from ._errors import Error
from ._options import Prompt, with_wire_steering
from ._packed import asking_for_packed
from ._results import Score

# A prompt, or one call's own arguments, such as {"prompt": " Paris", "context": "It is in"}.
Document: TypeAlias = Prompt | Mapping[str, Any]

MAX_CALLS = 1024
MAX_SIZE = 1 << 20  # characters, which is about 250,000 tokens of prose
# Several long documents are open at once, so that the next ones are tokenized while one runs.
LONG_DOCUMENTS = 16


class ScoreQueue(CallQueue[Score]):
    method = "score"

    @property
    def has_room(self) -> bool:
        count = len(self._entries)
        most = MAX_SIZE * (LONG_DOCUMENTS if count < LONG_DOCUMENTS else 1)
        return count < self._max_calls and self._size < most

    def push(self, document: Document) -> None:
        own = document if isinstance(document, Mapping) else {"prompt": document}
        self._options = with_wire_steering(self._options)  # only the first time changes it
        args = asking_for_packed({**self._options, **with_wire_steering(own)})
        top = args.get("top_logprobs")
        scored = str(args["messages"]) if args.get("messages") else args.get("prompt")
        size = size_of(scored) * (1 + (max(top, 0) if isinstance(top, int) else 0))
        self._append(Entry(args, size + size_of(args.get("context"))))

    def pop(self, return_errors: bool) -> Iterable[Score | Error]:
        args, call = self._take_first()
        if return_errors and call.error is not None and not call.is_cut_off:
            return (call.error,)
        score = Score.from_wire(call.outcome())
        self._check_model(args, score.fingerprint)
        return (score,)
