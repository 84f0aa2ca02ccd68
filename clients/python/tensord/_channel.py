"""A session over one connection after another. Its subclasses add a way to wait and to dial."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Mapping
from copy import copy
from typing import Any, TypeAlias, TypeVar

from ._address import Dialer
from ._errors import Error, Unavailable
from ._reconnect import Outage, WaitSettings
from ._session import Call, Session, lost_with
from ._wire import Wire

HANGUP_CHECK_INTERVAL = 0.001  # seconds; no daemon restarts faster

# The phases, in their order.
SERVING = "serving"
DRAINING = "leaving"  # the daemon is exiting: open calls finish, and new ones are held
DOWN = "down"  # there is no connection
HANDSHAKE = "handshake"  # there is a new one, on which no daemon has answered yet

T = TypeVar("T")

# Work that takes several messages. It yields to wait, and is resumed whenever bytes have moved.
Steps: TypeAlias = Generator[None, None, T]


class Epoch:
    """The time for which a daemon keeps the tensors of one connection."""

    def __init__(self) -> None:
        self.loss: Error | None = None  # once it is over


class Channel(ABC):
    def __init__(self, wire: Wire, dialer: Dialer, settings: WaitSettings) -> None:
        self.address = wire.address
        self.is_local = wire.address.startswith("unix:")
        self.retries = settings.retries if settings.reconnect_timeout else 0
        self.session = Session(self.retries)
        self.epoch = Epoch()  # of this connection, or of the next while this does not serve
        self.failure: Error | None = None  # once there will be no other connection
        self._wire = wire
        self._dialer = dialer
        self._settings = settings
        self._phase = SERVING
        self._outage: Outage  # in every other phase
        self._handshake = Call()
        self._handshake_deadline = 0.0
        self._next_hangup_check = 0.0
        self._queue: deque[tuple[Epoch, Steps[None], Call]] = deque()
        self._abandoned: deque[Call] = deque()

    @abstractmethod
    def send(self, method: str, args: Mapping[str, Any]) -> Call:
        """Opens a call."""

    @abstractmethod
    def abandon(self, call: Call) -> None:
        """Cancels `call` without waiting. Finalizers call this, from any thread."""

    @abstractmethod
    def run(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        """Runs `steps` after all earlier ones. They end `call`, or send it, or else raise."""

    @abstractmethod
    def run_soon(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        """Like `run`, for finalizers: it never waits or raises, and any thread may call it."""

    @property
    def is_written(self) -> bool:
        return not self._wire.outbox

    def open(
        self, call: Call, method: str, args: Mapping[str, Any], descriptor: int | None = None
    ) -> Call:
        """Queues the request of a step. It keeps `descriptor` open until the call has ended."""
        self._wire.outbox.append((memoryview(self.session.request(call, method, args)), descriptor))
        self._wire.write()
        return call

    def check_hangup(self) -> None:
        """Notices a connection that ended while nobody read it, so that no call is sent there."""
        if (now := time.monotonic()) >= self._next_hangup_check:
            self._next_hangup_check = now + HANGUP_CHECK_INTERVAL
            self._read_if_ended()

    def _check_hangup_before(self, method: str) -> None:
        if method != "auth":  # a first connection that is refused fails at once
            self.check_hangup()

    def close(self) -> None:
        self._fail(Unavailable("the client is closed"), is_drop=False)

    # ---- Calls ----

    def _submit(self, method: str, args: Mapping[str, Any]) -> Call:
        """Opens a call, which is held if the connection does not serve."""
        if self.failure is not None:
            raise copy(self.failure)
        if self._abandoned:
            self._cancel_abandoned()
        call = Call(streams=bool(args.get("stream")))
        request = self.session.repeatable_request(call, method, args)
        if self._phase is SERVING or (self._phase is DRAINING and method == "cancel"):
            self._wire.outbox.append((memoryview(request), None))
            self._wire.write()
        else:
            self.session.held[call.id] = request
        return call

    def _submit_cancel(self, target: Call) -> Call:
        """The call's result says whether `target` was still open."""
        was_open = not target.done
        if was_open and self.session.cancel(target):
            return self._submit("cancel", {"id": target.id})
        answered = Call()
        answered.finish(None, was_open)
        return answered

    def _abandon(self, call: Call) -> None:
        """Any thread may call it. The next `_advance` does the rest."""
        if not call.done:
            call.is_cancelled = True
            self._abandoned.append(call)

    def _cancel_abandoned(self) -> None:
        while self._abandoned:
            if notification := self.session.cancel(self._abandoned.popleft()):
                self._wire.outbox.append((memoryview(notification), None))

    def _enqueue(self, epoch: Epoch, steps: Steps[None], call: Call) -> None:
        if epoch.loss is not None:
            raise copy(epoch.loss)
        self._queue.append((epoch, steps, call))

    def _timed_out(self) -> TimeoutError:
        return TimeoutError(f"the daemon at {self.address} did not answer in time")

    # ---- Moving bytes ----

    def _advance(self) -> None:
        """Does all that can be done without waiting or reading."""
        if self._abandoned:
            self._cancel_abandoned()
        self._wire.write()
        while self._queue and self._phase is SERVING:
            epoch, steps, call = self._queue[0]
            try:
                if epoch.loss is not None:
                    raise copy(epoch.loss)
                next(steps)
                return
            except StopIteration:
                self._queue.popleft()
            except Error as error:
                self._queue.popleft()
                call.finish(error.with_traceback(None))
            except (TypeError, ValueError, OverflowError) as error:
                self._queue.popleft()
                call.finish(Error("invalid_argument", str(error)))
            except MemoryError:
                self._queue.popleft()
                call.finish(Error("out_of_memory", "the client is out of memory"))
            except BaseException:
                self._queue.popleft()
                call.finish(Error("cancelled", "interrupted"))
                raise

    def _read(self) -> None:
        try:
            data = self._wire.read()
        except Unavailable as error:
            self._lose(error.with_traceback(None), is_drop=True)
            return
        try:
            self._abandoned.extend(self.session.receive(data))
        except Error as error:
            self._lose(error.with_traceback(None), is_drop=False)
            return
        if self._phase is HANDSHAKE:
            self._check_handshake()
        elif self.session.exit_notice is not None and self._settings.reconnect_timeout:
            self._drain(self.session.exit_notice)

    def _read_if_ended(self) -> None:
        if self._phase is not DOWN and self._wire.has_ended():
            while self._phase is not DOWN:
                self._read()
                self._advance()

    # ---- From one connection to the next ----

    @property
    def _needs_dial(self) -> bool:
        return self._phase is DOWN and bool(self.session.held or self._queue)

    def _drain(self, exit_notice: Error) -> None:
        if self._phase is SERVING:
            self._begin_outage(exit_notice)
            self._phase = DRAINING
        if self.session.open_count == 0:  # the daemon may keep other clients for a long time yet
            self._disconnect(exit_notice, is_drop=True)

    def _lose(self, cause: Error, *, is_drop: bool) -> None:
        """A drop is an end that no call brought about, unlike a refusal or a garbled reply."""
        if not self._settings.reconnect_timeout:
            self._fail(cause, is_drop=is_drop)
            return
        phase = self._phase
        if phase is SERVING:
            self._begin_outage(cause)
        self._disconnect(cause, is_drop=is_drop)
        if phase is HANDSHAKE:
            self._fail_attempt(cause)

    def _begin_outage(self, cause: Error) -> None:
        self._outage = Outage(cause, self._settings.reconnect_timeout)
        self._renew_epoch(lost_with(cause))

    def _renew_epoch(self, loss: Error) -> None:
        self._end_epoch(loss)
        self.epoch = Epoch()

    def _end_epoch(self, loss: Error) -> None:
        self.epoch.loss = loss
        while self._queue:
            self._queue.popleft()[2].finish(loss)

    def _disconnect(self, cause: Error, *, is_drop: bool) -> None:
        self._phase = DOWN
        self._wire.close()
        self.session.disconnect(cause, is_drop=is_drop)

    def _begin_attempt(self) -> tuple[Wire, str | None]:
        """It blocks, and may run on another thread while the phase is DOWN."""
        self._handshake_deadline = self._outage.begin_attempt()
        return self._dialer.redial(self._settings.dial_timeout)

    def _start_handshake(self, attempt: Callable[[], tuple[Wire, str | None]]) -> None:
        """A proxy, or a socket that systemd holds, accepts with no daemon behind it. So held calls
        stay held, and spend no retry, until one has answered.
        """
        try:
            wire, token = attempt()
        except Error as error:
            self._fail_attempt(error)
            return
        if self.failure is not None:
            wire.close()
            return
        self._wire, self._phase = wire, HANDSHAKE
        method, args = ("auth", {"token": token}) if token else ("ping", {})
        self._handshake = self.open(Call(), method, args)

    def _check_handshake(self) -> None:
        if self._handshake.error is not None:
            self._lose(self._handshake.error, is_drop=False)
        elif self._handshake.done:
            self._phase = SERVING
            self._wire.outbox.extend((memoryview(it), None) for it in self.session.release_held())

    def _expire_handshake(self) -> None:
        self._lose(Unavailable("it took the connection, but did not answer"), is_drop=False)

    def _fail_attempt(self, reason: Error) -> None:
        """An attempt has failed."""
        is_final = reason.code == "unauthenticated"
        if self.failure is None and (is_final or not self._outage.back_off()):
            error = reason if is_final else self._outage.error(reason)
            self.session.fail_held(error)
            self._renew_epoch(error)

    def _fail(self, error: Error, *, is_drop: bool) -> None:
        if self.failure is None:
            self.failure = error
            self._end_epoch(lost_with(error) if is_drop else error)
            self._disconnect(error, is_drop=is_drop)
            self.session.fail_held(error)


def until_done(call: Call) -> Steps[Call]:
    while not call.done:
        yield
    return call
