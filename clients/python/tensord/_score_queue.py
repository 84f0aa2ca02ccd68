"""The calls that `score_many` has in flight. It sends, and leaves all waiting to its caller."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Any, TypeAlias

from ._channel import Channel
from ._errors import Error
from ._options import Prompt
from ._results import Score
from ._session import Call

# A prompt, or one call's own arguments, such as {"prompt": " Paris", "context": "It is in"}.
Document: TypeAlias = Prompt | Mapping[str, Any]

MAX_CALLS = 1024
MAX_SIZE = 1 << 20  # characters, which is about 250,000 tokens of prose
CHARACTERS_PER_ID = 4
# A long document runs one window at a time, so it takes several of them to fill a step.
LONG_DOCUMENTS = 16
DEPTH_GAIN = 0.125  # for each call that ends
SHORTEST_PAUSE, LONGEST_PAUSE = 0.001, 1.0


@dataclass(slots=True)
class _Entry:
    args: dict[str, Any]
    size: int
    call: Call | None = None


def _size(prompt: object) -> int:
    if isinstance(prompt, str | bytes):
        return len(prompt)
    return CHARACTERS_PER_ID * len(prompt) if isinstance(prompt, Sized) else 0


def require_many(documents: object) -> None:
    if isinstance(documents, str | bytes | Mapping):
        raise TypeError("score_many takes an iterable of documents; for one, use score")


def require_same_model(first: str, now: str) -> None:
    """Takes two fingerprints."""
    if now != first:
        raise Error(
            "model_changed",
            f"the earlier scores are of the model with the fingerprint {first}, but the daemon "
            f"now has {now}. Serve the first model again, or score every document anew",
        )


def is_busy(call: Call) -> bool:
    return call.error is not None and call.error.code == "busy" and not call.is_cut_off


class ScoreQueue:
    """Documents leave in the order that they came. When the daemon is busy, fewer are sent."""

    def __init__(self, connection: Channel, options: Mapping[str, Any], max_calls: int) -> None:
        if max_calls < 1:
            raise ValueError(f"max_calls is {max_calls}; it must be at least 1")
        self._connection = connection
        self._options = options
        self._max_calls = max_calls
        self._entries: deque[_Entry] = deque()
        self._size = 0
        self._sent = 0  # the leading entries that have their calls
        self._depth = float(max_calls)  # how many may
        self._pause = 0.0
        self._fingerprints: dict[str | None, str] = {}  # of the first score, for each `model`

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def has_room(self) -> bool:
        count = len(self._entries)
        most = MAX_SIZE * (LONG_DOCUMENTS if count < LONG_DOCUMENTS else 1)
        return count < self._max_calls and self._size < most

    @property
    def calls(self) -> list[Call]:
        return [entry.call for entry in self._entries if entry.call is not None]

    def push(self, document: Document) -> None:
        own = document if isinstance(document, Mapping) else {"prompt": document}
        args = {**self._options, **own}
        top = args.get("top_logprobs")
        size = _size(args.get("prompt")) * (1 + (max(top, 0) if isinstance(top, int) else 0))
        entry = _Entry(args, size + _size(args.get("context")))
        self._entries.append(entry)
        self._size += entry.size
        self._send_more()

    def first(self) -> Call:
        """Sends what may go, and returns the call to wait for."""
        self._send_more()
        call = self._entries[0].call
        assert call is not None
        return call

    def pop(self, return_errors: bool) -> Score | Error:
        """The outcome of the first call, which has ended."""
        call = self.first()
        entry = self._entries.popleft()
        self._size -= entry.size
        self._sent -= 1
        self._depth += DEPTH_GAIN
        self._pause = 0.0
        if return_errors and call.error is not None and not call.is_cut_off:
            return call.error
        score = Score.from_wire(call.outcome())
        first = self._fingerprints.setdefault(entry.args.get("model"), score.fingerprint)
        require_same_model(first, score.fingerprint)
        return score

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

    def _send_more(self) -> None:
        while self._sent < min(len(self._entries), self._depth):
            entry = self._entries[self._sent]
            entry.call = entry.call or self._send(entry.args)
            self._sent += 1

    def _send(self, args: dict[str, Any]) -> Call:
        """A call that cannot be sent fails in its turn, after the results before it."""
        failed = Call()
        try:
            return self._connection.send("score", args)
        except Error as error:
            failed.is_cut_off = True
            failed.finish(error)
        except (TypeError, ValueError, OverflowError) as error:
            failed.finish(Error("invalid_argument", str(error)))
        return failed
