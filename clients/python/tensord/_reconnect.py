"""When to try again for a daemon that has gone away, and when to give up."""

import random
import time
from dataclasses import dataclass

from ._errors import Error, Unavailable

RETRIES = 5
RECONNECT_TIMEOUT = 30.0
SHORTEST_PAUSE, LONGEST_PAUSE = 0.01, 1.0
LONGEST_DIAL = 5.0

_jitter = random.SystemRandom()  # which leaves the program's own seeded sequence alone


@dataclass(frozen=True, slots=True)
class WaitSettings:
    """A client's settings for waiting. Times are in seconds."""

    timeout: float | None
    retries: int
    reconnect_timeout: float

    def __post_init__(self) -> None:
        if not isinstance(self.retries, int) or self.retries < 0:
            raise ValueError(f"retries is {self.retries!r}; it must be a whole number, 0 or more")
        if not self.reconnect_timeout >= 0:
            raise ValueError(f"reconnect_timeout is {self.reconnect_timeout}; it must be 0 or more")

    @property
    def dial_timeout(self) -> float:
        return min(LONGEST_DIAL, self.reconnect_timeout, self.timeout or LONGEST_DIAL)


class Outage:
    """The time from the end of a connection until a daemon answers on another.

    Its limit counts from the first attempt. Past that, each call gets one attempt of its own.
    """

    def __init__(self, cause: Error, limit: float) -> None:
        self.next_attempt = 0.0  # by time.monotonic, like the others
        self._cause = cause
        self._limit = limit
        self._deadline: float | None = None
        self._pause = SHORTEST_PAUSE

    def begin_attempt(self) -> float:
        """Returns the time by which a daemon must have answered."""
        now = time.monotonic()
        self._deadline = self._deadline or now + self._limit
        return self._deadline if now < self._deadline else now + self._limit

    def back_off(self) -> bool:
        """After an attempt that failed: whether there is time for another."""
        # The jitter keeps the clients of one daemon from all coming back together.
        retry = time.monotonic() + self._pause * _jitter.uniform(0.5, 1)
        if self._deadline is None or retry >= self._deadline:
            return False
        self.next_attempt = retry
        self._pause = min(2 * self._pause, LONGEST_PAUSE)
        return True

    def error(self, last: Error) -> Error:
        """With the code that calls would have had with no reconnection."""
        message = (
            f"{self._cause.message}; no daemon took over within {self._limit:g} s ({last.message})"
        )
        code = self._cause.code
        return Unavailable(message) if code == "unavailable" else Error(code, message)
