"""What the open calls of both clients share: all that does not wait."""

from __future__ import annotations

from typing import Generic, TypeVar

from ._channel import Channel
from ._session import Call

C = TypeVar("C", bound=Channel)


class OpenCall(Generic[C]):
    __slots__ = ("_call", "_connection")

    def __init__(self, connection: C, call: Call) -> None:
        self._connection = connection
        self._call = call


class BasePending(OpenCall[C]):
    __slots__ = ()

    @property
    def id(self) -> int:
        """The call's id, which a retry keeps."""
        return self._call.id


class BaseStream(OpenCall[C]):
    def close(self) -> None:
        """Ends the iteration, and cancels the call if it is still open. It does not wait."""
        if self._call.chunks is not None:
            self._call.chunks = None
            self._connection.abandon(self._call)

    def __del__(self) -> None:
        self.close()
