"""The asyncio client's `score_many`, `embed_many` and `chat_many`."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from ._async_connection import AsyncConnection
from ._call_queue import CallQueue, R, is_busy, require_many
from ._chat_queue import MAX_CHATS, ChatQueue
from ._embed_queue import BATCH_SIZE, MAX_BATCHES, EmbedQueue
from ._errors import Error
from ._options import ChatOptions, Messages, Prompt, ScoreOptions
from ._results import Generation, Score
from ._score_queue import MAX_CALLS, Document, ScoreQueue
from ._vectors import EmbedOptions, Vectors

if TYPE_CHECKING:
    from typing_extensions import Unpack

Conversations: TypeAlias = Iterable[Messages] | AsyncIterable[Messages]
Documents: TypeAlias = Iterable[Document] | AsyncIterable[Document]
Prompts: TypeAlias = Iterable[Prompt] | AsyncIterable[Prompt]


class _AsyncView:
    """An iterable for `async for`. Unlike an asynchronous generator, it needs no closing."""

    def __init__(self, documents: Iterable[Any]) -> None:
        self._source = iter(documents)

    def __aiter__(self) -> _AsyncView:
        return self

    async def __anext__(self) -> Any:
        try:
            return next(self._source)
        except StopIteration:
            raise StopAsyncIteration from None


class AsyncManyCalls:
    """The part of `AsyncClient` that works through corpora."""

    @property
    def _connection(self) -> AsyncConnection:
        raise NotImplementedError

    @overload
    def score_many(
        self,
        documents: Documents,
        *,
        return_errors: Literal[False] = False,
        max_calls: int = MAX_CALLS,
        **options: Unpack[ScoreOptions],
    ) -> AsyncGenerator[Score, None]: ...

    @overload
    def score_many(
        self,
        documents: Documents,
        *,
        return_errors: bool,
        max_calls: int = MAX_CALLS,
        **options: Unpack[ScoreOptions],
    ) -> AsyncGenerator[Score | Error, None]: ...

    def score_many(
        self,
        documents: Documents,
        *,
        return_errors: bool = False,
        max_calls: int = MAX_CALLS,
        **options: Unpack[ScoreOptions],
    ) -> AsyncGenerator[Score | Error, None]:
        """As `Client.score_many`, for `async for`. `aclose` cancels its calls."""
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
    ) -> AsyncGenerator[Vectors, None]: ...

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
    ) -> AsyncGenerator[Vectors | Error, None]: ...

    def embed_many(
        self,
        documents: Prompts,
        *,
        return_errors: bool = False,
        batch_size: int = BATCH_SIZE,
        max_calls: int = MAX_BATCHES,
        fingerprint: str | None = None,
        **options: Unpack[EmbedOptions],
    ) -> AsyncGenerator[Vectors | Error, None]:
        """As `Client.embed_many`, for `async for`. `aclose` cancels its calls."""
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
    ) -> AsyncGenerator[Generation, None]: ...

    @overload
    def chat_many(
        self,
        conversations: Conversations,
        *,
        return_errors: bool,
        max_calls: int = MAX_CHATS,
        **options: Unpack[ChatOptions],
    ) -> AsyncGenerator[Generation | Error, None]: ...

    def chat_many(
        self,
        conversations: Conversations,
        *,
        return_errors: bool = False,
        max_calls: int = MAX_CHATS,
        **options: Unpack[ChatOptions],
    ) -> AsyncGenerator[Generation | Error, None]:
        """As `Client.chat_many`, for `async for`. `aclose` cancels its calls."""
        require_many("chat", conversations)
        queue = ChatQueue(self._connection, options, max_calls)
        return self._outcomes(conversations, queue, return_errors)

    async def _outcomes(
        self,
        documents: Iterable[Any] | AsyncIterable[Any],
        queue: CallQueue[R],
        return_errors: bool,
    ) -> AsyncGenerator[R | Error, None]:
        source = aiter(documents if isinstance(documents, AsyncIterable) else _AsyncView(documents))
        ending: Exception | None = None
        try:
            while True:
                while ending is None and queue.has_room:
                    try:
                        document = await anext(source)
                    except Exception as error:
                        ending = error
                        queue.flush()
                    else:
                        queue.push(document)
                if not queue:
                    break
                await self._wait_for_first(queue)
                for outcome in queue.pop(return_errors):
                    yield outcome
        finally:
            queue.close()
        if ending is not None and not isinstance(ending, StopAsyncIteration):
            raise ending

    async def _wait_for_first(self, queue: CallQueue[R]) -> None:
        while True:
            await self._connection.wait(first := queue.first())
            if not is_busy(first):
                return
            for call in queue.calls:
                await self._connection.wait(call)
            await asyncio.sleep(queue.back_off())
