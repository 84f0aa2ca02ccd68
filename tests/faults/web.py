"""HTTP requests in the form of work.Call, so that every test of faults can make them too."""

import http.client
import json
import re
import socket
from dataclasses import dataclass

from tests.support.daemon import PATIENCE
from tests.support.http import Http, Response

ENDED = (http.client.IncompleteRead, ConnectionError)


def narrow_socket(daemon):
    """The system buffers little of what it leaves unread, where TCP would take megabytes."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16 << 10)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1000)
    connection.settimeout(PATIENCE)
    connection.connect(Http(daemon).place)
    return connection


def post(path, body, length=None):
    """A request's bytes."""
    body = json.dumps(body).encode() if isinstance(body, dict) else body
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}"
    return head.encode() + b"\r\n\r\n" + body


def joined(events):
    """A stream's choices, whichever way it was cut into events."""
    choices = {}
    for choice in (each for event in events for each in event["choices"]):
        whole = choices.setdefault(choice["index"], {"text": "", "logprobs": []})
        whole["text"] += choice["text"]
        whole["logprobs"] += choice["logprobs"]["token_logprobs"] if choice["logprobs"] else []
        whole["finish_reason"] = choice["finish_reason"]
    return choices


def outcome(response):
    """The error, and what every right result has in common."""
    if response.headers["Content-Type"] == "text/event-stream":
        *events, last = response.events
        return (None, joined(events)) if last == "[DONE]" else (last["error"], None)
    if response.status != 200:
        return response.json["error"], None
    if response.headers["Content-Type"] != "application/json":
        return None, re.findall(r"^# TYPE .*", response.body.decode(), re.MULTILINE)
    if isinstance(response.json, list):
        return None, response.json
    if "output" in response.json:
        return None, [item["content"] for item in response.json["output"]]
    if response.json.get("object") == "chat.completion":
        return None, response.json["choices"]
    result = response.json["data"][0] if "data" in response.json else response.json
    return None, {key: result[key] for key in result.keys() - {"id", "created"}}


def read_outcome(connection):
    """As `outcome`, from a bare socket."""
    with http.client.HTTPResponse(connection) as raw:
        raw.begin()
        return outcome(Response(raw.status, raw.headers, raw.read()))


@dataclass
class Request:
    method: str  # the path
    args: dict | None = None

    connect = Http

    def send(self, web, id):
        web.send("GET" if self.args is None else "POST", self.method, self.args)

    def answer(self, web, id):
        try:
            return outcome(web.receive()) if web.connection.sock else None
        except ENDED:
            return None

    def undo_failure(self, web):
        return True


def complete(**fields):
    return Request("/v1/completions", {"seed": 1, "max_tokens": 4, "ignore_eos": True} | fields)
