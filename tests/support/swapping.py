"""A proxy that replaces a daemon's model while a client reads a weight in ranges."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import failure
from tests.support.daemon import Daemon
from tests.support.mock_daemon import MockDaemon
from tests.support.wire import Wire, request


@contextlib.contextmanager
def swapping(folder: Path, device: str, **second: Any) -> Iterator[MockDaemon]:
    """Serves "model" until its first range has been read, and then one that `second` makes."""
    first = make_checkpoint(folder / "first/model")
    waiting = [make_checkpoint(folder / "second/model", **second)]
    flags = "--dtype", "f32", "--allow-load", folder, "--max-message-size", "32KiB"

    with (
        Daemon("--model", first, *flags, device=device) as daemon,
        daemon.client() as client,
        Wire(daemon.address) as wire,
    ):

        def forward(id: int, method: str, args: dict[str, Any]) -> list[Any]:
            if method not in ("info", "get"):
                return [failure(id, "unsupported")]  # so no memory is shared
            if args.get("offset") and waiting:
                client.unload("model")
                client.load(waiting.pop())
            wire.send(request(id, method, **args))
            return [wire.receive()]

        with MockDaemon(forward) as proxy:
            yield proxy
    assert not waiting
