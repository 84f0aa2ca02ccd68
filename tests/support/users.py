"""Connects to a daemon as other users."""

import contextlib
import os
from collections.abc import Iterator

import pytest

from tests.support.daemon import Daemon

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@contextlib.contextmanager
def acting_as(uid: int) -> Iterator[None]:
    """A socket belongs to the user who made it, and who connected it."""
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(os.getuid())


def open_to_all(daemon: Daemon) -> None:
    daemon.path.parent.chmod(0o755)
    daemon.path.chmod(0o666)
