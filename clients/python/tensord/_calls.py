"""Calls that have been sent, and may not have ended."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ._base_calls import BasePending, BaseStream
from ._connection import Connection
from ._results import Chunk, Generation
from ._session import cancel_outcome


class Pending(BasePending[Connection]):
    """A call that `Client.submit` has sent. Results may be collected in any order."""

    __slots__ = ()

    def result(self, timeout: float | None = None) -> Any:
        """Waits for the result as the daemon sent it, or raises the call's `Error`.

        After `timeout` seconds it raises TimeoutError, and the call stays open.
        """
        self._connection.wait(self._call, timeout)
        return self._call.outcome()

    def cancel(self) -> bool:
        """Returns whether the call was still open. If so, `result` raises "cancelled"."""
        request = self._connection.cancel(self._call)
        self._connection.wait(request)
        return cancel_outcome(request, self._call)


class Stream(BaseStream[Connection]):
    """The chunks of one generation. Closing it early, or dropping it, cancels the call."""

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Chunk:
        call = self._call
        if call.chunks is None:
            raise StopIteration
        if not call.chunks:
            self._connection.wait(call, for_chunk=True)
        if call.chunks:
            return Chunk.from_wire(call.chunks.popleft())
        call.outcome()
        raise StopIteration

    @cached_property
    def result(self) -> Generation:
        """The whole generation. It waits for the end, and raises "cancelled" if `close` won."""
        return Generation.from_wire(Pending(self._connection, self._call).result())

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
