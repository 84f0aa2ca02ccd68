"""HTTP as a transport: routes, bodies, limits and the ends of a request."""

import gzip
import json
import signal
import socket

import pytest

from tests.support.daemon import failed_start, wait_until
from tests.support.http import HTTP, Http, read_to_end, stalled_seconds, strict_json
from tests.support.load import ONE_SLOT, hold_the_slot
from tests.support.process import suspended
from tests.support.texts import AWKWARD
from tests.support.wire import Wire

LONG = {"prompt": "a", "max_tokens": 200, "ignore_eos": True}
HUGE_RESULT = {"prompt": [[1] * 250] * 64, "echo": True, "logprobs": 20, "max_tokens": 0}


def head_of_post(path, size, version="1.1"):
    headers = f"Host: localhost\r\nContent-Length: {size}\r\n"
    return f"POST {path} HTTP/{version}\r\n{headers}\r\n".encode()


def raw_post(path, fields, version="1.1"):
    body = json.dumps(fields)
    return head_of_post(path, len(body), version) + body.encode()


def stats_of(daemon):
    with daemon.client() as client:
        return client.info().stats


def wait_for_rest(daemon):
    held = ("open_calls", "receive_memory", "send_memory")
    wait_until(lambda: not any(map(stats_of(daemon).get, held)), "the request's end")


@pytest.fixture
def start(start_daemon, tiny_checkpoint, faults):
    """Starts a daemon whose steps can be held."""
    base = ("--model", tiny_checkpoint, "--threads", 1, *HTTP)
    return lambda *args: start_daemon(*base, *args, **faults.options)


# ---- Routes ----


def test_models_are_listed_and_found_by_name_or_source(web, tiny_checkpoint):
    (model,) = web.get("/v1/models").result["data"]

    assert (model["id"], model["root"], model["max_model_len"]) == (
        "tiny",
        str(tiny_checkpoint),
        256,
    )
    assert (
        web.get("/v1/models/tiny").result == web.get(f"/v1/models/{model['root']}").result == model
    )
    assert web.complete(model=model["root"], max_tokens=1).result["model"] == "tiny"
    assert web.get("/v1/models/other").failure[:2] == (404, "not_found")


@pytest.mark.parametrize("text", [*AWKWARD, pytest.param("".join(AWKWARD) * 300, id="long")])
def test_the_tokenizer_routes_round_trip(web, client, text):
    tokens = web.post("/tokenize", {"prompt": text, "add_special_tokens": True}).result

    assert tokens["tokens"] == client.tokenize(text).tokens
    assert tokens["count"] == len(tokens["tokens"])
    assert web.post("/detokenize", {"tokens": tokens["tokens"]}).result == {"prompt": text}


def test_tokenizer_info_spells_the_special_tokens(web):
    info = web.get("/tokenizer_info").result

    assert (info["eos_token"], info["bos_token"]) == ("<|endoftext|>", "<|endoftext|>")
    assert web.post("/tokenize", {"prompt": info["eos_token"]}).result["tokens"] == [600]
    assert web.get("/tokenizer_info?model=tiny").result == info
    assert web.get("/tokenizer_info?model=other").status == 404


def test_a_wrong_path_or_method_is_explained_and_keeps_the_connection(web):
    web.get("/health")
    first = web.connection.sock
    wrong_method = web.get("/v1/completions")

    assert (wrong_method.status, wrong_method.headers["Allow"]) == (405, "POST")
    assert "/v1/completions" in web.post("/v1/%ff%1b", b"x" * 200_000).failure[2]
    assert web.request("HEAD", "/health").status == 200
    assert web.connection.sock is first


def test_it_serves_on_a_unix_socket_and_to_http_1_0(start_daemon, tiny_checkpoint, daemon):
    path = daemon.path.with_name("http.sock")
    start_daemon("--model", tiny_checkpoint, "--http", f"unix:{path}")

    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    connection.sendall(raw_post("/v1/completions", LONG | {"stream": True}, version="1.0"))
    assert read_to_end(connection).endswith(b"}\n\ndata: [DONE]\n\n")


def test_pipelined_requests_are_answered_in_order(web):
    connection = web.socket()
    connection.sendall(
        raw_post("/v1/completions", LONG) + raw_post("/tokenize", {"prompt": ""}, version="1.0")
    )
    received = read_to_end(connection)
    assert received.index(b"text_completion") < received.index(b'"tokens":[]')


