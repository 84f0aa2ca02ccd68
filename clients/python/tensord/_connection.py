"""A channel that blocks. It reads whenever a write would block, so pipelines cannot deadlock."""

import math
import threading
import time
from collections.abc import Mapping
from typing import Any

from ._address import Dialer
from ._channel import DOWN, HANDSHAKE, Channel, Epoch, Steps
from ._reconnect import WaitSettings
from ._session import Call
from ._wire import Wire

LONGEST_POLL = 86400.0  # seconds; poll counts milliseconds in 32 bits


class Connection(Channel):
    def __init__(self, wire: Wire, dialer: Dialer, settings: WaitSettings) -> None:
        super().__init__(wire, dialer, settings)
        self._lock = threading.Lock()

    def send(self, method: str, args: Mapping[str, Any]) -> Call:
        """Opens a call, and returns once its request is written or it has failed."""
        self._check_hangup_before(method)
        with self._lock:
            call = self._submit(method, args)
            deadline = self._deadline(None)
            try:
                while self._wire.outbox or call.id in self.session.held:
                    self._exchange(deadline)
            except BaseException:
                self.abandon(call)
                raise
        return call

    def cancel(self, target: Call) -> Call:
        with self._lock:
            return self._submit_cancel(target)

    def run(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        """Returns once the steps are over, so they may borrow the caller's memory."""
        with self._lock:
            self._enqueue(epoch, steps, call)
            self._advance()
            deadline = self._deadline(None)
            while self._queue or self._wire.outbox:
                self._exchange(deadline)

    def run_soon(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        if epoch.loss is None:
            self._queue.append((epoch, steps, call))
            self._advance_if_idle()

    def wait(self, call: Call, timeout: float | None = None, *, for_chunk: bool = False) -> None:
        """Returns once `call` has ended or, with `for_chunk`, holds a chunk."""
        deadline = self._deadline(timeout)
        while True:
            with self._lock:
                if call.done or (for_chunk and call.chunks):
                    return
                self._exchange(deadline)

    def abandon(self, call: Call) -> None:
        """Cancels `call` without waiting. Finalizers call this, even from within the lock."""
        self._abandon(call)
        self._advance_if_idle()

    def _advance_if_idle(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._advance()
            finally:
                self._lock.release()

    def _read_if_ended(self) -> None:
        if self._lock.acquire(blocking=False):  # a thread that holds it is reading already
            try:
                super()._read_if_ended()
            finally:
                self._lock.release()

    def _deadline(self, timeout: float | None) -> float:
        if timeout is None:
            timeout = self._settings.timeout
        return math.inf if timeout is None else time.monotonic() + timeout

    def _exchange(self, deadline: float) -> None:
        """Waits until bytes can move in either direction, and moves them."""
        # A finalizer may have queued work while the lock was held.
        if self._abandoned:
            self._advance()
            return
        if self._queue:
            self._advance()
            if not self._queue:
                return
        if self._phase is DOWN:
            self._redial(deadline)
            return

        limit = min(deadline, self._handshake_deadline) if self._phase is HANDSHAKE else deadline
        left = None if limit == math.inf else min(max(limit - time.monotonic(), 0), LONGEST_POLL)
        if self._wire.wait(left and left * 1e3):
            self._read()
            self._advance()
        elif left == LONGEST_POLL:
            return
        elif limit < deadline:
            self._expire_handshake()
        else:
            raise self._timed_out()

    def _redial(self, deadline: float) -> None:
        if not self._needs_dial:
            return
        time.sleep(max(min(self._outage.next_attempt, deadline) - time.monotonic(), 0))
        if time.monotonic() < self._outage.next_attempt:
            raise self._timed_out()
        self._start_handshake(self._begin_attempt)
