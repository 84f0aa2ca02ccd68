"""forward, through the Python clients and libtensord."""

import asyncio

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tensord
from tests.support.c_programs import case_runner
from tests.support.daemon import ROOT, wait_until
from tests.support.kept import Kept
from tests.support.reference import Reference

IDS = list(range(3, 203))


@pytest.fixture(scope="module")
def expected(tiny_checkpoint):
    reference = Reference(tiny_checkpoint)
    return np.array(reference.hidden_states(IDS))[:, None], reference.logits(IDS)[None]


@pytest.mark.parametrize("limits", [[], ["--max-message-size", "64KiB"]])
def test_results_are_numpy_arrays_of_any_size(start_daemon, tiny_checkpoint, expected, limits):
    states, logits = expected
    with start_daemon("--model", tiny_checkpoint, "--dtype", "f32", *limits).client() as client:
        result = client.forward(np.array(IDS), layers=range(3), logits="all")
        assert_allclose(result.hidden_states, states, atol=1e-4)
        assert_allclose(result.logits, logits, atol=1e-4)
        assert isinstance(result.logits, np.ndarray) and result.logits.flags.writeable
        wait_until(lambda: Kept(client).device()["tensors"] == 0, "the names to be freed")


def test_the_defaults_and_the_short_forms(client):
    last = client.forward("Some text")
    assert last.logits is None
    assert_array_equal(client.forward("Some text", layers=2).hidden_states, last.hidden_states)

    bare = client.forward("Some text", layers=[], logits="last")
    assert (bare.hidden_states, bare.logits.shape) == ([], (1, 1, 601))


def test_kept_arrays_feed_ops(client, expected):
    states, logits = expected
    result = client.forward(IDS, layers=[1], logits="last", keep=True)
    assert isinstance(result.logits, tensord.Array)
    assert (result.hidden_states[0].shape, result.logits.shape) == ((1, 200, 128), (1, 1, 601))
    assert_allclose(result.hidden_states[0].mean(1).numpy(), states[1].mean(1), atol=1e-4)
    assert result.logits.argmax().item() == logits[0, -1].argmax()


@pytest.mark.parametrize("keep", [False, True])
def test_a_list_of_prompts_with_attention_weights(client, tiny_checkpoint, expected, keep):
    result = client.forward([IDS[:3], np.array(IDS[:7]), "a"], attentions=np.int64(1), keep=keep)
    assert (result.lengths, result.logits) == ([3, 7, 1], None)
    assert_allclose(np.asarray(result.hidden_states[0])[1], expected[0][-1, 0, :7], atol=1e-4)
    weights = Reference(tiny_checkpoint).attentions(IDS[:7])[1]
    assert result.attentions[0].shape == (3, *weights.shape)
    assert_allclose(np.asarray(result.attentions[0])[1], weights, atol=1e-4)
    assert client.forward(np.ones((2, 5), int), keep=keep).lengths == [5, 5]


@pytest.mark.parametrize("form", ["list", "numpy", "kept"])
def test_a_vector_from_forward_steers_each_method(client, tiny_checkpoint, form):
    kept = client.forward("Some text", layers=1, keep=True).hidden_states[0].mean(1)
    vector = {"list": kept.numpy()[0].tolist(), "numpy": kept.numpy(), "kept": kept}[form]
    steering = {"layer": 1, "vector": vector, "scale": 3}
    reference = Reference(tiny_checkpoint).steered(1, 3 * kept.numpy()[0])
    ids = IDS[:9]

    logits = client.forward(ids, logits="all", steering=steering).logits
    assert_allclose(logits[0], reference.logits(ids), atol=1e-4)
    assert client.generate(
        ids, max_tokens=3, temperature=0, steering=steering
    ).tokens == reference.greedy(ids, 3)
    for score in [
        client.score(ids, steering=steering),
        *client.score_many([ids, ids], steering=steering),
        *client.score_many([{"prompt": ids, "steering": steering}]),
    ]:
        assert_allclose(score.logprobs[1:], reference.token_logprobs(ids), atol=1e-4)


def test_a_failure_is_raised_once_where_it_is_read(client):
    with pytest.raises(tensord.Error, match=r"forward: layers\[0\] is 9"):
        client.forward(IDS, layers=[9])

    doubled = client.forward([1] * 300, keep=True).hidden_states[0] * 2
    with pytest.raises(tensord.OpError, match="300 tokens") as caught:
        doubled.numpy()
    assert (caught.value.op, caught.value.code) == ("forward", "too_large")
    client.sync()


def test_asyncio(daemon, expected):
    states, logits = expected

    async def main():
        async with tensord.AsyncClient(daemon.address) as client:
            fetched, kept = await asyncio.gather(
                client.forward(IDS, logits="all"), client.forward(IDS, layers=[0], keep=True)
            )
            assert_allclose(fetched.hidden_states, states[-1:], atol=1e-4)
            assert_allclose(fetched.logits, logits, atol=1e-4)
            assert kept.hidden_states[0].shape == (1, 200, 128)
            assert_allclose(await (-kept.hidden_states[0]).numpy(), -states[0], atol=1e-4)
            with pytest.raises(tensord.Error, match="prompt is empty"):
                await client.forward("")

    asyncio.run(main())


def test_libtensord(daemon, tmp_path):
    run_case = case_runner(ROOT / "tests/e2e/c_forward.c", tmp_path)
    run_case("results_are_returned_or_kept", daemon.address)
    run_case("several_prompts_are_steered_as_a_score_and_a_reply_are", daemon.address)
    run_case("a_failure_reaches_sync", daemon.address)
