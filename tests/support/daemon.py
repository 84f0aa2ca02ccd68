"""Runs a real tensord for a test.

TENSORD_BUILD names the build folder. TENSORD_TEST_WRAPPER is a command, such as valgrind or
compute-sanitizer, to put before the daemon's.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tensord

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("TENSORD_BUILD", "build")
WRAPPER = shlex.split(os.environ.get("TENSORD_TEST_WRAPPER", ""))
PATIENCE = 280.0 if WRAPPER else 60.0  # seconds after which a wait fails its test
BAD_CONFIGURATION = 78

T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str = "a condition") -> T:
    """Polls until `condition` returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {PATIENCE:.0f} s for {what}"
        time.sleep(0.005)
    return value


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment without the developer's own tensord settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("TENSORD_")}
    return kept | dict(extra or {})


def _children(parent: int) -> list[int]:
    found = []
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, parent_id = path.read_text().rpartition(")")[2].split()[:2]
            if int(parent_id) == parent and state != "Z":
                found.append(int(path.parent.name))
    return found


class Daemon:
    """A daemon on a private Unix socket. Leaving the `with` block stops it, and fails the test
    unless it exits cleanly, which a sanitizer's report prevents.

    `device` is passed as --device, before `args`. With `listen=False` no --listen is passed, and
    `address` is the default one. With `wait=False`, entering does not wait for it to be ready.
    `program` is the daemon's path within the build folder. `launcher` is a command that becomes
    the daemon, and inherits `pass_fds`.
    """

    def __init__(
        self,
        *args: object,
        device: str | None = "cpu",
        env: Mapping[str, str] | None = None,
        listen: bool = True,
        wait: bool = True,
        program: str = "tensord",
        launcher: Sequence[object] = (),
        pass_fds: Sequence[int] = (),
    ) -> None:
        # pytest's own temporary folders can be too long for a socket's path.
        self._folder = tempfile.TemporaryDirectory(prefix="tensord-test-")
        self._log = Path(self._folder.name, "log")
        self._wait = wait
        self._exit_was_seen = False
        self.path = Path(self._folder.name, "tensord.sock")
        self.address = f"unix:{self.path}"

        command = [*map(str, launcher), *WRAPPER, str(BUILD / program)]
        command += ["--listen", self.address] if listen else []
        command += ["--device", device] if device else []
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, *map(str, args)],
                env=environment({"XDG_RUNTIME_DIR": self._folder.name, **(env or {})}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=pass_fds,
            )

    @property
    def log(self) -> str:
        """All that it has printed so far."""
        return self._log.read_text(errors="replace")

    @property
    def addresses(self) -> list[str]:
        """All that it listens on, with the ports that it was given."""
        return re.findall(r"^tensord: listening on (.*)$", self.log, re.MULTILINE)

    @property
    def http_addresses(self) -> list[str]:
        return re.findall(r"^tensord: listening for HTTP on (.*)$", self.log, re.MULTILINE)

    def client(self, **options: Any) -> tensord.Client:
        """It does not reconnect, which would hide a dropped connection from the test."""
        defaults = {"token": "", "timeout": PATIENCE, "reconnect_timeout": 0}
        return tensord.Client(self.address, **defaults | options)

    def wait_for_log(self, text: str) -> None:
        wait_until(lambda: text in self.log or self.process.poll() is not None, f"'{text}'")
        assert text in self.log, f"tensord exited with {self.process.returncode}:\n{self.log}"

    def wait_for_exit(self) -> int:
        """Returns the exit code, which is then the test's to check."""
        self._exit_was_seen = True
        return self.process.wait(PATIENCE)

    def stop(self) -> None:
        """Sends SIGTERM, and requires a clean exit."""
        self._signal(signal.SIGTERM)
        code = self.wait_for_exit()
        assert code == 0, f"tensord exited with {code}:\n{self.log}"

    def kill(self) -> None:
        """Ends it as a crash would."""
        self._signal(signal.SIGKILL)
        self.wait_for_exit()

    def _signal(self, number: int) -> None:
        """Signals the daemon itself. A wrapper may run it as a descendant, and would die first."""
        if self.process.poll() is None:
            pid = self.process.pid
            while WRAPPER and (children := _children(pid)):
                pid = children[0]
            os.kill(pid, number)

    def _remove(self) -> None:
        self._signal(signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        self._folder.cleanup()

    def __enter__(self) -> Daemon:
        try:
            if self._wait:
                self.wait_for_log("tensord: ready")
        except BaseException:
            self._remove()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            if not self._exit_was_seen:
                self.stop()
        finally:
            self._remove()


def has_started(daemon: Daemon) -> bool:
    """Waits until it is ready, or has exited."""
    wait_until(lambda: daemon.process.poll() is not None or "tensord: ready" in daemon.log)
    return "tensord: ready" in daemon.log


def reload(daemon: Daemon) -> str:
    """Sends SIGHUP, and returns what the daemon logged until that reload had finished."""
    before = len(daemon.log)
    daemon.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "reload: finished" in daemon.log[before:], "the reload")
    return daemon.log[before:]


def failed_start(*args: object, code: int = BAD_CONFIGURATION, **options: Any) -> str:
    """Starts a daemon that must exit by itself with `code`, and returns its log."""
    with Daemon(*args, wait=False, **options) as daemon:
        assert not has_started(daemon), f"tensord started:\n{daemon.log}"
        assert daemon.wait_for_exit() == code, daemon.log
        return daemon.log
