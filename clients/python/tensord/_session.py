"""MessagePack-RPC with no I/O: requests become bytes, and bytes become the state of open calls."""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import dataclass
from typing import Any

import msgpack

from ._errors import Error, TensorsLost, Unavailable
from ._replay import Replay, with_seed

REQUEST, RESPONSE, NOTIFICATION = 0, 1, 2
ID_COUNT = 1 << 32

# Without `keep`, these change nothing in the daemon, and read nothing that a connection keeps.
REPEATABLE = frozenset(
    [
        *("ping", "info", "describe", "list_models", "tokenize", "detokenize"),
        *("generate", "chat", "score", "embed", "rerank"),
    ]
)
STATELESS = REPEATABLE | {"auth", "cancel", "load", "unload"}
SHUTDOWN_CODES = frozenset(
    ["shutting_down", "device_error"]
)  # the codes of a daemon that is exiting
UNKNOWN_NAME = "this connection has no "  # how the daemon says that it lacks a tensor or a graph


@dataclass(slots=True)
class Retry:
    """What it takes to send a call again."""

    request: bytes
    retries: int  # that are left
    replay: Replay | None


class Call:
    """What has arrived for one request."""

    __slots__ = (
        *("chunks", "done", "error", "id", "is_cancelled", "is_cut_off", "may_keep", "retry"),
        *("value", "watchers"),
    )

    def __init__(self, streams: bool = False) -> None:
        self.id = -1  # until it is sent
        self.may_keep = False  # it uses, or leaves, something that the connection keeps
        self.retry: Retry | None = None
        self.is_cancelled = False
        self.is_cut_off = False  # its error is the connection's, and not its own
        self.chunks: deque[dict[str, Any]] | None = deque() if streams else None
        self.done = False
        self.error: Error | None = None
        self.value: Any = None
        self.watchers: list[Callable[[], None]] = []  # told of each chunk, and of the end

    def finish(self, error: Error | None, value: Any = None) -> None:
        self.error = error
        self.value = value
        self.done = True
        self.retry = None
        self.wake()

    def wake(self) -> None:
        for watcher in self.watchers:
            watcher()

    def outcome(self) -> Any:
        """The result of a call that has ended."""
        if self.error is not None:
            raise copy(self.error)
        return self.value