def test_a_bad_address_is_a_bad_configuration():
    assert "tcp:HOST:PORT" in failed_start("--http", "8000")
    assert "--token-file" in failed_start("--http", "tcp:0.0.0.0:0")


# ---- Bodies ----


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "the body is empty"),
        (b"[1]", "the body is a list"),
        (b"7", "the body is an integer"),
        (b"prompt=hi", "not JSON: line 1"),
        (b'{"prompt": "a",\n}', "not JSON: line 2"),
        (b'{"prompt": "a", "prompt": "b"}', "duplicate"),
        (b'{"prompt": "\xff"}', "not JSON"),
        (b'{"prompt": "\\ud800"}', "Unicode"),
        (b'{"prompt": NaN}', "not JSON"),
        (b'{"prompt": [1, 2], "seed": 99999999999999999999}', "over 64 bits"),
        (b'{"prompt": "a"} {}', "line 1, byte 17"),
        (b'{"logit_bias": {"1": 1, "": 2, "22": 0, "1": 1}}', "duplicate key '1'"),
        (b'{"prompt": "' + b"a" * 100_000, "not JSON"),
        (b"{}", "prompt is required"),
    ],
    ids=lambda value: value[:20] if isinstance(value, bytes) else "",
)
def test_a_bad_body_is_explained(web, body, cause):
    status, code, message = web.post("/tokenize", body).failure
    assert (status, code) == (400, "invalid_argument")
    assert cause in message


def test_a_body_as_an_editor_saves_it_or_in_chunks(web):
    body = b'{\r\n\t"prompt": "[[[[[[[[[[[[[[[[[[[[\\"[[\\\\"\r\n}\r\n'
    expected = web.post("/tokenize", json.loads(body)).result

    assert web.post("/tokenize", b"\xef\xbb\xbf" + body).result == expected
    assert web.post("/tokenize", (bytes([byte]) for byte in body)).result == expected


def test_a_compressed_body_is_refused_for_its_encoding(web):
    refused = web.post("/tokenize", gzip.compress(b'{"prompt": "a"}'), {"Content-Encoding": "gzip"})

    assert refused.failure[:2] == (415, "unsupported")
    assert "Content-Encoding 'gzip'" in refused.failure[2]
    assert refused.headers["Accept-Encoding"] == "identity"
    assert web.post("/tokenize", {"prompt": "a"}, {"Content-Encoding": "identity"}).status == 200


def test_a_whole_real_number_is_an_integer(web):
    integers = {"max_tokens": 2, "n": 2, "seed": -7, "top_k": 5, "logprobs": 0}
    reals = {name: float(value) for name, value in integers.items()}
    got = web.complete(prompt=[5.0, 6.0], **reals).result["choices"]

    assert [c["text"] for c in got] == [
        c["text"] for c in web.complete(prompt=[5, 6], **integers).result["choices"]
    ]
    assert "max_tokens is 2.5" in web.complete(max_tokens=2.5).failure[2]
    assert web.complete(max_tokens=1e30).status == 400


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        ("/v1/completions", {"top_p": 2}, "top_p"),
        ("/v1/completions", {"unheard_of": 1}, "unheard_of"),
        ("/v1/completions", {"model": "other"}, "model"),
        ("/v1/completions", {"stop": ["a", 1]}, "stop[1]"),
        ("/v1/completions", {"prompt": [[1], [1] * 999]}, "prompt"),
        ("/v1/completions", {"logit_bias": {"601": 1}}, "logit_bias"),
        ("/v1/completions", {"stream_options": {"x": 1}}, "stream_options"),
        ("/v1/completions", {"suffix": "x"}, "suffix"),
        ("/v1/completions", {"min_tokens": 99}, "min_tokens"),
        ("/v1/completions", b"{", None),
        ("/tokenize", {}, "prompt"),
        ("/detokenize", {"tokens": [601]}, "tokens"),
        ("/nowhere", {"model": "tiny"}, None),
    ],
)
def test_an_error_names_its_field(web, path, fields, param):
    assert web.post(path, fields).json["error"]["param"] == param


