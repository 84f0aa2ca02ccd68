"""Memory that is shared with the daemon, through which large tensors pass a slot at a time."""

from __future__ import annotations

import fcntl
import mmap
import os
from typing import Any

from ._channel import Channel, Steps, until_done
from ._session import Call

NAME = "~staging"
SLOT_SIZE = 4 << 20
SLOT_COUNT = 4  # so that this process copies one while the daemon copies others
STAGING_SIZE = SLOT_SIZE * SLOT_COUNT


class Staging:
    def __init__(self, memory: memoryview) -> None:
        self.memory = memory
        self.users: list[Call] = []  # the calls of the latest transfer

    @classmethod
    def share(cls, channel: Channel) -> Steps[Staging | None]:
        """None if the system or the daemon will not share memory. The socket then serves."""
        if not channel.is_local or not hasattr(os, "memfd_create"):
            return None
        try:
            descriptor = os.memfd_create("tensord", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        except OSError:
            return None
        try:
            os.ftruncate(descriptor, STAGING_SIZE)
            fcntl.fcntl(descriptor, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
            memory = memoryview(mmap.mmap(descriptor, STAGING_SIZE))
        except OSError:
            return None
        else:
            call = channel.open(Call(), "region_define", {"name": NAME}, descriptor)
            yield from until_done(call)
            return None if call.error else cls(memory)
        finally:
            os.close(descriptor)

    def acquire(self) -> Steps[None]:
        """Waits for the daemon to finish with the transfer before."""
        for call in self.users:
            yield from until_done(call)
        self.users.clear()

    def slot(self, number: int, length: int) -> tuple[memoryview, dict[str, Any]]:
        """The memory for the `number`th range of a transfer, and the span that names it."""
        start = number % SLOT_COUNT * SLOT_SIZE
        span = {"region": NAME, "offset": start, "length": length}
        return self.memory[start : start + length], span
