"""The prefix cache is shared within one user, and within one salt, and no further."""

import os
import socket
import subprocess

import pytest

from tests.support.daemon import PATIENCE, WRAPPER, wait_until
from tests.support.http import HTTP, Http
from tests.support.users import acting_as, needs_root, open_to_all
from tests.support.wire import Wire, request

PROMPT = list(range(100))
HIT = 96
ALICE, BOB, NOBODY = 1001, 1002, 65534


@pytest.fixture
def start(start_daemon, tiny_checkpoint):
    return lambda *args, **options: start_daemon("--model", tiny_checkpoint, *args, **options)


@pytest.fixture
def token_file(tmp_path):
    path = tmp_path / "tokens"
    path.write_bytes(b"# Alice\r\nfirst-token\r\n\r\n  second-token \r\n#revoked\r\nfirst")
    return path


def counters(daemon):
    with daemon.client(token="first") as client:
        return client.info().stats


def cached_by(daemon, call):
    before = counters(daemon)["cached_tokens"]
    call()
    return counters(daemon)["cached_tokens"] - before


def over_rpc(daemon, address=None, uid=None, token="", method="generate", **args):
    """How many tokens the cache had for a call on a new connection."""
    with acting_as(os.geteuid() if uid is None else uid):
        wire = Wire(address or daemon.address)
    if method == "score":
        args |= {"context": PROMPT, "prompt": [1]}
    else:
        args |= {"prompt": PROMPT, "max_tokens": 1}

    def call():
        wire.send(request(1, "auth", token=token), request(2, method, **args))
        assert [error for error, _ in wire.responses(2).values()] == [None, None]

    with wire:
        return cached_by(daemon, call)


def on_connection(daemon, web, token="", **fields):
    body = {"prompt": PROMPT, "max_tokens": 1, **fields}
    headers = {"Authorization": f"Bearer {token}"}
    return cached_by(daemon, lambda: web.post("/v1/completions", body, headers).result)


def over_http(daemon, uid=None, **fields):
    with Http(daemon) as web:
        with acting_as(os.geteuid() if uid is None else uid):
            web.connection.sock = socket.socket()
        web.connection.sock.settimeout(PATIENCE)
        web.connection.sock.connect(web.place)
        return on_connection(daemon, web, **fields)


def test_each_token_has_a_cache_of_its_own(start, token_file):
    daemon = start("--token-file", token_file, *HTTP)
    assert over_rpc(daemon, token="first-token") == 0
    assert over_rpc(daemon, token="second-token", method="score") == 0
    assert over_http(daemon, token="first") == 0
    for token in ["first-token", "second-token", "first"]:
        assert (over_rpc(daemon, token=token), over_http(daemon, token=token)) == (HIT, HIT)


def test_a_proxys_connection_carries_several_users(start, token_file):
    daemon = start("--token-file", token_file, *HTTP)
    with Http(daemon) as web:
        tokens = ["first-token", "second-token", "first-token"]
        assert [on_connection(daemon, web, token) for token in tokens] == [0, 0, HIT]


def test_only_a_whole_line_that_is_no_comment_is_a_token(start, token_file):
    daemon = start("--token-file", token_file)
    for guess in ["", "# Alice", "#revoked", "revoked", "first-", "first-token\r\n"]:
        with Wire(daemon.address) as wire:
            wire.send(request(1, "auth", token=guess))
            assert ("several lines" in wire.refusal(1, "unauthenticated")) == ("\n" in guess)


def test_a_lone_token_may_start_like_a_comment(start_daemon, tmp_path):
    (tmp_path / "token").write_text("#1 secret\n")
    with start_daemon("--token-file", tmp_path / "token").client(token="#1 secret") as client:
        assert client.ping() == "pong"


def test_a_user_shares_with_itself_over_every_kind_of_socket(start):
    daemon = start("--listen", "tcp:localhost:0", *HTTP)
    assert over_rpc(daemon) == 0
    for address in daemon.addresses:
        assert over_rpc(daemon, address, token="any") == HIT
    assert over_http(daemon, token="other") == HIT


