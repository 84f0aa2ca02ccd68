"""Who gets a connection when they run short, and what a client on the wrong port is told."""

import ssl
import subprocess
from contextlib import ExitStack

import pytest

import tensord
from tests.support.daemon import BUILD, PATIENCE, environment, wait_until
from tests.support.http import HTTP, Http, read_to_end
from tests.support.users import acting_as, needs_root, open_to_all
from tests.support.wire import Wire, request

LIMIT = 4


@pytest.fixture
def guarded(start_daemon, tmp_path):
    (tmp_path / "tokens").write_text("alice\nbob\n")
    flags = ["--token-file", tmp_path / "tokens", "--max-connections", LIMIT, *HTTP]
    return start_daemon(*flags, device="cpu")


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def log_in(stack, daemon, token):
    wire = stack.enter_context(Wire(daemon.address))
    wire.send(request(1, "auth", token=token))
    return wire, wire.responses(1)[1][0]


def status_for(web, token):
    return web.get("/v1/models", {"Authorization": f"Bearer {token}"}).status


def test_a_user_with_every_connection_gives_way_until_both_have_as_many(guarded, stack):
    alices, errors = zip(*(log_in(stack, guarded, "alice") for _ in range(LIMIT + 1)), strict=True)
    assert [error and error["code"] for error in errors] == [None] * LIMIT + ["busy"]
    assert alices[-1].receive() is None

    bobs, errors = zip(*(log_in(stack, guarded, "bob") for _ in range(3)), strict=True)
    assert [error and error["code"] for error in errors] == [None, None, "busy"]
    for newest in alices[2:4]:
        assert "another user needs one" in newest.refusal(None, "busy")
    for wire in [*alices[:2], *bobs[:2]]:
        wire.assert_usable()


def test_the_same_over_http_where_health_still_answers(guarded, stack):
    alices, bobs = ([stack.enter_context(Http(guarded)) for _ in range(n)] for n in (LIMIT + 1, 3))
    assert [status_for(web, "alice") for web in alices] == [200] * LIMIT + [429]
    assert alices[-1].connection.sock is None, "it was closed"
    assert stack.enter_context(Http(guarded)).get("/health").status == 200

    assert [status_for(web, "bob") for web in bobs] == [200, 200, 429]
    assert [web.connection.sock.recv(1) for web in alices[2:4]] == [b"", b""]
    assert [status_for(web, "alice") for web in alices[:2]] == [200, 200]


def test_strangers_keep_nobody_out(guarded, stack):
    early, _ = log_in(stack, guarded, "alice")
    strangers = [stack.enter_context(Wire(guarded.address)) for _ in range(2 * LIMIT)]
    assert log_in(stack, guarded, "bob")[1] is None
    early.assert_usable()
    for oldest in strangers[: LIMIT + 1]:
        assert "shown no token" in oldest.refusal(None, "busy")

    with Http(guarded) as web:
        strangers = [stack.enter_context(web.socket()) for _ in range(2 * LIMIT)]
        assert status_for(web, "bob") == 200
        assert [oldest.recv(1) for oldest in strangers[: LIMIT + 1]] == [b""] * (LIMIT + 1)


@needs_root
def test_one_uid_cannot_keep_another_out(start_daemon, stack):
    daemon = start_daemon("--max-connections", LIMIT, device="cpu")
    open_to_all(daemon)
    address = daemon.address
    with acting_as(1001):
        greedy = [stack.enter_context(Wire(address)) for _ in range(LIMIT + 1)]

    assert "max_connections" in greedy[-1].refusal(None, "busy")
    stack.enter_context(Wire(address)).assert_usable()
    assert "another user" in greedy[-2].refusal(None, "busy")


# ---- The wrong port ----


@pytest.mark.parametrize("size", [0, 8 << 20])
def test_an_rpc_client_on_the_http_port_is_told(daemon, size):
    with Wire(daemon.http_addresses[0]) as wire:
        wire.send(request(1, "tokenize", text="a\r\n" * (size // 3)))
        assert "HTTP address" in wire.refusal(None, "unsupported")


def test_the_clients_pass_that_on(daemon):
    address = daemon.http_addresses[0]
    with pytest.raises(tensord.Error, match="HTTP address") as refusal:
        tensord.Client(address, timeout=PATIENCE).ping()
    assert refusal.value.code == "unsupported"

    variables = environment({"TENSORD_ADDRESS": address})
    run = subprocess.run([BUILD / "tensorctl", "info"], env=variables, capture_output=True)
    assert run.returncode != 0 and b"HTTP address" in run.stderr


def test_a_tls_client_on_the_http_port_is_told(daemon, web):
    with web.socket() as plain, pytest.raises(ssl.SSLError):
        ssl.create_default_context().wrap_socket(plain, server_hostname="localhost")
    wait_until(lambda: "use http://" in daemon.log)

    hello = web.socket()
    hello.sendall(b"\x16\x03\x01")
    assert read_to_end(hello).startswith(b"HTTP/1.1 400")
