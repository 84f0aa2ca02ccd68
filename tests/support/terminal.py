"""Runs tensorctl on a pseudo-terminal, and keeps what it shows."""

from __future__ import annotations

import os
import pty
import select
import signal
import subprocess
import termios
from collections.abc import Callable

import pyte

from tests.support.daemon import BUILD, PATIENCE, environment, wait_until


class Terminal:
    """The program is a job of its own with every signal at its default, as a shell would start it.
    Signals do not come from keys, since this is not its controlling terminal.
    """

    def __init__(
        self, address: str, *args: object, rows: int = 24, columns: int = 80, term: str = "screen"
    ) -> None:
        self._ours, self._theirs = pty.openpty()
        self._shown = b""
        self._size = (columns, rows)
        termios.tcsetwinsize(self._theirs, (rows, columns))
        self.first_modes = self.modes
        self.process = subprocess.Popen(
            ["env", "--default-signal", BUILD / "tensorctl", *map(str, args)],
            env=environment({"TENSORD_ADDRESS": address, "TERM": term, "NO_COLOR": "1"}),
            stdin=self._theirs,
            stdout=self._theirs,
            stderr=self._theirs,
            process_group=0,
        )

    def _read(self) -> None:
        while select.select([self._ours], [], [], 0)[0]:
            self._shown += os.read(self._ours, 1 << 16)

    @property
    def modes(self) -> list[object]:
        return termios.tcgetattr(self._theirs)

    @property
    def shown(self) -> str:
        """All that it has written. A byte that is not UTF-8 becomes a surrogate."""
        self._read()
        return self._shown.decode(errors="surrogateescape")

    @property
    def picture(self) -> str:
        """What a terminal of this size shows now, without the spaces at the ends."""
        screen = pyte.Screen(*self._size)
        pyte.Stream(screen).feed(self.shown)
        return "\n".join(line.rstrip() for line in screen.display).rstrip()

    def wait_for_picture(self, accepts: Callable[[str], object]) -> str:
        def look() -> str:
            assert self.process.poll() is None, self.shown
            return picture if accepts(picture := self.picture) else ""

        return wait_until(look, "a picture")

    def wait_for_exit(self) -> int:
        def has_exited() -> bool:
            self._read()  # or a full terminal would hold it up
            return self.process.poll() is not None

        wait_until(has_exited, "tensorctl to exit")
        assert "Sanitizer" not in self.shown, self.shown
        return self.process.returncode

    def type(self, keys: str) -> None:
        os.write(self._ours, keys.encode())

    def resize(self, rows: int, columns: int) -> None:
        """Forgets what was drawn at the old size."""
        self._read()
        self._shown = b""
        self._size = (columns, rows)
        termios.tcsetwinsize(self._theirs, (rows, columns))
        self.process.send_signal(signal.SIGWINCH)

    def __enter__(self) -> Terminal:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.wait(PATIENCE)
        os.close(self._ours)
        os.close(self._theirs)
