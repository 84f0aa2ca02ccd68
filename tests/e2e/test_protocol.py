"""Messages, arguments and the methods that describe the daemon."""

import math
import os
import re
import shutil
import socket

import msgpack
import pytest

import tensord
from tests.support.daemon import ROOT
from tests.support.wire import Wire, request


@pytest.fixture
def wire(daemon):
    with Wire(daemon.address) as connected:
        yield connected


@pytest.mark.parametrize("params", [[], [{}], [None], [{"timeout_ms": 5}], [{"timeout_ms": None}]])
def test_a_call_without_arguments_has_several_forms(wire, params):
    wire.send([0, 7, "ping", params])
    assert wire.receive() == [1, 7, None, "pong"]


@pytest.mark.parametrize("id", [0, 2**32 - 1, 2**64 - 1])
def test_any_unsigned_id_comes_back(wire, id):
    wire.send(request(id, "tokenize", text=""))
    assert wire.receive() == [1, id, None, {"tokens": [], "offsets": []}]


def test_names_and_text_may_be_bin(wire, client):
    wire.send([0, 1, b"tokenize", [{b"text": b"hello", b"model": b"tiny"}]])
    assert wire.receive()[3] == client.call("tokenize", text="hello")


def test_a_message_may_arrive_a_byte_at_a_time(wire, client):
    for byte in request(300, "detokenize", tokens=[5, 300, 7]):
        wire.send(bytes([byte]))
        client.ping()  # a turn of the loop, so that each byte is read alone
    assert wire.receive() == [1, 300, None, client.call("detokenize", tokens=[5, 300, 7])]


def test_pipelined_calls_are_each_answered_once(wire, client):
    texts = [f"call number {id}" for id in range(2000)]
    wire.send(*(request(id, "tokenize", text=text) for id, text in enumerate(texts)))
    responses = wire.responses(len(texts))

    tokens = [token for id in range(len(texts)) for token in responses[id][1]["tokens"]]
    assert client.detokenize(tokens).text == "".join(texts)
    wire.assert_usable()


def test_a_large_result_arrives_whole_among_small_ones(wire, client):
    text = "".join(f"{number} é " for number in range(100_000))
    wire.send(request(1, "tokenize", text=text), *(request(id, "ping") for id in range(2, 100)))
    result = wire.responses(99)[1][1]

    assert result["offsets"][-1][1] == len(text)
    assert client.detokenize(result["tokens"]).text == text


def test_unknown_notifications_and_stray_responses_are_ignored(wire):
    wire.send(
        [2, "news", [{}]],
        [2, "generate", [{"stream": True}]],
        [2, "cancel", [{"id": "none"}]],
        [2, "cancel"],
        [1, 5, None, "pong"],
    )
    wire.send(request(1, "ping"))
    assert wire.receive() == [1, 1, None, "pong"]


@pytest.mark.parametrize(
    ("message", "code", "cause"),
    [
        ([0, 1, "pong", []], "not_found", "unknown method 'pong'"),
        ([0, 1, b"\xff" * 5000, []], "not_found", "unknown method '???"),
        ([0, 1, 5, []], "invalid_argument", "the method is an integer"),
        ([0, 1, "ping"], "invalid_argument", "has 3 items"),
        ([0, 1, "ping", [], []], "invalid_argument", "has 5 items"),
        ([0, 1, "ping", {}], "invalid_argument", "one map inside a list"),
        ([0, 1, "tokenize", ["hello"]], "invalid_argument", "one map inside a list"),
        ([0, 1, "ping", [{}, {}]], "invalid_argument", "one map inside a list"),
        ([0, 1, "ping", [{1: 2}]], "invalid_argument", "name is an integer"),
        ([0, 1, "generate", [{"model": "large"}]], "not_found", "large"),
    ],
)
def test_a_bad_request_fails_alone(wire, message, code, cause):
    wire.send(message)
    assert cause in wire.error(1, code)
    wire.assert_usable()