def _plain(value: Any) -> Any:
    """Stands in for what MessagePack cannot pack: numpy and torch values, ranges, iterators."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable):
        return list(value)
    if isinstance(value, int):
        raise OverflowError(f"{value} does not fit in 64 bits")
    raise TypeError(f"cannot send a value of type {type(value).__name__}")


def _new_unpacker() -> msgpack.Unpacker:
    """0 lifts the default limit of 100 MiB, which replies may pass."""
    return msgpack.Unpacker(max_buffer_size=0, strict_map_key=False)


def _error(sent: Any) -> Error:
    if isinstance(sent, dict):
        return Error(str(sent.get("code", "internal")), str(sent.get("message", "")))
    return Error("internal", str(sent))


def cancel_outcome(request: Call, target: Call) -> bool:
    """Whether a `cancel` that has ended stopped its target, which a lost connection does too."""
    if request.is_cut_off and target.error is not None and target.error.code == "cancelled":
        return True
    return bool(request.outcome())


def lost_with(cause: Error) -> TensorsLost:
    return TensorsLost(f"kept tensors and graphs were lost with the connection: {cause.message}")


class Session:
    """The open calls of one client. A call keeps its id from one connection to the next."""

    def __init__(self, retries: int) -> None:
        self.held: dict[int, bytes] = {}  # the requests that wait for the next connection
        self.exit_notice: Error | None = (
            None  # with which this connection's daemon said it is exiting
        )
        self._retries = retries
        self._packer = msgpack.Packer(default=_plain)
        self._unpacker = _new_unpacker()
        self._calls: dict[int, Call] = {}
        self._last_id = 0
        self._may_keep = False  # whether this connection may have tensors
        self._loss: TensorsLost | None = None  # of the latest earlier one that may have had some

    @property
    def open_count(self) -> int:
        """Of the calls that have been sent."""
        return len(self._calls) - len(self.held)

    def request(self, call: Call, method: str, args: Mapping[str, Any]) -> bytes:
        """Opens `call`, and returns the message to send."""
        id = self._last_id
        while (id := (id + 1) % ID_COUNT) in self._calls:
            pass
        message: bytes = self._packer.pack((REQUEST, id, method, (args,) if args else ()))
        call.id = self._last_id = id
        call.may_keep = method not in STATELESS or args.get("keep") is not None
        self._calls[id] = call
        self._may_keep |= call.may_keep
        return message

    def repeatable_request(self, call: Call, method: str, args: Mapping[str, Any]) -> bytes:
        """Like `request`, but where the method allows, the call outlives its connection."""
        if method not in REPEATABLE or args.get("keep") is not None or not self._retries:
            return self.request(call, method, args)
        replay = None if call.chunks is None else Replay()
        message = self.request(call, method, args if replay is None else with_seed(args))
        call.retry = Retry(message, self._retries, replay)
        return message

    def cancel(self, call: Call) -> bytes | None:
        """Ends a call that is held. For one that was sent, returns the notification that will."""
        call.is_cancelled = True
        if self._calls.get(call.id) is not call:
            return None
        if self.held.pop(call.id, None) is not None:
            self._calls.pop(call.id).finish(Error("cancelled", "the call was cancelled"))
            return None
        message: bytes = msgpack.packb((NOTIFICATION, "cancel", ({"id": call.id},)))
        return message

    # ---- Replies ----

    def receive(self, data: memoryview) -> list[Call]:
        """Takes the next bytes from the daemon, and returns the streams that should be cancelled.

        Raises Error if the connection cannot go on.
        """
        diverged: list[Call] = []
        try:
            self._unpacker.feed(data)
            for message in self._unpacker:
                if message[0] != NOTIFICATION:
                    self._take_response(*message)
                elif message[1] == "chunk":
                    self._take_chunk(message[2][0], diverged)
        except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
            raise Unavailable("the peer does not speak tensord's protocol") from error
        return diverged

    def _take_chunk(self, chunk: dict[str, Any], diverged: list[Call]) -> None:
        call = self._calls.get(chunk["id"])
        if call is None or call.chunks is None:
            return
        replay = call.retry.replay if call.retry else None
        if replay is None or replay.admit(chunk):
            call.chunks.append(chunk)
            call.wake()
        elif replay.has_diverged and not call.is_cancelled:
            call.is_cancelled = True
            diverged.append(call)

    def _take_response(self, kind: int, id: int, sent: Any, value: Any) -> None:
        if kind != RESPONSE:
            raise ValueError(f"a message of type {kind}")
        error = None if sent is None else _error(sent)
        if (call := self._calls.get(id)) is None:
            if error is not None:
                raise error  # the daemon answers no call when it refuses the connection itself
        elif error is not None and error.code in SHUTDOWN_CODES:
            self.exit_notice = self.exit_notice or error
            self._hold_or_end(call, error)
        else:
            self._end(call, error and self._explain(error), value)

    def _explain(self, error: Error) -> Error:
        if self._loss and error.code == "not_found" and UNKNOWN_NAME in error.message:
            return TensorsLost(f"{error.message}; {self._loss.message}")
        return error

    def _end(self, call: Call, error: Error | None, value: Any = None) -> None:
        del self._calls[call.id]
        if call.retry and (replay := call.retry.replay) and call.chunks is not None:
            error = replay.final_error(error)
        call.finish(error, value)

    # ---- The end of a connection ----

    def _hold_or_end(self, call: Call, error: Error) -> None:
        retry = call.retry
        if retry and call.is_cancelled:
            self._end(call, Error("cancelled", "the call was cancelled"))
        elif retry and retry.retries:
            retry.retries -= 1
            self.held[call.id] = retry.request
            if retry.replay:
                retry.replay.rewind()
        else:
            call.is_cut_off = True
            self._end(call, error)

    def disconnect(self, cause: Error, *, is_drop: bool) -> None:
        """Ends each call that was sent, but after a drop holds those that can go again."""
        loss = lost_with(cause)
        for call in [call for id, call in self._calls.items() if id not in self.held]:
            if is_drop:
                self._hold_or_end(call, loss if call.may_keep else cause)
            else:
                call.is_cut_off = True
                self._end(call, cause)
        if self._may_keep:
            self._may_keep, self._loss = False, loss
        self.exit_notice = None
        self._unpacker = _new_unpacker()

    def release_held(self) -> list[bytes]:
        """The requests to send on a new connection."""
        held, self.held = self.held, {}
        self._may_keep |= any(self._calls[id].may_keep for id in held)
        return list(held.values())

    def fail_held(self, error: Error) -> None:
        held, self.held = self.held, {}
        for id in held:
            self._calls[id].is_cut_off = True
            self._end(self._calls[id], error)
