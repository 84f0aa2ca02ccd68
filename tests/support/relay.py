"""A proxy on loopback that cuts connections at chosen bytes, and may speak TLS."""

from __future__ import annotations

import asyncio
import ssl
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from tests.support.daemon import PATIENCE, Daemon
from tests.support.mock_daemon import MockDaemon


async def _copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter, budget: int) -> None:
    with suppress(OSError):
        while budget and (data := await source.read(min(budget, 1 << 16))):
            budget -= len(data)
            sink.write(data)
            await sink.drain()
    sink.close()


class Relay:
    """Connection i ends after `cuts[i]` bytes from the daemon. Later ones are left alone."""

    def __init__(
        self,
        daemon: Daemon | MockDaemon,
        cuts: Iterable[int] = (),
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.connections = 0
        self._path = daemon.path
        self._cuts = iter(cuts)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._server = self._loop.run_until_complete(
            asyncio.start_server(self._serve, "127.0.0.1", 0, ssl=tls)
        )
        self.port: int = self._server.sockets[0].getsockname()[1]
        self.address = f"{'tls' if tls else 'tcp'}:127.0.0.1:{self.port}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.connections += 1
        budget = next(self._cuts, sys.maxsize)
        with suppress(asyncio.CancelledError):
            replies, requests = await asyncio.open_unix_connection(self._path)
            try:
                await asyncio.gather(
                    _copy(reader, requests, sys.maxsize), _copy(replies, writer, budget)
                )
            finally:
                requests.transport.abort()
                writer.transport.abort()

    async def _stop(self) -> None:
        self._server.close()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)

    def __enter__(self) -> Relay:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        asyncio.run_coroutine_threadsafe(self._stop(), self._loop).result(PATIENCE)
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(PATIENCE)
        self._loop.close()
