"""A channel that an asyncio event loop drives."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from ._address import Dialer
from ._channel import DOWN, HANDSHAKE, Channel, Epoch, Steps
from ._errors import Error
from ._reconnect import WaitSettings
from ._session import Call
from ._wire import Wire


class AsyncConnection(Channel):
    def __init__(self, wire: Wire, dialer: Dialer, settings: WaitSettings) -> None:
        super().__init__(wire, dialer, settings)
        self._loop = asyncio.get_running_loop()
        self._awaits_room = False
        self._is_dialling = False  # from the pause before an attempt until it has its outcome
        self._timer: asyncio.TimerHandle | None = None  # of that pause, or of the handshake
        self._loop.add_reader(wire.socket, self._on_readable)

    def send(self, method: str, args: Mapping[str, Any]) -> Call:
        """Opens a call. What the socket does not take at once goes out as the loop runs."""
        self._check_hangup_before(method)
        call = self._submit(method, args)
        self._watch()
        return call

    def cancel(self, target: Call) -> Call:
        call = self._submit_cancel(target)
        self._watch()
        return call

    def run(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        self._enqueue(epoch, steps, call)
        if len(self._queue) == 1:
            self._advance()

    def run_soon(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        if epoch.loss is None:
            with suppress(RuntimeError):  # the loop is closed
                self._loop.call_soon_threadsafe(self._run_unless_lost, epoch, steps, call)

    async def wait(
        self, call: Call, timeout: float | None = None, *, for_chunk: bool = False
    ) -> None:
        """Returns once `call` has ended or, with `for_chunk`, holds a chunk."""
        if call.done or (for_chunk and call.chunks):
            return
        ready: asyncio.Future[None] = self._loop.create_future()

        def watch() -> None:
            if (call.done or for_chunk) and not ready.done():
                ready.set_result(None)

        def expire() -> None:
            if not ready.done():
                ready.set_exception(self._timed_out())

        if timeout is None:
            timeout = self._settings.timeout
        timer = None if timeout is None else self._loop.call_later(timeout, expire)
        call.watchers.append(watch)
        try:
            await ready
        finally:
            call.watchers.remove(watch)
            if timer is not None:
                timer.cancel()

    def abandon(self, call: Call) -> None:
        self._abandon(call)
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._advance)

    def _run_unless_lost(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        if epoch.loss is None:
            self.run(epoch, steps, call)

    def _on_readable(self) -> None:
        self._read()
        self._advance()

    def _advance(self) -> None:
        super()._advance()
        self._watch()

    def _watch(self) -> None:
        """Has the loop call back for what is needed next."""
        if self._phase is DOWN:
            if self._needs_dial and not self._is_dialling:
                self._is_dialling = True
                self._set_timer(self._outage.next_attempt, self._redial)
        elif self._awaits_room != bool(self._wire.outbox):
            self._awaits_room = not self._awaits_room
            if self._awaits_room:
                self._loop.add_writer(self._wire.socket, self._advance)
            else:
                self._loop.remove_writer(self._wire.socket)

    # ---- From one connection to the next ----

    def _set_timer(self, when: float, callback: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._loop.call_later(when - time.monotonic(), callback)

    def _redial(self) -> None:
        self._is_dialling = self._needs_dial
        if self._is_dialling:
            self._loop.run_in_executor(None, self._begin_attempt).add_done_callback(self._on_dial)

    def _on_dial(self, attempt: asyncio.Future[tuple[Wire, str | None]]) -> None:
        self._is_dialling = False
        self._start_handshake(attempt.result)
        if self._phase is HANDSHAKE:
            self._loop.add_reader(self._wire.socket, self._on_readable)
            self._set_timer(self._handshake_deadline, self._on_handshake_deadline)
        self._watch()

    def _on_handshake_deadline(self) -> None:
        if self._phase is HANDSHAKE:
            self._expire_handshake()
            self._watch()

    def _disconnect(self, cause: Error, *, is_drop: bool) -> None:
        if self._phase is not DOWN and not self._loop.is_closed():
            self._loop.remove_reader(self._wire.socket)
            self._loop.remove_writer(self._wire.socket)
        if self._timer is not None:
            self._timer.cancel()
        self._awaits_room = False
        super()._disconnect(cause, is_drop=is_drop)
