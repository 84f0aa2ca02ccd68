"""The blocking client's `score_many`."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Literal, TypeAlias, overload

from ._connection import Connection
from ._errors import Error
from ._options import ScoreOptions
from ._results import Score
from ._score_queue import MAX_CALLS, Document, ScoreQueue, is_busy, require_many

if TYPE_CHECKING:
    from typing_extensions import Unpack

Documents: TypeAlias = Iterable[Document]


class ScoresMany:
    """The part of `Client` that scores corpora."""

    _connection: Connection

    @overload
    def score_many(
        self,
        documents: Documents,
        *,
        return_errors: Literal[False] = False,
        max_calls: int = MAX_CALLS,
        **options: Unpack[ScoreOptions],
    ) -> Generator[Score, None, None]: ...

    @overload
    def score_many(
        self,
        documents: Documents,
        *,
        return_errors: bool,
        max_calls: int = MAX_CALLS,
        **options: Unpack[ScoreOptions],
    ) -> Generator[Score | Error, None, None]: ...

    def score_many(
        self,
        documents: Documents,
        *,
        return_errors: bool = False,
        max_calls: int = MAX_CALLS,
        **options: Unpack[ScoreOptions],
    ) -> Generator[Score | Error, None, None]:
        """Yields the score of each document, in order, reading at most `max_calls` ahead.

        A document is a prompt, or a dict of `score`'s arguments that override `options`. One that
        fails raises its Error in its turn, or with `return_errors` yields it. A daemon that
        stays away always raises, and so does a change of model. "busy" is retried. Closing the
        generator cancels its calls.
        """
        require_many(documents)
        queue = ScoreQueue(self._connection, options, max_calls)
        return self._scores(documents, queue, return_errors)

    def _scores(
        self, documents: Documents, queue: ScoreQueue, return_errors: bool
    ) -> Generator[Score | Error, None, None]:
        source = iter(documents)
        ending: Exception | None = None  # of the source; raised after the results before it
        try:
            while True:
                while ending is None and queue.has_room:
                    try:
                        document = next(source)
                    except Exception as error:
                        ending = error
                    else:
                        queue.push(document)
                if not queue:
                    break
                self._wait_for_first(queue)
                yield queue.pop(return_errors)
        finally:
            queue.close()
        if ending is not None and not isinstance(ending, StopIteration):
            raise ending

    def _wait_for_first(self, queue: ScoreQueue) -> None:
        while True:
            self._connection.wait(first := queue.first())
            if not is_busy(first):
                return
            for call in queue.calls:  # they may hold what the first one needs
                self._connection.wait(call)
            time.sleep(queue.back_off())
