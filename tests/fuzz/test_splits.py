"""A stream that is cut at any byte gets the same replies as when it comes whole."""

import msgpack
import pytest

from tests.support.conversations import ramp
from tests.support.wire import Wire, request

# Between them, these have headers of every width, and calls that depend on earlier ones.
CALLS = [
    request(1, "tokenize", text="é世🙂 " * 4, special=False),
    msgpack.packb([2, "cancel", [{"id": 1 << 40}]]),
    request(300, "put", name="x", tensor=ramp(2)),
    request(70_000, "op", op="mul", inputs=["x", -0.5]),
    request(1 << 63, "detokenize", tokens=[*range(15), 200, 300]),
    b"\xdd\0\0\0\x04\0\x02\xdb\0\0\0\x04ping\xdc\0\x01\xdf\0\0\0\0",
    request(3, "score", prompt=msgpack.ExtType(1, b"abc"), stride=-40_000),
]
REFUSED = {
    "no message": b"\x94\0\x07\xa4ping\x91\xc1",
    "too large": b"\x94\0\x07\xa3put\x91\x81\xa4data\xc6\xff\xff\xff\xff",
    "too deep": b"\x94\0\x07\xa4ping" + b"\x91" * 32,
}


def replies(daemon, client, pieces, count):
    with Wire(daemon.address) as wire:
        for piece in pieces:
            wire.send(piece)
            client.ping()  # the loop accepts the connection,
            client.ping()  # and reads the piece alone
        return wire.responses(count)


def check_every_cut(daemon, client, stream, count):
    whole = replies(daemon, client, [stream], count)
    for at in range(1, len(stream)):
        assert replies(daemon, client, [stream[:at], stream[at:]], count) == whole, f"cut at {at}"
    assert replies(daemon, client, [bytes([byte]) for byte in stream], count) == whole
    return whole


def test_calls(daemon, client):
    whole = check_every_cut(daemon, client, b"".join(CALLS), 6)
    assert [id for id, (error, _) in whole.items() if error] == [3]


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal(daemon, client, name):
    whole = check_every_cut(daemon, client, request(1, "ping") + REFUSED[name], 2)
    assert whole[1] == (None, "pong")
    assert whole[7][0]["code"] == ("invalid_argument" if name == "no message" else "too_large")
