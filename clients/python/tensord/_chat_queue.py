"""The queue of `chat_many`, which has a call for each conversation."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy

from ._call_queue import CallQueue, Entry
from ._errors import Error
from ._options import Messages, wire_args
from ._results import Generation

MAX_CHATS = 1024
MAX_SIZE = 1 << 24  # characters


class ChatQueue(CallQueue[Generation]):
    method = "chat"

    @property
    def has_room(self) -> bool:
        return len(self._entries) < self._max_calls and self._size < MAX_SIZE

    def push(self, document: Messages) -> None:
        self._options = wire_args(self._options)  # only the first time changes it
        args = wire_args(self._options, messages=deepcopy(document))  # its source may reuse it
        self._append(Entry(args, len(str(document))))

    def pop(self, return_errors: bool) -> Iterable[Generation | Error]:
        args, call = self._take_first()
        if return_errors and call.error is not None and not call.is_cut_off:
            return (call.error,)
        return (Generation.from_wire(self._result_of(args, call)),)
