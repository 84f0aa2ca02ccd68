"""A small HTTP client that shows tests exactly what the daemon sent."""

import http.client
import json
import re
import socket
from dataclasses import dataclass

from tests.support.daemon import PATIENCE

HTTP = ("--http", "tcp:127.0.0.1:0")


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def _without_duplicates(pairs):
    assert len(dict(pairs)) == len(pairs), f"a key repeats in {pairs}"
    return dict(pairs)


def strict_json(data):
    return json.loads(data, parse_constant=_refuse_constant, object_pairs_hook=_without_duplicates)


@dataclass
class Response:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return strict_json(self.body.decode())

    @property
    def result(self):
        assert self.status == 200, self.body
        return self.json

    @property
    def failure(self):
        """The status, the code and the message."""
        return self.status, self.json["error"]["code"], self.json["error"]["message"]

    @property
    def events(self):
        """Those of a stream. Its last is the string [DONE], unless it failed."""
        assert (self.status, self.headers["Content-Type"]) == (200, "text/event-stream"), self.body
        *blocks, rest = self.body.decode().split("\n\n")
        assert rest == ""
        assert all(block.startswith("data: ") and len(block.splitlines()) == 1 for block in blocks)
        return [
            block[6:] if block == "data: [DONE]" else strict_json(block[6:]) for block in blocks
        ]

    @property
    def named_events(self):
        """Those of a stream from /v1/responses, where each event's name is its type."""
        assert (self.status, self.headers["Content-Type"]) == (200, "text/event-stream"), self.body
        *blocks, rest = self.body.decode().split("\n\n")
        parts = [re.fullmatch("event: (.*)\ndata: (.*)", block).groups() for block in blocks]
        events = [strict_json(data) for _, data in parts]
        assert (rest, [name for name, _ in parts]) == ("", [event["type"] for event in events])
        return events


class Http:
    """One connection to a daemon's first HTTP listener, or to `address`. It opens another when the
    daemon has closed it."""

    def __init__(self, daemon=None, address=None):
        host, _, port = (address or daemon.http_addresses[0]).removeprefix("tcp:").rpartition(":")
        self.place = host.strip("[]"), int(port)
        self.url = f"http://{host}:{port}"
        self.connection = http.client.HTTPConnection(*self.place, timeout=PATIENCE)

    def send(self, method, path, body=None, headers=None):
        """A dict is sent as JSON, and an iterator in chunks."""
        body = json.dumps(body).encode() if isinstance(body, dict) else body
        self.connection.request(method, path, body, headers or {})

    def receive(self):
        response = self.connection.getresponse()
        return Response(response.status, response.headers, response.read())

    def request(self, method, path, body=None, headers=None):
        self.send(method, path, body, headers)
        return self.receive()

    def get(self, path, headers=None):
        return self.request("GET", path, None, headers)

    def post(self, path, body, headers=None):
        return self.request("POST", path, body, headers)

    def complete(self, **fields):
        return self.post("/v1/completions", fields)

    def socket(self):
        """Another connection, for bytes that no client would send."""
        return socket.create_connection(self.place, PATIENCE)

    def close(self):
        self.connection.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


def read_to_end(connection):
    with connection, connection.makefile("rb") as stream:
        return stream.read()


def stalled_seconds(daemon):
    """For how long the first device has had work and finished none, by the daemon's clock."""
    with Http(daemon) as web:
        metrics = web.get("/metrics").body.decode()
    return float(re.findall(r"^tensord_stalled_seconds\S* (\S+)", metrics, re.MULTILINE)[0])


def over_http(options):
    """A call's options, with `logit_bias` as OpenAI has it."""
    return options | {"logit_bias": {str(id): value for id, value in options["logit_bias"]}}