def test_each_limit_on_a_body_is_named(start):
    daemon = start("--max-http-body-size", "1M", "--max-values", 100, "--max-receive-memory", "5M")
    large = b" " * (3 << 20)

    with Http(daemon) as web:
        for body, limit in [
            (large, "max_http_body_size"),
            (iter([large]), "max_http_body_size"),
            (b"[" * 33, "max_nesting"),
            ({"tokens": [1] * 100}, "max_values"),
        ]:
            status, code, message = web.post("/detokenize", body).failure
            assert (status, code) == (413, "too_large")
            assert limit in message

        unsent = web.socket()
        unsent.sendall(head_of_post("/tokenize", 1 << 40))
        assert read_to_end(unsent).startswith(b"HTTP/1.1 413")

        with web.socket() as half_sent:
            half_sent.sendall(head_of_post("/tokenize", 1_000_000))
            half_sent.sendall(b" " * 900_000)
            wait_until(lambda: stats_of(daemon)["receive_memory"] >= 3_600_000)
            assert web.post("/tokenize", b'{"prompt": "a"}'.ljust(800_000)).status == 200
            half_sent.sendall(b" " * 100_000)  # it held the most, and so gave way
            assert half_sent.recv(12) == b"HTTP/1.1 429"
    wait_for_rest(daemon)


# ---- Connections ----


def test_results_that_wait_to_be_sent_are_limited(start):
    daemon = start("--max-send-memory", "100K")

    with Http(daemon) as web:
        status, code, message = web.complete(**HUGE_RESULT).failure
        assert (status, code) == (400, "too_large")
        assert "max_send_memory" in message
    wait_for_rest(daemon)


def test_a_connection_too_many_is_told_so(start):
    with Http(start("--max-connections", 1)) as web:
        web.get("/health")
        head, _, body = read_to_end(web.socket()).partition(b"\r\n\r\n")

    assert head.startswith(b"HTTP/1.1 429")
    assert "max_connections" in strict_json(body)["error"]["message"]
    # A request that was not read makes the close a reset, so the close cannot mark the body's end.
    assert f"Content-Length: {len(body)}".encode() in head.split(b"\r\n")


def test_clients_that_stall_are_dropped_but_not_one_that_waits(start, faults):
    daemon = start("--stall-timeout-ms", 400)

    with Http(daemon) as web:
        with faults.step.stalled():
            with suspended(daemon):
                web.send("POST", "/v1/completions", LONG)
            faults.step.wait_for_stall()
            with suspended(daemon):
                idle, in_headers, in_body = web.socket(), web.socket(), web.socket()
                in_headers.sendall(b"GET /health HT")
                in_body.sendall(raw_post("/tokenize", {"prompt": "a"})[:-1])
            assert [read_to_end(one) for one in (idle, in_headers, in_body)] == [b""] * 3
        assert web.receive().result["usage"]["completion_tokens"] == 200
        assert "did not send more of its body in 400 ms" in daemon.log

        with suspended(daemon):
            deaf = web.socket()
            deaf.sendall(raw_post("/v1/completions", HUGE_RESULT | {"n": 4}))
        with deaf:
            daemon.wait_for_log("did not read its response")
            wait_for_rest(daemon)


def test_a_hang_up_that_comes_with_half_a_request_is_noticed(start):
    daemon = start("--stall-timeout-ms", 600_000)
    request = raw_post("/tokenize", {"prompt": "a"})

    with Http(daemon) as web, web.socket() as half, web.socket() as whole:
        wait_until(lambda: stats_of(daemon)["connections"] == 3)
        with suspended(daemon):  # so that the bytes and the end come together
            for each, sent in ((half, request[:-1]), (whole, b"GET /health HTTP/1.0\r\n\r\n")):
                each.sendall(sent)
                each.shutdown(socket.SHUT_WR)

        assert read_to_end(half) == b""
        assert read_to_end(whole).startswith(b"HTTP/1.1 200")
    assert "dropped" not in daemon.log


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_cancels_the_work(start, faults, stream):
    daemon = start()

    with faults.step.stalled(5):
        with Http(daemon) as web:
            web.send("POST", "/v1/completions", LONG | {"stream": stream, "n": 2})
            faults.step.wait_for_stall()
        wait_until(lambda: stats_of(daemon)["connections"] == 1, "the hang-up")
    wait_for_rest(daemon)
    assert stats_of(daemon)["generated_tokens"] < 20


