"""Calls that an AsyncClient has sent, and that may not have ended."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

from ._async_connection import AsyncConnection
from ._base_calls import BasePending, BaseStream
from ._results import Chunk, Generation
from ._session import cancel_outcome


class AsyncPending(BasePending[AsyncConnection]):
    """A call that `AsyncClient.submit` has sent. Awaiting it is the same as awaiting `result`."""

    __slots__ = ()

    async def result(self, timeout: float | None = None) -> Any:
        """Waits for the result as the daemon sent it, or raises the call's `Error`.

        After `timeout` seconds it raises TimeoutError, and the call stays open.
        """
        await self._connection.wait(self._call, timeout)
        return self._call.outcome()

    async def cancel(self) -> bool:
        """Returns whether the call was still open. If so, `result` raises "cancelled"."""
        request = self._connection.cancel(self._call)
        await self._connection.wait(request)
        return cancel_outcome(request, self._call)

    def __await__(self) -> Generator[Any, None, Any]:
        return self.result().__await__()


class AsyncStream(BaseStream[AsyncConnection]):
    """The chunks of one generation. Closing it early, or dropping it, cancels the call."""

    def __aiter__(self) -> AsyncStream:
        return self

    async def __anext__(self) -> Chunk:
        call = self._call
        while call.chunks is not None:
            if call.chunks:
                return Chunk.from_wire(call.chunks.popleft())
            if call.done:
                call.outcome()
                break
            await self._connection.wait(call, for_chunk=True)
        raise StopAsyncIteration

    async def result(self) -> Generation:
        """The whole generation. It waits for the end, and raises "cancelled" if `close` won."""
        return Generation.from_wire(await AsyncPending(self._connection, self._call))

    async def __aenter__(self) -> AsyncStream:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
