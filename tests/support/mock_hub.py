"""A Hugging Face hub on loopback, with a second host that serves its large files."""

from __future__ import annotations

import hashlib
import json
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import quote, unquote

MODEL = "acme/tiny"
OLD_NAME = "tiny"  # redirects to MODEL, as the id of a model that has moved does
LARGE = (".safetensors", ".gguf")  # the second host serves these


@dataclass
class Request:
    host: str  # "hub" or "storage"
    method: str
    name: str
    range: str | None
    authorization: str | None

    @property
    def is_for_header(self) -> bool:
        """A download never gives the end of its range."""
        return bool(self.range and not self.range.endswith("-"))


class Exchange(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def answer(
        self, status: int, headers: dict[str, str] | None = None, body: bytes = b"", cut: int = -1
    ) -> None:
        """With `cut`, it sends only that many bytes of the body and then hangs up."""
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body if cut < 0 else body[:cut])
        self.close_connection |= cut >= 0


def digest(name: str, content: bytes) -> str:
    if name.endswith(LARGE):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class MockHub:
    """Serves `files` as MODEL. Each of `faults[name]` answers one GET of that file in its stead."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self.commit = "a" * 40
        self.token: str | None = None
        self.faults: dict[str, list[Callable[[Exchange], object]]] = {}
        self.headers: dict[str, str] = {}  # override the hub's own
        self.requests: list[Request] = []
        self._servers: list[ThreadingHTTPServer] = []
        self.url = self._serve("127.0.0.1", self._answer_as_hub)
        self._storage_url = self._serve("127.0.0.2", self._answer_as_storage)

    def downloads(self) -> list[Request]:
        """The requests for a file's content, but not redirected or only for a header."""
        return [
            request
            for request in self.requests
            if request.method == "GET"
            and not request.is_for_header
            and (request.host == "storage") == request.name.endswith(LARGE)
        ]

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()

    def _serve(self, host: str, answer: Callable[[Exchange], None]) -> str:
        class Handler(Exchange):
            def do_GET(self) -> None:
                answer(self)

            do_HEAD = do_GET

        server = ThreadingHTTPServer((host, 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._servers.append(server)
        return f"http://{host}:{server.server_port}"

    def _record(self, host: str, exchange: Exchange) -> Request:
        name = unquote(re.sub("^(/.*/resolve/[^/]*)?/", "", exchange.path))
        headers = exchange.headers
        request = Request(host, exchange.command, name, headers["Range"], headers["Authorization"])
        self.requests.append(request)
        return request

    def _answer_as_hub(self, exchange: Exchange) -> None:
        if exchange.path == f"/api/models/{MODEL}/revision/main":
            listing = {"sha": self.commit, "siblings": [{"rfilename": name} for name in self.files]}
            return exchange.answer(200, {}, json.dumps(listing).encode())

        model, _, rest = exchange.path[1:].partition("/resolve/")
        if model == OLD_NAME:
            return exchange.answer(307, {"Location": f"/{MODEL}/resolve/{rest}"})

        request = self._record("hub", exchange)
        if model != MODEL or (self.token and request.authorization != f"Bearer {self.token}"):
            return exchange.answer(401)
        if rest.partition("/")[0] not in ("main", self.commit):
            return exchange.answer(404)
        headers = {"X-Repo-Commit": self.commit}
        if request.name not in self.files:
            return exchange.answer(404, headers)

        content = self.files[request.name]
        etag = f'"{digest(request.name, content)}"'
        if request.name.endswith(LARGE):
            headers["X-Linked-ETag"] = etag
            headers["X-Linked-Size"] = str(len(content))
            headers["Location"] = f"{self._storage_url}/{quote(request.name, safe='')}"
            return exchange.answer(302, headers | self.headers)
        return self._send(exchange, request, headers | {"ETag": etag} | self.headers)

    def _answer_as_storage(self, exchange: Exchange) -> None:
        request = self._record("storage", exchange)
        if request.method != "GET":
            return exchange.answer(403)  # its links are signed for one method
        return self._send(exchange, request, {"ETag": f'"{"f" * 64}"'})

    def _send(self, exchange: Exchange, request: Request, headers: dict[str, str]) -> None:
        content = self.files[request.name]
        if request.is_for_header:
            headers["Content-Range"] = f"bytes 0-{len(content) - 1}/{len(content)}"
            exchange.answer(206, headers, content)
        elif request.method == "GET" and self.faults.get(request.name):
            self.faults[request.name].pop(0)(exchange)
        elif request.range:
            start = int(request.range.removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            exchange.answer(206, headers, content[start:])
        else:
            exchange.answer(200, headers, content)
