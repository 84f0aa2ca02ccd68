"""One daemon after another at the same address, as under a supervisor."""

import tempfile
from contextlib import ExitStack
from threading import Timer
from typing import Any

from tests.support.daemon import Daemon


class Service(ExitStack):
    def __init__(self, *args: object, device: str) -> None:
        super().__init__()
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="tensord-test-"))
        self.address = f"unix:{folder}/socket"
        self._args = ("--listen", self.address, "--allow-load", folder, *args)
        self._device = device
        self._timer: Timer | None = None
        self.start()

    def start(self) -> None:
        self.daemon = self.enter_context(Daemon(*self._args, device=self._device, listen=False))

    def start_soon(self, seconds: float = 0.05) -> None:
        """Returns before the next daemon listens."""
        self._timer = Timer(seconds, self.start)
        self._timer.start()

    def kill(self) -> None:
        self._finish_starting()
        self.daemon.kill()

    def restart(self) -> None:
        self.kill()
        self.start()

    def _finish_starting(self) -> None:
        if self._timer is not None:
            self._timer.join()

    def __exit__(self, *exception: Any) -> Any:
        self._finish_starting()
        return super().__exit__(*exception)
