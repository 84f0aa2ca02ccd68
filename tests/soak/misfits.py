"""The soak's badly behaved clients."""

import contextlib
import os
import socket
import struct
import time
from collections import Counter, deque

from tests.faults import web, work
from tests.soak.clients import random_call
from tests.support.http import Http
from tests.support.tensor_wire import TensorWire, memfd
from tests.support.wire import Wire, request

PAUSE = 0.02  # seconds between visits
MOST_LINGERING = 200
LONG_REPLY = {"max_tokens": 100, "ignore_eos": True, "stream": True}


def encoded(call, id=1):
    return request(id, call.method, **call.args)


def cut(rng, message):
    return message[: rng.randrange(1, len(message))]


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


class Misfits(contextlib.AbstractContextManager):
    """For one thread. The connections that it leaves open are closed when its `with` block ends."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._lingering = deque()

    def __exit__(self, *exception):
        while self._lingering:
            self._lingering.pop().close()

    def visit(self, rng):
        time.sleep(PAUSE)
        rng.choice([self._err, self._pass_a_limit, self._pass_a_descriptor, *[self._leave] * 7])(
            rng
        )
        return Counter(misfits=1)

    def _wire(self, rng):
        return Wire(rng.choice(self._daemon.addresses))

    def _err(self, rng):
        with self._wire(rng) as wire, Http(self._daemon) as http:
            wire.send(request(1, "generate", prompt=[-rng.randint(1, 9)]))
            wire.error(1, "invalid_argument")
            wire.send(request(2, "op", op="neg", inputs=["absent"], keep=[str(rng.random())]))
            wire.error(2, "not_found")
            assert http.post("/tokenize", cut(rng, b'{"prompt": "a"}')).status == 400

    def _pass_a_limit(self, rng):
        with self._wire(rng) as wire:
            wire.send(b"\x94\x00\x01\xa4ping" + rng.choice([b"\xc6\xff\xff\xff\xff", b"\x91" * 40]))
            wire.refusal(1, "too_large")

    def _pass_a_descriptor(self, rng):
        with TensorWire(self._daemon.address) as wire:
            descriptor = memfd(1 << 20)
            wire.send_with(request(1, rng.choice(["ping", "region_define"]), name="r"), descriptor)
            os.close(descriptor)

    def _leave(self, rng):
        """Sends something and reads nothing. Then it hangs up, or stays for the daemon to drop."""
        completion = web.post("/v1/completions", {"n": 4, "logprobs": 5, **LONG_REPLY})
        zeros = {"dtype": "u8", "shape": [rng.randrange(1 << 22)]}
        over_http, message = rng.choice(
            [
                (False, rng.randbytes(100)),
                (False, cut(rng, encoded(random_call(rng)))),
                (False, b"".join(encoded(random_call(rng), id) for id in range(8))),
                (False, request(1, "put", name="a", tensor=zeros) + request(2, "get", name="a")),
                (False, request(1, "describe") * 40 + request(2, "generate", **LONG_REPLY)),
                (False, request(1, "generate", top_logprobs=64, **LONG_REPLY)),
                (True, rng.randbytes(100)),
                (True, cut(rng, web.post("/tokenize", {"prompt": work.PROSE * 500}))),
                (True, completion),
            ]
        )
        connection = web.narrow_socket(self._daemon) if over_http else self._wire(rng).socket
        with contextlib.suppress(ConnectionError):
            connection.sendall(message)
        time.sleep(rng.uniform(0, 0.003))
        rng.choice([reset, socket.socket.close, self._linger])(connection)

    def _linger(self, connection):
        self._lingering.append(connection)
        if len(self._lingering) > MOST_LINGERING:
            self._lingering.popleft().close()
