"""Real HAProxy in front of two daemons. gpu1 is the one that is killed, stopped or stalled."""

import ssl
from contextlib import contextmanager

import pytest

import tensord
from tests.fleet.haproxy import BEARER, TOKEN, HAProxy
from tests.fleet.traffic import Traffic
from tests.support.daemon import PATIENCE, wait_until
from tests.support.http import HTTP

HANG_TIMEOUT_MS = 3000


@pytest.fixture
def daemons(faults, start_daemon, tiny_checkpoint, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    flags = ["--model", tiny_checkpoint, "--dtype", "f32", "--token-file", tmp_path / "token"]
    flags += ["--listen", "tcp:127.0.0.1:0", *HTTP, "--threads", 1]
    first = start_daemon(*flags, "--hang-timeout-ms", HANG_TIMEOUT_MS, **faults.options)
    return first, start_daemon(*flags)


@pytest.fixture
def proxy(daemons):
    with HAProxy(daemons) as running:
        yield running


@contextmanager
def traffic_through(proxy, **options):
    with Traffic(proxy.address, token=TOKEN, tls=proxy.certificate, **options) as traffic:
        traffic.wait_for_more()
        yield traffic
        traffic.wait_for_more()


def assert_each_was_answered_once(traffic):
    assert traffic.failures == []
    assert sorted(traffic.answered) == list(range(traffic.sent))
    print(f"{traffic.sent} calls were each answered once")


def info(daemon):
    with daemon.client(token=TOKEN) as client:
        return client.info()


@contextmanager
def caught_with_open_calls(daemon, faults):
    """Stalls it some steps from now, when streams are half sent."""
    with faults.step.stalled(20):
        faults.step.wait_for_stall()
        assert info(daemon).stats["open_calls"] > 0
        yield


def test_a_kill_under_load_loses_no_call(proxy, daemons, faults):
    with traffic_through(proxy) as traffic:
        with caught_with_open_calls(daemons[0], faults):
            daemons[0].kill()
        proxy.wait_for("rpc/gpu1", "DOWN")
    assert_each_was_answered_once(traffic)


def test_without_retries_the_same_kill_loses_some(proxy, daemons, faults):
    with traffic_through(proxy, retries=0) as traffic, caught_with_open_calls(daemons[0], faults):
        daemons[0].kill()
    assert traffic.failures and all(isinstance(it, tensord.Unavailable) for it in traffic.failures)


def test_a_signal_drains_it_of_clients_that_stay(proxy, daemons, faults):
    with traffic_through(proxy) as traffic:
        with caught_with_open_calls(daemons[0], faults):
            daemons[0].process.terminate()
            proxy.wait_for("rpc/gpu1", "DOWN")
        assert daemons[0].wait_for_exit() == 0
    assert_each_was_answered_once(traffic)


def test_a_call_that_was_open_at_the_signal_needs_no_retry(proxy, daemons, faults):
    proxy.command("set server http/gpu2 state drain")
    settings = {"tls": proxy.certificate, "reconnect_timeout": 0}
    with tensord.Client(proxy.address, TOKEN, **settings) as client:
        with faults.step.stalled():
            pending = client.submit("generate", max_tokens=40, ignore_eos=True)
            faults.step.wait_for_stall()
            daemons[0].process.terminate()
            proxy.wait_for("rpc/gpu1", "DOWN")
        assert len(pending.result(PATIENCE)["tokens"]) == 40
    assert daemons[0].wait_for_exit() == 0


def test_the_proxy_drains_it_of_clients_that_come_and_go(proxy, daemons):
    with traffic_through(proxy, rounds=2, reconnect_timeout=0) as traffic:
        assert info(daemons[0]).stats["steps"] > 0
        assert proxy.command("set server http/gpu1 state drain") == ""
        proxy.wait_for("rpc/gpu1", "DRAIN")
        wait_until(lambda: proxy.state("rpc/gpu1")["scur"] == "0", "its connections to end")
        steps = info(daemons[0]).stats["steps"]
        traffic.wait_for_more()
        assert info(daemons[0]).stats["steps"] == steps

        proxy.command("set server http/gpu1 state ready")
        wait_until(lambda: info(daemons[0]).stats["steps"] > steps, "calls to come back")
    assert_each_was_answered_once(traffic)


def test_a_stalled_daemon_gets_no_new_clients_until_it_recovers(proxy, daemons, faults):
    with daemons[0].client(token=TOKEN) as direct:
        with faults.step.stalled():
            pending = direct.submit("generate", max_tokens=1)
            proxy.wait_for("rpc/gpu1", "DOWN")
            assert proxy.state("http/gpu1")["check_code"] == "503"
            for _ in range(4):
                with tensord.Client(proxy.address, TOKEN, tls=proxy.certificate) as client:
                    assert client.submit("score", prompt=[1, 2]).result(PATIENCE)["count"] == 1
        pending.result()
    proxy.wait_for("rpc/gpu1", "UP")


def test_the_token_and_the_certificate_are_checked(proxy):
    with pytest.raises(tensord.Error, match="unauthenticated"):
        tensord.Client(proxy.address, "wrong", tls=proxy.certificate)
    with pytest.raises(tensord.Unavailable, match="certificate"):
        tensord.Client(proxy.address, TOKEN, tls=ssl.create_default_context())
    with proxy.https() as client:
        assert client.get("/v1/models").status == 401
        assert client.get("/v1/models", BEARER).status == 200


def test_http_streams_pass_as_they_come(proxy, faults):
    proxy.command("set server http/gpu2 state drain")
    request = {"prompt": "The", "max_tokens": 40, "temperature": 0, "stream": True}
    with proxy.https() as client:
        with faults.step.stalled(20):
            client.send("POST", "/v1/completions", request, BEARER)
            response = client.connection.getresponse()
            assert response.readline().startswith(b"data: {")
        assert response.read().endswith(b"data: [DONE]\n\n")


def test_an_http_client_that_hangs_up_cancels_its_work(proxy, daemons, faults):
    proxy.command("set server http/gpu2 state drain")
    with faults.step.stalled():
        with proxy.https() as client:
            client.send("POST", "/v1/completions", {"max_tokens": 200, "ignore_eos": True}, BEARER)
            faults.step.wait_for_stall()
        wait_until(lambda: proxy.state("http/gpu1")["scur"] == "0", "the hang-up to pass")
    wait_until(lambda: info(daemons[0]).stats["open_calls"] == 0, "the call to end")
    assert info(daemons[1]).stats["steps"] == 0, "the request was sent again"


def test_an_http_request_with_no_answer_goes_to_the_other_daemon(proxy, daemons, faults):
    proxy.command("set server http/gpu2 state drain")
    with proxy.https() as client, faults.step.stalled():
        client.send("POST", "/v1/completions", {"prompt": "The", "max_tokens": 1}, BEARER)
        faults.step.wait_for_stall()
        proxy.command("set server http/gpu2 state ready")
        daemons[0].kill()
        assert client.receive().result["usage"]["completion_tokens"] == 1
