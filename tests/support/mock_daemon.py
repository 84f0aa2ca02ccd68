"""A scripted peer for the clients, which does what a healthy daemon of today never would."""

from __future__ import annotations

import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from tests.support.daemon import PATIENCE

Script = Callable[[Any, str, dict[str, Any]], list[Any]]

HANG_UP = object()
GENERATION = {
    "text": "ab",
    "tokens": [1, 2],
    "finish_reason": "length",
    "prompt_tokens": 1,
    "seed": 7,
    "fingerprint": "0" * 32,
}


def chunk(id: int, text: str, token: int, **more: Any) -> list[Any]:
    return [2, "chunk", [{"id": id, "text": text, "tokens": [token], **more}]]


def endless(id: int, method: str, args: dict[str, Any]) -> list[Any]:
    """A script whose generations yield one chunk, and end only when they are cancelled."""
    if method == "generate":
        return [chunk(id, "a", 1)] if args.get("stream") else []
    if method == "cancel":
        ended = [1, args["id"], {"code": "cancelled", "message": "cancelled"}, None]
        return [ended] if id is None else [ended, [1, id, None, True]]
    return [[1, id, None, "pong"]]


class MockDaemon:
    """Serves one connection with each script. `script(id, method, args)` lists what to send in
    reply: messages, bytes or HANG_UP. It reads nothing while it writes, which deadlocks a client
    that does the same.
    """

    def __init__(self, *scripts: Script) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="tensord-test-")
        self._scripts = scripts
        self._listener = socket.socket(socket.AF_UNIX)
        self.path = Path(self._folder.name, "socket")
        self._listener.bind(str(self.path))
        self._listener.listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self.address = f"unix:{self.path}"
        self.received: list[tuple[Any, str, dict[str, Any]]] = []

    def _serve(self) -> None:
        for script in self._scripts:
            self._serve_one(script)

    def _serve_one(self, script: Script) -> None:
        unpacker = msgpack.Unpacker(max_buffer_size=0)
        with suppress(OSError), self._listener.accept()[0] as peer:
            while data := peer.recv(1 << 16):
                unpacker.feed(data)
                for *head, method, params in unpacker:
                    call = (head[1] if head[0] == 0 else None, method, params[0] if params else {})
                    self.received.append(call)
                    for reply in script(*call):
                        if reply is HANG_UP:
                            return
                        peer.sendall(reply if isinstance(reply, bytes) else msgpack.packb(reply))

    def __enter__(self) -> MockDaemon:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        """Waits for the client to hang up, so that `received` is complete."""
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join(PATIENCE)
        self._listener.close()
        self._folder.cleanup()
