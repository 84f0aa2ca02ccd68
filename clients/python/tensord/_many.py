"""The blocking client's `score_many`, `embed_many` and `chat_many`."""

from __future__ import annotations

import time
from collections.abc import Generator, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from ._call_queue import CallQueue, R, is_busy, require_many
from ._chat_queue import MAX_CHATS, ChatQueue
from ._connection import Connection
from ._embed_queue import BATCH_SIZE, MAX_BATCHES, EmbedQueue
from ._errors import Error
from ._options import ChatOptions, Messages, Prompt, ScoreOptions
from ._results import Generation, Score
from ._score_queue import MAX_CALLS, Document, ScoreQueue
from ._vectors import EmbedOptions, Vectors

if TYPE_CHECKING:
    from typing_extensions import Unpack

Conversations: TypeAlias = Iterable[Messages]
Documents: TypeAlias = Iterable[Document]
Prompts: TypeAlias = Iterable[Prompt]


class ManyCalls:
    """The part of `Client` that works through corpora."""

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
        require_many("score", documents)
        queue = ScoreQueue(self._connection, options, max_calls)
        return self._outcomes(documents, queue, return_errors)

    @overload
    def embed_many(
        self,
        documents: Prompts,
        *,
        return_errors: Literal[False] = False,
        batch_size: int = BATCH_SIZE,
        max_calls: int = MAX_BATCHES,
        fingerprint: str | None = None,
        **options: Unpack[EmbedOptions],
    ) -> Generator[Vectors, None, None]: ...

    @overload
    def embed_many(
        self,
        documents: Prompts,
        *,
        return_errors: bool,
        batch_size: int = BATCH_SIZE,
        max_calls: int = MAX_BATCHES,
        fingerprint: str | None = None,
        **options: Unpack[EmbedOptions],
    ) -> Generator[Vectors | Error, None, None]: ...

    def embed_many(
        self,
        documents: Prompts,
        *,
        return_errors: bool = False,
        batch_size: int = BATCH_SIZE,
        max_calls: int = MAX_BATCHES,
        fingerprint: str | None = None,
        **options: Unpack[EmbedOptions],
    ) -> Generator[Vectors | Error, None, None]:
        """Yields the vector of each document, in order, as `score_many` yields scores.

        It reads at most `max_calls` batches of `batch_size` ahead. With `fingerprint`, it raises
        unless the model has that one, as when vectors are added to earlier ones.
        """
        require_many("embed", documents)
        queue = EmbedQueue(self._connection, options, max_calls, batch_size, fingerprint)
        return self._outcomes(documents, queue, return_errors)

    @overload
    def chat_many(
        self,
        conversations: Conversations,
        *,
        return_errors: Literal[False] = False,
        max_calls: int = MAX_CHATS,
        **options: Unpack[ChatOptions],
    ) -> Generator[Generation, None, None]: ...

    @overload
    def chat_many(
        self,
        conversations: Conversations,
        *,
        return_errors: bool,
        max_calls: int = MAX_CHATS,
        **options: Unpack[ChatOptions],
    ) -> Generator[Generation | Error, None, None]: ...

    def chat_many(
        self,
        conversations: Conversations,
        *,
        return_errors: bool = False,
        max_calls: int = MAX_CHATS,
        **options: Unpack[ChatOptions],
    ) -> Generator[Generation | Error, None, None]:
        """Yields the reply to each conversation, in order, as `score_many` yields scores.

        A conversation is what `chat` takes: a list of messages, or one string of the user's.
        """
        require_many("chat", conversations)
        queue = ChatQueue(self._connection, options, max_calls)
        return self._outcomes(conversations, queue, return_errors)

    def _outcomes(
        self, documents: Iterable[Any], queue: CallQueue[R], return_errors: bool
    ) -> Generator[R | Error, None, None]:
        source = iter(documents)
        ending: Exception | None = None  # of the source; raised after the results before it
        try:
            while True:
                while ending is None and queue.has_room:
                    try:
                        document = next(source)
                    except Exception as error:
                        ending = error
                        queue.flush()
                    else:
                        queue.push(document)
                if not queue:
                    break
                self._wait_for_first(queue)
                yield from queue.pop(return_errors)
        finally:
            queue.close()
        if ending is not None and not isinstance(ending, StopIteration):
            raise ending

    def _wait_for_first(self, queue: CallQueue[R]) -> None:
        while True:
            self._connection.wait(first := queue.first())
            if not is_busy(first):
                return
            for call in queue.calls:  # they may hold what the first one needs
                self._connection.wait(call)
            time.sleep(queue.back_off())