@needs_root
@pytest.mark.parametrize("way", ["unix", "tcp", "http"])
def test_each_uid_has_a_cache_of_its_own(start, way):
    daemon = start("--listen", "tcp:127.0.0.1:0", *HTTP)
    open_to_all(daemon)

    def cached(uid):
        if way == "http":
            return over_http(daemon, uid)
        return over_rpc(daemon, daemon.addresses[way == "tcp"], uid)

    assert [cached(uid) for uid in (0, ALICE, BOB)] == [0, 0, 0]
    assert [cached(uid) for uid in (0, ALICE, BOB)] == [HIT, HIT, HIT]


@needs_root
def test_a_client_that_has_closed_its_socket_is_not_taken_for_root(start, faults):
    """Its call still runs, and `info` would show it a hit."""
    with faults.load.stalled():
        daemon = start("--listen", "tcp:127.0.0.1:0", wait=False, **faults.options)
        faults.load.wait_for_stall()
        address = wait_until(lambda: daemon.addresses[1:])[0]
        with acting_as(ALICE):
            early = Wire(address)
        with early:
            early.send(request(1, "generate", prompt=PROMPT, max_tokens=1))
    wait_until(lambda: counters(daemon)["calls"] == 1)
    assert over_rpc(daemon) == 0


@needs_root
@pytest.mark.skipif(bool(WRAPPER), reason="the process is the wrapper's")
def test_users_that_a_container_cannot_tell_apart_share_nothing(start):
    launcher = ["unshare", "--user", "--map-root-user"]
    if subprocess.run([*launcher, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine allows no user namespace")
    daemon = start(launcher=launcher)
    open_to_all(daemon)
    assert [over_rpc(daemon, uid=uid) for uid in (ALICE, BOB, NOBODY, 0, 0)] == [0, 0, 0, 0, HIT]


def test_a_salt_narrows_the_cache(start):
    daemon = start(*HTTP)
    assert [over_rpc(daemon, cache_salt=salt) for salt in (None, "a", "b")] == [0, 0, 0]
    assert [over_rpc(daemon, cache_salt=salt) for salt in ("", "a", "b")] == [HIT] * 3
    assert [over_rpc(daemon, method="score", cache_salt=salt) for salt in "ac"] == [HIT, 0]
    assert [over_http(daemon, cache_salt=salt) for salt in "ad"] == [HIT, 0]
    assert [over_http(daemon, prompt_cache_key=salt) for salt in "ae"] == [HIT, 0]


def test_a_salt_and_a_cache_key_both_count(start):
    daemon = start(*HTTP)
    pairs = [("ab", None), ("a", "b"), ("a", "c"), ("c", "b"), ("a", None), (None, "b")]
    for expected in (0, HIT):
        for salt, key in pairs:
            assert over_http(daemon, cache_salt=salt, prompt_cache_key=key) == expected


def test_a_salt_is_no_way_into_anothers_cache(start, token_file):
    daemon = start("--token-file", token_file)
    assert [over_rpc(daemon, token=t, cache_salt="a") for t in ("first", "first-token")] == [0, 0]


def test_every_model_call_takes_a_salt_of_limited_size(daemon, web):
    calls = {
        "tokenize": {"text": "a"},
        "detokenize": {"tokens": [1]},
        "generate": {"max_tokens": 1},
        "score": {"prompt": [1]},
        "forward": {"prompt": [1]},
    }
    with Wire(daemon.address) as wire:
        for method, args in calls.items():
            wire.send(request(1, method, cache_salt="a" * 256, **args))
            assert wire.responses(1)[1][0] is None
            wire.send(request(1, method, cache_salt="a" * 257, **args))
            assert "cache_salt has 257 bytes" in wire.error(1, "invalid_argument")

    assert web.post("/tokenize", {"prompt": "a", "cache_salt": "a"}).status == 200
    assert web.post("/detokenize", {"tokens": [1], "cache_salt": "a"}).status == 200
    status, _, message = web.complete(cache_salt="a" * 200, prompt_cache_key="b" * 56).failure
    assert (status, "256 bytes together" in message) == (400, True)
