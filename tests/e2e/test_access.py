"""Who may connect: TCP, and the token."""

import socket

import pytest

from tests.support.daemon import Daemon, failed_start
from tests.support.process import suspended
from tests.support.wire import Wire, request

TOKEN = "correct-horse-battery"


@pytest.fixture(scope="module")
def token_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("access") / "token"
    path.write_bytes(b"\xef\xbb\xbf " + TOKEN.encode() + b"\r\n")
    return path


@pytest.fixture(scope="module")
def guarded(token_file):
    with Daemon("--token-file", token_file, "--listen", "tcp:0.0.0.0:0") as daemon:
        yield daemon
        assert "horse" not in daemon.log


@pytest.fixture(params=["unix", "tcp"])
def wire(request, guarded):
    address = guarded.addresses[request.param == "tcp"].replace("0.0.0.0", "127.0.0.1")
    with Wire(address) as connected:
        yield connected


def test_nothing_is_served_before_auth(wire):
    for method in ["ping", "info", "describe", "generate", "no_such_method"]:
        wire.send(request(1, method))
        assert "auth" in wire.error(1, "unauthenticated")
    wire.send(request(2, "auth", token=TOKEN))
    assert wire.receive() == [1, 2, None, None]
    wire.assert_usable()


def test_auth_takes_effect_before_the_next_message(wire):
    wire.send(request(1, "auth", token=TOKEN), request(2, "ping", padding="a" * 10_000))
    assert wire.receive() == [1, 1, None, None]
    assert "padding" in wire.error(2, "invalid_argument")


def test_messages_are_small_before_auth(wire):
    wire.send(request(1, "auth", token="a" * 5000))
    assert "max_auth_message_size" in wire.refusal(1, "too_large")


@pytest.mark.parametrize("token", ["", TOKEN[:-1], TOKEN + "\0", TOKEN.title(), TOKEN * 100])
def test_a_wrong_token_closes_the_connection(wire, token):
    wire.send(request(1, "auth", token=token), request(2, "auth", token=TOKEN))
    assert wire.refusal(1, "unauthenticated") == "the token is wrong"


def test_a_connection_has_limited_time_to_authenticate(start_daemon, token_file):
    daemon = start_daemon("--token-file", token_file, "--stall-timeout-ms", 400, device="cpu")

    with suspended(daemon):
        prompt, silent = Wire(daemon.address), Wire(daemon.address)
        prompt.send(request(1, "auth", token=TOKEN))
    with prompt, silent:
        assert "stall_timeout_ms" in silent.refusal(None, "unauthenticated")
        assert prompt.receive() == [1, 1, None, None]
        prompt.assert_usable()


def test_any_token_will_do_where_none_is_set(client):
    assert client.call("auth", token="anything") is None


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::1]"])
def test_loopback_needs_no_token(start_daemon, host):
    if host == "[::1]" and not has_ipv6():
        pytest.skip("this machine has no IPv6 loopback")
    daemon = start_daemon("--listen", f"tcp:{host}:0", device="cpu")

    assert len(daemon.addresses) >= 2
    for address in daemon.addresses:
        with Wire(address) as wire:
            wire.assert_usable()


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "0"])
def test_any_other_address_needs_one(host):
    log = failed_start("--listen", f"tcp:{host}:0")
    assert "--token-file" in log
    assert "listening on tcp" not in log


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "No such file"),
        (b" \n", "empty"),
        (b"# secret\n#secret\n", "all comments"),
        ("secret".encode("utf-16"), "not UTF-8"),
        (b"secret" * 200, "the limit is 1024"),
    ],
)
def test_a_bad_token_file_stops_the_start(tmp_path, content, cause):
    path = tmp_path / "token"
    if content is not None:
        path.write_bytes(content)
    log = failed_start("--token-file", path).replace(str(path), "PATH")

    assert "token file: PATH" in log
    assert cause in log
    assert "secret" not in log
