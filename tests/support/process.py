"""What the system says of a daemon's process."""

from __future__ import annotations

import contextlib
import os
import re
import resource
import signal
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.daemon import WRAPPER, Daemon, wait_until

TICK = 1 / os.sysconf("SC_CLK_TCK")
CPU_ROUNDING = 2 * TICK

needs_own_process = pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")


def memory(daemon: Daemon, field: str) -> int:
    """Bytes, from a line of /proc/PID/status such as VmRSS, or VmHWM for its peak."""
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+) kB", status)[0]) << 10


def _statuses(daemon: Daemon, threads: object = "*") -> Iterator[list[str]]:
    """The fields of /proc/PID/task/TID/stat, from the third on."""
    for path in Path(f"/proc/{daemon.process.pid}/task").glob(f"{threads}/stat"):
        with contextlib.suppress(OSError):  # the thread has ended
            yield path.read_text().rpartition(")")[2].split()


def cpu_seconds(daemon: Daemon, *, loop_only: bool = False) -> float:
    """Unlike the time on the wall, it does not grow while other programs have the processor.
    Each thread's is rounded down, by less than CPU_ROUNDING."""
    statuses = _statuses(daemon, daemon.process.pid if loop_only else "*")
    return sum(int(fields[11]) + int(fields[12]) for fields in statuses) * TICK


def is_asleep(daemon: Daemon) -> bool:
    """Whether none of its threads is running, or waiting for a processor."""
    return all(fields[0] == "S" for fields in _statuses(daemon))


@contextlib.contextmanager
def suspended(daemon: Daemon) -> Iterator[None]:
    """All that a test sends meanwhile arrives at once, and no timeout runs between its parts."""
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        wait_until(
            lambda: all(fields[0] in "TZ" for fields in _statuses(daemon)), "the daemon to stop"
        )
        yield
    finally:
        daemon.process.send_signal(signal.SIGCONT)


def descriptors(daemon: Daemon) -> int:
    return len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir()))


def open_files(daemon: Daemon) -> str:
    """What its descriptors lead to, one a line."""
    names = []
    for link in Path(f"/proc/{daemon.process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # it has just been closed
            names.append(os.readlink(link))
    return "\n".join(names)


def is_sanitized(daemon: Daemon) -> bool:
    """Then its memory is mostly the sanitizer's, and says little."""
    program = Path(f"/proc/{daemon.process.pid}/exe").read_bytes()
    return b"__asan_init" in program or b"__tsan_init" in program


def _set_soft_limit(daemon: Daemon, kind: int, value: int) -> int:
    """Returns what it was."""
    before, hard = resource.prlimit(daemon.process.pid, kind)
    resource.prlimit(daemon.process.pid, kind, (value, hard))
    return before


def cap_memory(daemon: Daemon, room: int) -> None:
    """From now on, the system refuses the daemon more than `room` bytes beyond what it has."""
    _set_soft_limit(daemon, resource.RLIMIT_DATA, memory(daemon, "VmData") + room)


@contextlib.contextmanager
def out_of_descriptors(daemon: Daemon, but_for: int = 3) -> Iterator[None]:
    before = _set_soft_limit(daemon, resource.RLIMIT_NOFILE, but_for)
    yield
    if daemon.process.poll() is None:
        _set_soft_limit(daemon, resource.RLIMIT_NOFILE, before)
