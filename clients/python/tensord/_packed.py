"""Reads the lists of a score, which the daemon sends as bytes if it is asked to."""

from __future__ import annotations

import gc
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def asking_for_packed(args: Mapping[str, Any]) -> dict[str, Any]:
    return {**args, "packed": True}


@contextmanager
def _collector_paused() -> Iterator[None]:
    """The garbage collector's searches would take longer than making the objects."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()


def numbers(data: Any, code: Literal["i", "f"], unscored: int = 0) -> Any:
    """What is not bytes, such as a list, stays as it is."""
    if not isinstance(data, bytes):
        return data
    items: list[Any] = memoryview(data).cast(code).tolist()
    items[:unscored] = [None] * unscored
    return items


def spans(data: bytes) -> list[tuple[int, int]]:
    ends = iter(memoryview(data).cast("I").tolist())
    with _collector_paused():
        return list(zip(ends, ends, strict=True))


@dataclass(frozen=True)
class PackedTop:
    """The same number of candidates for each token, each an id and a value."""

    data: bytes
    tokens: int

    @property
    def _width(self) -> int:
        return len(self.data) // 8 // max(self.tokens, 1)

    def rows(self) -> list[list[tuple[int, float]] | None]:
        pairs = struct.iter_unpack("if", self.data)
        with _collector_paused():
            rows: list[Any] = list(map(list, zip(*[pairs] * self._width, strict=True)))
        if rows and rows[0][0][0] < 0:  # only the first token can lack them
            rows[0] = None
        return rows

    def arrays(self) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
        import numpy as np

        pairs = np.frombuffer(self.data, "<i4, <f4").reshape(self.tokens, self._width)
        return pairs["f0"].copy(), pairs["f1"].copy()
