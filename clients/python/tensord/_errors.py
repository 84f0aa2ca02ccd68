"""The exceptions that the client raises."""

from typing import Any


class Error(Exception):
    """A failed call. `code` is the protocol's, such as "invalid_argument"; new ones may appear."""

    _raised_at = 0  # when a copy of it was last raised, by the clock of kept tensors

    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message)


class Unavailable(Error, ConnectionError):
    """The daemon cannot be reached, or the connection has ended. Its code is "unavailable"."""

    def __init__(self, message: str) -> None:
        super().__init__("unavailable", message)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message,)


class TensorsLost(Unavailable):
    """The connection that kept a tensor or a graph has ended. The client itself is still usable."""


class OpError(Error):
    """A failed tensor call. `op` is the first that failed, of those that the result depends on."""

    def __init__(self, code: str, message: str, op: str) -> None:
        super().__init__(code, message)
        self.op = op

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, self.message, self.op)
