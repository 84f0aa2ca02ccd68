"""Both Python clients when their daemon is restarted, or their connection is cut."""

from contextlib import suppress

import numpy as np
import pytest

import tensord
from tests.support import outages
from tests.support.daemon import PATIENCE, wait_until
from tests.support.mock_daemon import MockDaemon
from tests.support.outages import hang_up, methods, successor
from tests.support.relay import Relay
from tests.support.service import Service


@pytest.fixture
def service(tiny_checkpoint, device):
    with Service("--model", tiny_checkpoint, "--dtype", "f32", device=device) as running:
        yield running


# ---- Real daemons ----


def test_a_call_waits_for_the_next_daemon(style, service):
    client = style.connect(service.address, reconnect_timeout=PATIENCE)
    before = style.wait(client.score("The cat sat"))
    service.kill()
    service.start_soon()
    assert style.wait(client.score("The cat sat")).tokens == before.tokens

    service.restart()  # a call that is never repeated must not go to the dead one
    style.wait(client.unload("tiny"))


def test_it_gives_up_in_time_and_recovers_later(style, service):
    client = style.connect(service.address, reconnect_timeout=0.1)
    service.kill()
    for _ in range(2):
        with pytest.raises(tensord.Unavailable, match="no daemon took over within 0.1 s"):
            style.wait(client.ping())
    service.start()

    def ping():
        with suppress(tensord.Unavailable):  # each attempt has only 0.1 s
            return style.wait(client.ping())

    assert wait_until(ping, "the client to recover") == "pong"


def test_kept_tensors_are_lost_and_new_ones_work(style, service):
    client = style.connect(service.address)
    large = np.arange(1 << 16, dtype=np.float32)  # it goes through a region
    old = client.put(large)
    double = client.graph(lambda x: x * 2)
    bound = client.graph(lambda x: x + old)
    for function in (double, bound):
        style.wait(function(large).numpy())

    service.restart()
    for use in (lambda: style.wait(old.numpy()), lambda: old + 1, lambda: bound(large)):
        with pytest.raises(tensord.TensorsLost, match="tensors and graphs were lost"):
            use()
    with pytest.raises(tensord.TensorsLost, match=old.name):
        style.wait(client.call("get", name=old.name))
    assert "lost" in repr(old)

    for _ in range(2):
        np.testing.assert_array_equal(style.wait(double(large).numpy()), large * 2)
    assert style.wait(client.info()).stats["shared_memory"] > 0
    style.wait(client.sync())


def test_the_token_is_read_and_shown_again(style, tmp_path, monkeypatch, device):
    path = tmp_path / "token"
    path.write_text("first")
    monkeypatch.setenv("TENSORD_TOKEN_FILE", str(path))
    with Service("--token-file", path, device=device) as service:
        follows = style.connect(service.address, token=None)
        fixed = style.connect(service.address, token="first")
        path.write_text("second")
        service.restart()
        assert style.wait(follows.ping()) == "pong"
        with pytest.raises(tensord.Error, match="unauthenticated"):
            style.wait(fixed.ping())


@pytest.mark.parametrize("seed", [None, 5])
def test_a_stream_that_is_cut_gives_each_token_once(style, daemon, seed):
    with Relay(daemon, [300, 150, 1000]) as relay:
        client = style.connect(relay.address)
        stream = client.stream("The", seed=seed, max_tokens=100, ignore_eos=True, logprobs=True)
        chunks, result = list(style.each(stream)), style.result(stream)
        assert relay.connections == 4

    assert [token for each in chunks for token in each.tokens] == result.tokens
    assert "".join(each.text for each in chunks) == result.text
    assert sum(len(each.logprobs) for each in chunks) == len(result.tokens) == 100


def test_a_corpus_is_scored_once_and_in_order(style, daemon):
    documents = [[number, number + 1] for number in range(200)]
    with Relay(daemon, [3000, 5000]) as relay:
        scores = style.each(style.connect(relay.address).score_many(documents))
        assert [score.tokens for score in scores] == documents
        assert relay.connections == 3


def test_an_oversized_document_fails_alone(style, start_daemon, tiny_checkpoint):
    daemon = start_daemon("--model", tiny_checkpoint, "--max-message-size", "64KiB")
    documents = [[1, 2], "a" * (1 << 17), [3, 4]]  # the daemon hangs up on the second
    scores = style.connect(daemon.address).score_many(documents, return_errors=True)
    first, second, third = style.each(scores)
    assert (first.tokens, second.code, third.tokens) == ([1, 2], "too_large", [3, 4])


def test_hidden_states_are_fetched_again(style, daemon, client):
    prompt = list(range(60))
    with Relay(daemon, [5000]) as relay:
        found = style.wait(style.connect(relay.address).forward(prompt))
        assert relay.connections == 2
    np.testing.assert_allclose(found.hidden_states, client.forward(prompt).hidden_states, atol=1e-4)


# ---- Scripted peers ----


def test_a_repeat_may_be_chunked_differently(style):
    with outages.rechunking() as peer, style:
        chunks = style.each(style.connect(peer.address).stream("The"))
        found = [(each.text, each.tokens, each.logprobs) for each in chunks]
    assert found == [("", [1], [-1]), ("ab", [2], [-2])]
    assert peer.received[0] == peer.received[2] and "seed" in peer.received[0][2]


@pytest.mark.parametrize("repeat", outages.STRAY_REPEATS)
def test_a_stream_is_never_spliced_from_two_samples(style, repeat):
    with outages.straying(repeat) as peer, style:
        chunks = style.each(style.connect(peer.address).stream("The"))
        assert next(chunks).text == "a"
        with pytest.raises(tensord.Unavailable, match="did not repeat its start"):
            next(chunks)


def test_retries_are_counted_but_not_where_no_daemon_answers(style):
    with outages.crashing() as peer, style:
        client = style.connect(peer.address, retries=2)
        with pytest.raises(tensord.Unavailable, match="closed the connection"):
            style.wait(client.score("a"))
    assert methods(peer) == ["score", "ping", "ping", "score", "ping", "score"]


def test_a_call_that_changes_the_daemon_is_not_repeated(style):
    with MockDaemon(hang_up, successor(hang_up)) as peer, style:
        client = style.connect(peer.address)
        with pytest.raises(tensord.Unavailable, match="closed the connection"):
            style.wait(client.unload("tiny"))
        assert style.wait(client.ping()) == "pong"
    assert methods(peer) == ["unload", "ping", "ping"]


def test_a_stopping_daemon_finishes_its_calls_and_the_next_takes_the_rest(style):
    with outages.stopping() as peer, style:
        client = style.connect(peer.address)
        slow = client.submit("generate")
        assert style.wait(client.call("score")) == "new"
        assert style.wait(slow.result()) == "old"
    assert methods(peer) == ["generate", "score", "ping", "score"]


def test_a_call_can_time_out_and_be_cancelled_while_it_waits(style):
    with MockDaemon(hang_up) as peer, style:
        pending = style.connect(peer.address).submit("score")
        with pytest.raises(TimeoutError):
            style.wait(pending.result(timeout=0.05))
        assert style.wait(pending.cancel()) is True
        with pytest.raises(tensord.Error, match="cancelled"):
            style.wait(pending.result())


@pytest.mark.parametrize("options", [{"retries": -1}, {"reconnect_timeout": float("nan")}])
def test_bad_settings_are_refused(style, daemon, options):
    with pytest.raises(ValueError, match="0 or more"):
        style.connect(daemon.address, **options)
