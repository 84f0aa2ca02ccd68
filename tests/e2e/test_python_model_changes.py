"""The Python clients never join the results of two models."""

import numpy as np
import pytest

import tensord
from tests.support import outages
from tests.support.checkpoints import make_checkpoint
from tests.support.service import Service
from tests.support.swapping import swapping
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
    with outages.changing_model() as peer, style:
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


@pytest.mark.parametrize("second", [{"seed": 1}, {"config": {"vocab_size": 700}}])
def test_a_weight_is_not_read_from_two_models(style, tmp_path, device, second):
    with swapping(tmp_path, device, **second) as peer, style:
        weight = style.connect(peer.address).weight("model:wte.weight")
        with pytest.raises(tensord.Error, match="model_changed.*model:wte.weight"):
            style.wait(weight.numpy())


def test_a_weight_is_read_whole_if_the_same_model_comes_back(style, client, tmp_path, device):
    with swapping(tmp_path, device) as peer, style:
        values = style.wait(style.connect(peer.address).weight("model:wte.weight").numpy())
    np.testing.assert_array_equal(values, client.weight("tiny:wte.weight").numpy())


def test_only_a_range_of_a_weight_names_its_model(client):
    """A whole tensor can be sent back as it came."""
    name = "tiny:ln_f.bias"
    assert (
        client.call("get", name=name, length=0)["fingerprint"]
        == client.info().models[0]["fingerprint"]
    )
    client.call("put", name="x", tensor=client.call("get", name=name))
    assert "fingerprint" not in client.call("get", name="x", length=4)