def test_a_token_is_sent_as_soon_as_it_is_made_and_a_late_failure_is_an_event(start, faults):
    daemon = start("--drain-timeout-ms", 0)

    with Http(daemon) as web:
        with faults.step.stalled(5):
            web.send("POST", "/v1/completions", LONG | {"stream": True})
            response = web.connection.getresponse()
            assert strict_json(response.readline()[6:])["choices"][0]["finish_reason"] is None
            daemon.process.send_signal(signal.SIGTERM)
            daemon.wait_for_log("time is up")
        last = response.read().decode().split("data: ")[-1]

    assert strict_json(last)["error"]["code"] == "shutting_down"
    assert daemon.wait_for_exit() == 0


def test_a_request_is_never_refused_for_waiting_on_its_own_prompts(start, faults):
    daemon = start("--max-batch", 1, "--kv-wait-ms", 20)
    fields = {"prompt": [[1]] * 100, "max_tokens": 10, "ignore_eos": True}

    with Http(daemon) as web:
        with faults.step.stalled(15):
            web.send("POST", "/v1/completions", fields)
            faults.step.wait_for_stall()
            wait_until(lambda: stalled_seconds(daemon) > 0.02)
        assert web.receive().result["usage"]["completion_tokens"] == 100 * 10


def test_a_timeout_is_a_504(start):
    daemon = start(*ONE_SLOT)

    with hold_the_slot(daemon), Http(daemon) as web:
        assert web.complete(timeout_ms=0.001).failure[:2] == (504, "deadline_exceeded")


def test_a_timeout_counts_from_the_request_for_choices_that_start_late(start, faults):
    daemon = start("--max-batch", 256, "--step-tokens", 256, "--stall-timeout-ms", 400)
    fields = {"prompt": [[1]] * 257, "max_tokens": 1, "timeout_ms": 700}

    def let_400_ms_pass():
        with Wire(daemon.address) as wire:
            wire.send(b"\x94")
            wire.refusal(None, "deadline_exceeded")

    with Http(daemon) as web, Http(daemon) as first:
        with faults.step.stalled():
            with suspended(daemon):
                first.send("POST", "/v1/completions", {"max_tokens": 1})
            faults.step.wait_for_stall()
            with suspended(daemon):
                web.send("POST", "/v1/completions", fields)
            wait_until(lambda: stats_of(daemon)["open_calls"] == 1 + 256)
            let_400_ms_pass()
            faults.step.stall(2)  # one step ends those 256, and the next is the last choice's
            let_400_ms_pass()
        status, _, message = web.receive().failure

    assert status == 504
    assert "within 700 ms" in message


def test_sigterm_finishes_open_requests_and_turns_new_ones_away(start, faults):
    daemon = start()

    with Http(daemon) as running, Http(daemon) as probe, Http(daemon) as late, Http(daemon) as idle:
        assert [one.get("/health").result for one in (probe, late, idle)] == [{"status": "ok"}] * 3
        with faults.step.stalled():
            running.send("POST", "/v1/completions", LONG)
            faults.step.wait_for_stall()
            daemon.process.send_signal(signal.SIGTERM)
            daemon.wait_for_log("stopping on SIGTERM")
            assert probe.get("/health").failure[:2] == (503, "shutting_down")
            assert late.complete().failure[:2] == (503, "shutting_down")
        assert running.receive().result["usage"]["completion_tokens"] == 200
        assert daemon.wait_for_exit() == 0


def test_a_client_that_does_not_read_cannot_keep_it_from_stopping(start):
    daemon = start("--drain-timeout-ms", 0)

    with Http(daemon).socket() as deaf:
        deaf.sendall(raw_post("/v1/completions", HUGE_RESULT | {"n": 4}))
        assert deaf.recv(12) == b"HTTP/1.1 200"
        daemon.stop()


def test_health_fails_while_a_device_hangs(start, faults):
    daemon = start("--hang-timeout-ms", 200)

    with Http(daemon) as web, Http(daemon) as probe:
        with faults.step.stalled():
            web.send("POST", "/v1/completions", {"max_tokens": 1})
            faults.step.wait_for_stall()
            wait_until(lambda: probe.get("/health").status != 200)
            status, code, message = probe.get("/health").failure
        assert (status, code) == (503, "device_error")
        assert "has finished no work" in message
        assert web.receive().status == 200
        wait_until(lambda: probe.get("/health").status == 200)