@pytest.mark.parametrize(
    ("method", "args", "cause"),
    [
        ("generate", {"max_token": 5}, "generate: unknown argument 'max_token'"),
        ("generate", {"max_token": None}, "prompt, max_tokens"),
        ("generate", {"max_tokens": -1}, "max_tokens is -1, expected an integer of at least 0"),
        ("generate", {"max_tokens": 5.0}, "max_tokens is 5.0"),
        ("generate", {"max_tokens": True}, "max_tokens is a boolean"),
        ("generate", {"max_tokens": 2**63}, "64-bit signed"),
        ("generate", {"temperature": math.nan}, "temperature is nan"),
        ("generate", {"temperature": math.inf}, "temperature is inf"),
        ("generate", {"temperature": -0.5}, "temperature is -0.5"),
        ("generate", {"temperature": "1"}, "temperature is a string"),
        ("generate", {"top_p": 1.5}, "from 0 to 1"),
        ("generate", {"min_p": -1}, "from 0 to 1"),
        ("generate", {"repetition_penalty": 0}, "above 0"),
        ("generate", {"presence_penalty": -math.inf}, "presence_penalty is -inf"),
        ("generate", {"top_logprobs": 65}, "from 0 to 64"),
        ("generate", {"logprobs": 1}, "true or false"),
        ("generate", {"seed": -1}, "seed is -1"),
        ("generate", {"truncate": "right"}, "truncate is 'right', expected 'none' or 'left'"),
        ("generate", {"truncate": True}, "truncate is a boolean"),
        ("generate", {"prompt": 5}, "a string or a list of token ids"),
        ("generate", {"prompt": [1, -1]}, "prompt[1] has -1"),
        ("generate", {"prompt": [2**32 + 1]}, "prompt[0] has 4294967297"),
        ("generate", {"prompt": ["a", "b"]}, "prompt[0] has a string"),
        ("generate", {"prompt": msgpack.ExtType(1, b"")}, "an extension value"),
        ("generate", {"stop": 5}, "a list of strings"),
        ("generate", {"stop": ["", "a" * 1025]}, "stop[1] has 1025 bytes"),
        ("generate", {"stop": ["a" * 1025]}, "expected at most 1024"),
        ("generate", {"stop": ["a"] * 65}, "at most 64"),
        ("generate", {"logit_bias": {"1": 2}}, "a list of [id, value]"),
        ("generate", {"logit_bias": [[1]]}, "a pair"),
        ("generate", {"logit_bias": [[-1, 1]]}, "a token id"),
        ("generate", {"logit_bias": [[1, math.nan]]}, "logit_bias[0] has nan"),
        ("generate", {"logit_bias": [[1, math.inf]]}, "logit_bias[0] has inf"),
        ("generate", {"logit_bias": [[1, 1e300]]}, "fits f32"),
        ("generate", {"logit_bias": [[1, 1]] * 4097}, "at most 4,096"),
        ("generate", {"timeout_ms": -1}, "timeout_ms is -1"),
        ("score", {}, "prompt is required"),
        ("score", {"prompt": "a", "stride": -1}, "stride is -1"),
        ("score", {"prompt": "a", "stream": True}, "unknown argument 'stream'"),
        ("tokenize", {"text": None}, "text is required"),
        ("tokenize", {"text": b"\xff"}, "UTF-8"),
        ("detokenize", {"tokens": "abc"}, "a list of token ids"),
        ("cancel", {}, "id is required"),
    ],
)
def test_a_bad_argument_is_named(wire, method, args, cause):
    wire.send(request(1, method, **args))
    assert cause in wire.error(1, "invalid_argument")
    wire.assert_usable()


@pytest.mark.parametrize(
    ("message", "id", "cause"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", None, "not MessagePack-RPC"),
        ({"method": "ping"}, None, "a message is an array"),
        (b"\x94\x00\x09\xc1", 9, "0xc1"),
        ([], None, "0, 1 or 2"),
        ([3, 1, "ping", []], None, "0, 1 or 2"),
        ([0, "one", "ping", []], None, "the id is a string"),
        ([0, -1, "ping", []], None, "the id is negative"),
    ],
)
def test_bytes_that_are_no_call_close_only_their_connection(wire, client, message, id, cause):
    wire.send(request(1, "ping"), message, request(2, "ping"))
    assert wire.receive() == [1, 1, None, "pong"]
    assert cause in wire.refusal(id, "invalid_argument")
    assert client.ping() == "pong"


def test_replies_that_are_ready_reach_a_client_that_has_shut_its_side(wire):
    wire.send(*(request(id, "describe") for id in range(200)))
    wire.socket.shutdown(socket.SHUT_WR)
    assert len(wire.responses(200)) == 200
    assert wire.receive() is None


def test_info_describes_the_daemon(client, device):
    before = client.info()
    client.generate([1, 2, 3], max_tokens=4, ignore_eos=True)
    info = client.info()

    assert (info.version, info.protocol) == (tensord.__version__, 1)
    assert info.devices[0]["name"].startswith(device.split(",")[0])
    assert info.devices[0]["kv_memory"] > 0
    shape = {"layers": 2, "width": 128, "heads": 2, "context": 256, "vocabulary": 601}
    assert info.models[0].items() >= {"name": "tiny", "dtype": "f32", **shape}.items()
    assert info.stats["generated_tokens"] == before.stats["generated_tokens"] + 4


def test_info_is_text_though_a_path_is_not(start_daemon, tiny_checkpoint, tmp_path):
    folder = shutil.copytree(tiny_checkpoint, tmp_path / os.fsdecode(b"caf\xe9"))
    with start_daemon("--model", folder).client() as client:
        (model,) = client.info().models
    assert (model["name"], model["source"]) == ("caf\ufffd", f"{tmp_path}/caf\ufffd")


def test_the_defaults_that_describe_gives_are_the_ones_in_use(client):
    methods = {method["name"]: method for method in client.describe()["methods"]}
    params = methods["generate"]["params"]
    defaults = {param["name"]: param["default"] for param in params if "default" in param}

    assert defaults.items() >= {"max_tokens": 128, "temperature": 1, "special": True}.items()
    assert client.call("generate", seed=1, **defaults) == client.call("generate", seed=1)


def test_the_manual_covers_every_method_and_parameter(client):
    manual = "".join((ROOT / "docs" / page).read_text() for page in ["protocol.md", "tensors.md"])
    documented = set(re.findall(r"`(\w+)`", manual))
    info = client.info()

    for method in client.describe()["methods"]:
        assert {method["name"], *(param["name"] for param in method["params"])} <= documented
    assert {*info.stats, *info.devices[0], *info.models[0]} <= documented
