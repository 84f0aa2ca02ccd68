"""Steers build/tests/tensord_faulty: fails its allocations and back-end calls, and stalls its work.

    with Faults() as faults, Daemon("--model", folder, **faults.options) as daemon:
        with faults.step.stalled():
            ...  # send a call
            faults.step.wait_for_stall()

That build exits with LEAKED, whatever its code would have been, if it has not freed all it took.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import subprocess
import tempfile
from collections.abc import Iterator
from typing import Any

from tests.support.daemon import BUILD, wait_until

PROGRAM = "tests/tensord_faulty"
LEAKED = 70


class Point(ctypes.Structure):
    """A kind of place that the daemon visits. `visits` and `failures` count from its start."""

    _fields_ = [
        (name, ctypes.c_int64)
        for name in ("visits", "_fail_at", "_stall_at", "_new_site", "failures", "_stalled")
    ]

    def fail(self, nth: int = 1) -> None:
        """Fails the nth visit from now."""
        self._fail_at = self.visits + nth

    def fail_new_site(self, depth: int) -> None:
        """Fails the next visit whose last `depth` callers have not had a failure from here."""
        self._new_site = depth

    def disarm(self) -> None:
        self._fail_at = self._new_site = 0

    def stall(self, nth: int = 1) -> None:
        """Holds the nth visit from now, and all after it. Those that were held go on."""
        self._stall_at = self.visits + nth

    def release(self) -> None:
        self._stall_at = 0

    @property
    def is_stalled(self) -> bool:
        return bool(self._stalled and 0 < self._stall_at <= self.visits)

    def wait_for_stall(self) -> None:
        wait_until(lambda: self.is_stalled, "a stall")

    @contextlib.contextmanager
    def stalled(self, nth: int = 1) -> Iterator[None]:
        self.stall(nth)
        try:
            yield
        finally:
            self.release()


class _Shared(ctypes.Structure):
    """As in tests/faults/points.c."""

    _fields_ = [
        ("points", Point * 6),
        ("sticky", ctypes.c_int64),
        ("stack", ctypes.c_int64 * 24),
        ("sites", ctypes.c_int64 * (1 << 14)),
    ]


class Faults:
    """The controls of one daemon at a time. They may be set before it starts."""

    def __init__(self) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="tensord-faults-")  # noqa: SIM115
        self._file.truncate(ctypes.sizeof(_Shared))
        self._shared = _Shared.from_buffer(mmap.mmap(self._file.fileno(), 0))
        self.allocation, self.off_loop, self.backend, self.load, self.step, self.op = (
            self._shared.points
        )
        self.env = {"TENSORD_FAULTS": self._file.name}

    @property
    def options(self) -> dict[str, Any]:
        """For Daemon."""
        return {"program": PROGRAM, "env": self.env}

    def make_sticky(self) -> None:
        """From now on, an op, a step or a load that fails leaves its device unusable. On a GPU
        it makes a real illegal access."""
        self._shared.sticky = True

    def last_failure(self) -> str:
        """The stack of the last planted failure."""
        addresses = [hex(address - 1) for address in self._shared.stack if address]
        command = ["addr2line", "-fips", "-e", str(BUILD / PROGRAM), *addresses]
        return subprocess.run(command, input="", capture_output=True, text=True).stdout

    def __enter__(self) -> Faults:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
