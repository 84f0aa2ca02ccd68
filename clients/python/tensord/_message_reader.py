"""Turns bytes into messages.

A score is mostly pairs, which its caller gets as tuples. To make lists first, and to let the
garbage collector search them while they pile up, takes several times as long as to read them.
"""

import gc
from collections.abc import Callable, Iterator
from typing import Any

import msgpack


def _with_lists(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_with_lists(item) for item in value]
    if isinstance(value, dict):
        return {key: _with_lists(item) for key, item in value.items()}
    return value


class MessageReader:
    def __init__(self) -> None:
        self.wants_tuples = False  # most of what is to come will take them
        self._start(makes_tuples=False)

    def _start(self, makes_tuples: bool) -> None:
        # 0 lifts the default limit of 100 MiB, which replies may pass.
        self._unpacker = msgpack.Unpacker(
            max_buffer_size=0, strict_map_key=False, use_list=not makes_tuples
        )
        self._makes_tuples = makes_tuples
        self._bytes_fed = self._bytes_taken = 0

    def read(self, data: memoryview, takes_tuples: Callable[[Any], bool]) -> Iterator[Any]:
        """The messages that `data` completes. Their arrays are lists, unless they take tuples."""
        if self.wants_tuples != self._makes_tuples and self._bytes_taken == self._bytes_fed:
            self._start(self.wants_tuples)
        self._bytes_fed += len(data)
        self._unpacker.feed(data)
        for message in iter(self._next_uncollected, ...) if self._makes_tuples else self._unpacker:
            self._bytes_taken = self._unpacker.tell()
            needs_lists = self._makes_tuples and not takes_tuples(message)
            yield _with_lists(message) if needs_lists else message

    def _next_uncollected(self) -> Any:
        was_enabled = gc.isenabled()
        try:
            gc.disable()
            return next(self._unpacker, ...)
        finally:
            if was_enabled:
                gc.enable()
