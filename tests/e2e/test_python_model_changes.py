"""The Python clients never join the results of two models."""

import pytest

import tensord
from tests.support.checkpoints import make_checkpoint
from tests.support.mock_daemon import GENERATION, HANG_UP, MockDaemon, chunk
from tests.support.outages import successor
from tests.support.service import Service
from tests.support.wire import Wire, request


@pytest.fixture
def folders(tmp_path):
    """Two models of one name."""
    return [make_checkpoint(tmp_path / str(seed) / "model", seed=seed) for seed in range(2)]


def scores_of(style, client):
    return style.each(client.score_many(["a cat"] * 4, max_calls=1, return_errors=True))


def test_results_name_their_model(client):
    fingerprint = client.info().models[0]["fingerprint"]
    assert client.score("a cat").fingerprint == fingerprint
    assert client.generate("a cat", max_tokens=1).fingerprint == fingerprint


def test_a_corpus_goes_on_after_a_restart_only_with_the_same_model(style, tmp_path, device):
    folder = make_checkpoint(tmp_path / "model")
    with Service("--model", folder, device=device) as service:
        scores = scores_of(style, style.connect(service.address))
        first = next(scores)
        service.restart()
        assert next(scores).total == first.total

        service.kill()
        make_checkpoint(tmp_path / "new", seed=1).joinpath("model.safetensors").replace(
            folder / "model.safetensors"
        )
        service.start()
        with pytest.raises(tensord.Error, match="model_changed"):
            next(scores)


def test_a_corpus_stops_at_another_model_of_the_same_name(style, start_daemon, folders, tmp_path):
    daemon = start_daemon("--model", folders[0], "--allow-load", tmp_path)
    client = style.connect(daemon.address)
    scores = scores_of(style, client)
    first = next(scores)
    style.wait(client.unload("model"))
    style.wait(client.load(folders[1]))
    with pytest.raises(tensord.Error, match="model_changed") as caught:
        next(scores)
    assert first.fingerprint in caught.value.message


def test_documents_may_name_different_models(style, start_daemon, folders, tmp_path):
    daemon = start_daemon("--model", folders[0], "--allow-load", tmp_path)
    client = style.connect(daemon.address)
    style.wait(client.load(folders[1], name="second"))
    documents = ["a cat", {"prompt": "a cat", "model": "second"}] * 2
    totals = [score.total for score in style.each(client.score_many(documents))]
    assert totals[2:] == pytest.approx(totals[:2], abs=0.05) and totals[0] != totals[1]


def test_a_stream_does_not_go_on_with_another_model_that_begins_alike(style):
    def first(id, *_):
        return [chunk(id, "a", 1, fingerprint="1"), HANG_UP]

    def second(id, method, _):
        replies = [chunk(id, "a", 1, fingerprint="2"), chunk(id, "b", 2), [1, id, None, GENERATION]]
        return replies if method == "generate" else []

    with MockDaemon(first, successor(second)) as peer, style:
        chunks = style.each(style.connect(peer.address).stream("The"))
        assert next(chunks).text == "a"
        with pytest.raises(tensord.Unavailable, match="has another model"):
            next(chunks)


def test_the_first_chunk_names_the_model(daemon, client):
    with Wire(daemon.address) as wire:
        wire.send(request(1, "generate", prompt="a", stream=True, ignore_eos=True, max_tokens=9))
        named = []
        while (message := wire.receive())[0] == 2:
            named.append(message[2][0].get("fingerprint"))
    assert named[0] == client.info().models[0]["fingerprint"] and not any(named[1:])
