"""The calls that `score_many` and its like have in flight. It sends, and never waits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from ._channel import Channel
from ._errors import Error
from ._session import Call

R = TypeVar("R")

CHARACTERS_PER_ID = 4
MOST_SENT = 1 << 16  # at first. A daemon that is busy lowers it
DEPTH_GAIN = 0.125  # for each call that ends
SHORTEST_PAUSE, LONGEST_PAUSE = 0.001, 1.0
BAD_DOCUMENT = ("invalid_argument", "too_large")  # the codes of a failure that leaves others alone
WORDS = {"score": ("scores", "score"), "embed": ("vectors", "embed"), "chat": ("replies", "answer")}


@dataclass(slots=True)
class Entry:
    args: dict[str, Any]
    size: int
    call: Call | None = None


def size_of(prompt: object) -> int:
    """In characters."""
    if isinstance(prompt, str | bytes):
        return len(prompt)
    return CHARACTERS_PER_ID * len(prompt) if isinstance(prompt, Sized) else 0


def require_many(method: str, documents: object) -> None:
    if isinstance(documents, str | bytes | Mapping):
        raise TypeError(f"{method}_many takes an iterable of documents; for one, use {method}")


def require_positive(name: str, count: int) -> None:
    if count < 1:
        raise ValueError(f"{name} is {count}; it must be at least 1")


def require_same_model(method: str, first: str, now: str) -> None:
    """Takes two fingerprints."""
    if now != first:
        results, verb = WORDS[method]
        raise Error(
            "model_changed",
            f"the earlier {results} are of the model with the fingerprint {first}, but the daemon "
            f"now has {now}. Serve the first model again, or {verb} every document anew",
        )


def is_busy(call: Call) -> bool:
    return call.error is not None and call.error.code == "busy" and not call.is_cut_off


class CallQueue(ABC, Generic[R]):
    """Documents leave in the order that they came. When the daemon is busy, fewer are sent."""

    method: str

    def __init__(self, connection: Channel, options: Mapping[str, Any], max_calls: int) -> None:
        require_positive("max_calls", max_calls)
        self._connection = connection
        self._options = options
        self._max_calls = max_calls
        self._entries: deque[Entry] = deque()
        self._size = 0
        self._sent = 0  # the leading entries that have their calls
        self._depth = float(MOST_SENT)  # how many may
        self._pause = 0.0
        self._fingerprints: dict[str | None, str] = {}  # of the first result, for each `model`

    def __len__(self) -> int:
        return len(self._entries)

    @property
    @abstractmethod
    def has_room(self) -> bool:
        """Whether to push another document."""

    @abstractmethod
    def push(self, document: Any) -> None: ...

    def flush(self) -> None:  # noqa: B027
        """No more documents will come."""

    @abstractmethod
    def pop(self, return_errors: bool) -> Iterable[R | Error]:
        """The outcomes of the first call's documents, once it has ended."""

    @property
    def calls(self) -> list[Call]:
        return [entry.call for entry in self._entries if entry.call is not None]

    def first(self) -> Call:
        """Sends what may go, and returns the call to wait for."""
        self._send_more()
        call = self._entries[0].call
        assert call is not None
        return call

    def back_off(self) -> float:
        """Once all `calls` have ended, readies the busy ones to go again after so many seconds."""
        for entry in self._entries:
            if entry.call is not None and is_busy(entry.call):
                entry.call = None
        self._depth = max(self._sent / 2, 1)
        self._sent = 0
        self._pause = min(max(2 * self._pause, SHORTEST_PAUSE), LONGEST_PAUSE)
        return self._pause

    def close(self) -> None:
        """Cancels the calls that are open."""
        for call in self.calls:
            if not call.done:
                self._connection.abandon(call)
        self._entries.clear()

    def _append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._size += entry.size
        self._send_more()

    def _put_first(self, entries: list[Entry]) -> None:
        self._entries.extendleft(reversed(entries))
        self._size += sum(entry.size for entry in entries)
        self._sent = 0

    def _take_first(self) -> tuple[dict[str, Any], Call]:
        call = self.first()
        entry = self._entries.popleft()
        self._size -= entry.size
        self._sent -= 1
        self._depth += DEPTH_GAIN
        self._pause = 0.0
        return entry.args, call

    def _result_of(self, args: Mapping[str, Any], call: Call) -> dict[str, Any]:
        result: dict[str, Any] = call.outcome()
        self._check_model(args, result["fingerprint"])
        return result

    def _check_model(self, args: Mapping[str, Any], fingerprint: str) -> None:
        first = self._fingerprints.setdefault(args.get("model"), fingerprint)
        require_same_model(self.method, first, fingerprint)

    def _send_more(self) -> None:
        while self._sent < min(len(self._entries), self._depth):
            entry = self._entries[self._sent]
            entry.call = entry.call or self._send(entry.args)
            self._sent += 1

    def _send(self, args: dict[str, Any]) -> Call:
        """A call that cannot be sent fails in its turn, after the results before it."""
        failed = Call()
        try:
            return self._connection.send(self.method, args)
        except Error as error:
            failed.is_cut_off = True
            failed.finish(error)
        except (TypeError, ValueError, OverflowError) as error:
            failed.finish(Error("invalid_argument", str(error)))
        return failed
