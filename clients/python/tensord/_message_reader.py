"""Turns bytes into messages.

A score has a dozen Python objects for each token. If they pile up in replies that wait for their
turn, the garbage collector's searches take several times as long as making them. So such a result
can stay packed until its caller takes it.
"""

import gc
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgpack

# What precedes the result in a response that has no error. The group is its id.
SUCCESS = re.compile(rb"\x94\x01([\x00-\x7f]|\xcc.|\xcd..|\xce....)\xc0", re.DOTALL)


@dataclass(slots=True)
class PackedResult:
    data: memoryview

    def unpack(self, *, tuples: bool) -> Any:
        return msgpack.unpackb(self.data, use_list=not tuples, strict_map_key=False)


@contextmanager
def collector_paused() -> Iterator[None]:
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


class MessageReader:
    def __init__(self) -> None:
        self.expects_packed = False  # most of the results to come are wanted packed
        self._copy: bytearray | None = None  # of the bytes not taken, while results may stay packed
        self._was_interrupted = False
        self._start()

    def _start(self) -> None:
        # 0 lifts the default limit of 100 MiB, which replies may pass.
        self._unpacker = msgpack.Unpacker(max_buffer_size=0, strict_map_key=False)
        self._bytes_fed = self._bytes_taken = 0

    def read(self, data: memoryview, wants_packed: Callable[[int], bool]) -> Iterator[Any]:
        """The messages that `data` completes. A result may be packed if its id wants that."""
        if self._bytes_taken == self._bytes_fed and not self._was_interrupted:
            self._copy = bytearray() if self.expects_packed else None
        if self._copy is None:
            self._feed(data)
            for message in self._unpacker:
                self._bytes_taken = self._unpacker.tell()
                yield message
            return
        for message in self._cut_messages(self._copy, data):
            head = SUCCESS.match(message)
            if head and wants_packed(id := msgpack.unpackb(head[1])):
                yield 1, id, None, PackedResult(memoryview(message)[head.end() :])
            else:
                yield msgpack.unpackb(message, strict_map_key=False)

    def _feed(self, data: memoryview | bytearray) -> None:
        self._bytes_fed += len(data)
        self._unpacker.feed(data)

    def _cut_messages(self, copy: bytearray, data: memoryview) -> Iterator[bytearray]:
        """Ctrl-C may leave the unpacker anywhere, and it then starts again from the copy."""
        if self._was_interrupted:
            self._start()
            self._feed(copy)
        self._was_interrupted = True
        copy += data
        self._feed(data)
        with suppress(msgpack.OutOfData):
            while True:
                self._unpacker.skip()
                size = self._unpacker.tell() - self._bytes_taken
                message = copy[:size]
                del copy[:size]
                self._bytes_taken += size
                yield message
        self._was_interrupted = False
