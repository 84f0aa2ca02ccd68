"""A daemon, a call that is to be held in some state, and the clients around it."""

import contextlib
import dataclasses
import math
import time

from tests.faults.callers import RpcCaller, caller_for
from tests.support.daemon import wait_until
from tests.support.tensor_wire import TensorWire
from tests.support.wire import request

PAUSE = 0.01  # seconds


class TooLate(Exception):
    """The call's timeout may have passed before the call reached its state."""


class Scene(contextlib.ExitStack):
    def __init__(self, daemon, faults, state, timeout_ms):
        super().__init__()
        self.daemon = daemon
        self.faults = faults
        self.caller = caller_for(daemon, state.call, state.before)
        args = state.call.args | {"timeout_ms": timeout_ms}
        self.message = self.caller.encode(dataclasses.replace(state.call, args=args))
        self.timeout = timeout_ms / 1000
        self.others = []
        self.enter_context(self.caller.socket)
        self._watcher = self.enter_context(TensorWire(daemon.address))
        self._started = time.monotonic()

    def send(self):
        self.caller.socket.sendall(self.message)

    def start_another(self, call):
        other = RpcCaller(self.daemon)
        self.enter_context(other.socket)
        self.others.append(other)
        other.socket.sendall(other.encode(call))
        return other

    def gauges(self):
        info = self._watcher.call("info")
        return info["stats"] | info["devices"][0] | {"models": info["models"]}

    def wait_for(self, condition):
        def is_late():
            return 0 < self.timeout < time.monotonic() - self._started

        wait_until(lambda: condition() or is_late(), "the call to reach its state")
        if is_late():
            raise TooLate

    def outlast_the_timeout(self):
        """The daemon's clock stops when its loop has had no turn for long, as on a busy machine.
        So this counts only short pauses, each of which follows a turn."""
        for _ in range(math.ceil(self.timeout / PAUSE) + 1):
            self.settle()
            time.sleep(PAUSE)

    def settle(self):
        """Waits for a whole turn of the loop, so that it has seen all that happened before."""
        with contextlib.suppress(ConnectionError):
            for id in range(2):
                self._watcher.send(request(id, "ping"))
                self._watcher.receive()
