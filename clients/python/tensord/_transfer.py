"""Tensor calls as steps: they stay within the daemon's limits, and move tensors of any size."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from typing import Any

from ._channel import Channel, Steps, until_done
from ._errors import Error
from ._host import HostTensor, Layout, allocate
from ._session import Call
from ._staging import SLOT_COUNT, SLOT_SIZE, STAGING_SIZE, Staging

MOST_INLINE = 64 << 10  # a larger tensor is worth calls of its own
SOCKET_RANGE = 1 << 20  # small enough to stay in the cache while it is packed and copied
MOST_OPEN = 1024
MESSAGE_OVERHEAD = 512  # what a message needs besides its inputs
INPUT_OVERHEAD = 128  # what an input needs besides its bytes


class Transfers:
    """The tensor calls of one connection. `numbers` goes on, so that no name ever comes back."""

    def __init__(
        self, channel: Channel, numbers: Iterator[int], is_op: Callable[[str], bool]
    ) -> None:
        self.is_op = is_op  # whether a word in an error's message names an op
        self.epoch = channel.epoch
        self.unraised: list[Error] = []  # the failures that `sync` has yet to report
        self._channel = channel
        self._numbers = numbers
        self._open: deque[Call] = deque()
        self._staging: Staging | None = None
        self._message_room = 0  # until the daemon has told its limits
        self._call_limit = 0

    def new_name(self) -> str:
        return f"~{next(self._numbers)}"

    def require_kept(self) -> None:
        """Raises if the connection has ended, which accounts for all else that failed on it."""
        if self.epoch.loss is not None:
            self.unraised.clear()
            raise copy(self.epoch.loss)

    def run(self, steps: Steps[None], call: Call) -> Call:
        self._channel.run(self.epoch, steps, call)
        return call

    def send_soon(self, method: str, args: Mapping[str, Any]) -> None:
        """For finalizers."""
        call = Call()
        self._channel.run_soon(self.epoch, self.send(call, method, args), call)

    def send(
        self, call: Call, method: str, args: Mapping[str, Any], uses: Staging | None = None
    ) -> Steps[None]:
        """Waits for room, which leaves half of the daemon's open calls to other methods."""
        yield from self._set_up()
        channel, window = self._channel, max(1, min(self._call_limit // 2, MOST_OPEN))
        while True:
            while self._open and self._open[0].done:
                self._open.popleft()
            has_room = len(self._open) < window and channel.session.open_count < self._call_limit
            if has_room and channel.is_written:
                break
            yield
        self._open.append(channel.open(call, method, args))
        if uses:
            uses.users.append(call)

    def apply(self, call: Call, method: str, args: dict[str, Any]) -> Steps[None]:
        """Sends an op or a graph's run. Inputs that are too large to go inline are put first."""
        yield from self._set_up()
        inputs = args["inputs"]
        room = self._message_room - INPUT_OVERHEAD * len(inputs)
        temporaries: list[str] = []
        for index, value in enumerate(inputs):
            if not isinstance(value, HostTensor):
                continue
            if len(value.data) <= min(room, MOST_INLINE):
                room -= len(value.data)
                inputs[index] = value.to_wire(value.data)
            else:
                # If this fails, so does the op that reads it.
                inputs[index] = self.new_name()
                temporaries.append(inputs[index])
                yield from self.put(Call(), inputs[index], value)
        try:
            yield from self.send(call, method, args)
        finally:
            if temporaries:
                self.send_soon("free", {"names": temporaries})

    def put(self, call: Call, name: str, tensor: HostTensor) -> Steps[None]:
        yield from self._set_up()
        size = len(tensor.data)
        staging = self._staging if size > MOST_INLINE else None
        step = SLOT_SIZE if staging else self._socket_range
        if staging:
            yield from staging.acquire()

        def payload(start: int) -> object:
            data = tensor.data[start : start + step]
            if staging is None:
                return data
            memory, span = staging.slot(start // step, len(data))
            memory[:] = data
            return span

        if size <= step:
            whole = {"name": name, "tensor": tensor.to_wire(payload(0))}
            yield from self.send(call, "put", whole, staging)
            return

        parts = deque([Call()])
        yield from self.send(parts[0], "put", {"name": name, "tensor": tensor.to_wire(None)})
        for start in range(0, size, step):
            if len(parts) == SLOT_COUNT:
                (yield from until_done(parts.popleft())).outcome()
            # A failure marks the name, so the last range answers for those before it.
            parts.append(call if start + step >= size else Call())
            args = {"name": name, "offset": start, "data": payload(start)}
            yield from self.send(parts[-1], "put", args, staging)

    def get(self, call: Call, name: str, layout: Layout | None) -> Steps[None]:
        """Ends `call` with a HostTensor. Where its size is not known, one call is tried first."""
        yield from self._set_up()
        is_small = layout is not None and layout.nbytes <= min(MOST_INLINE, self._message_room)
        staging = None if is_small else self._staging
        if staging:
            yield from staging.acquire()

        if layout is None or is_small:
            whole = Call()
            memory, span = staging.slot(0, STAGING_SIZE) if staging else (None, None)
            yield from self.send(whole, "get", {"name": name, "into": span}, staging)
            if (yield from until_done(whole)).error is None:
                tensor = allocate(Layout.from_wire(whole.value))
                tensor.data[:] = memory[: len(tensor.data)] if memory else whole.value["data"]
                call.finish(None, tensor)
                return
            head = Call()
            yield from self.describe(head, name)
            layout = Layout.from_wire((yield from until_done(head)).outcome())
            assert whole.error is not None
            if not (layout.nbytes > STAGING_SIZE if staging else whole.error.code == "too_large"):
                raise whole.error
        call.finish(None, (yield from self._get_ranges(name, allocate(layout), staging)))

    def describe(self, call: Call, name: str) -> Steps[None]:
        return self.send(call, "get", {"name": name, "length": 0})

    def sync(self, call: Call) -> Steps[None]:
        """Responses come in any order, so this waits for the earlier ones too."""
        earlier, last = list(self._open), Call()
        yield from self.send(last, "sync", {})
        for each in (*earlier, last):
            yield from until_done(each)
        call.finish(last.error)

    def _get_ranges(
        self, name: str, tensor: HostTensor, staging: Staging | None
    ) -> Steps[HostTensor]:
        step = SLOT_SIZE if staging else self._socket_range
        parts: deque[tuple[Call, memoryview, memoryview | None]] = deque()
        sources: set[tuple[Layout, str | None]] = set()  # a weight's ranges name their model

        def collect() -> Steps[None]:
            part, target, memory = parts.popleft()
            result = (yield from until_done(part)).outcome()
            layout = Layout.from_wire(result)
            sources.add((layout, result.get("fingerprint")))
            if len(sources) > 1 or layout != tensor.layout:
                raise Error(
                    "model_changed",
                    f"the model of '{name}' was replaced, so the weight cannot be read whole. "
                    "Call weight() again",
                )
            target[:] = memory or result["data"]
            part.value = None

        for start in range(0, len(tensor.data), step):
            if len(parts) == SLOT_COUNT:
                yield from collect()
            part, target = Call(), tensor.data[start : start + step]
            memory, span = staging.slot(start // step, len(target)) if staging else (None, None)
            args = {"name": name, "offset": start, "length": len(target), "into": span}
            yield from self.send(part, "get", args, staging)
            parts.append((part, target, memory))
        while parts:
            yield from collect()
        return tensor

    @property
    def _socket_range(self) -> int:
        return min(SOCKET_RANGE, self._message_room)

    def _set_up(self) -> Steps[None]:
        """Before the first tensor call, learns the limits and offers shared memory."""
        if self._call_limit:
            return
        info = self._channel.open(Call(), "info", {})
        limits = (yield from until_done(info)).outcome()["limits"]
        self._staging = yield from Staging.share(self._channel)
        self._message_room = limits["max_message_size"] - MESSAGE_OVERHEAD
        self._call_limit = limits["max_open_calls"]
