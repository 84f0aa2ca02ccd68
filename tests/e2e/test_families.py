"""Llama, Mistral, Qwen, Gemma and GPT-NeoX with every flag turned, in each kind of call."""

import functools

import numpy as np
import pytest

from tests.support.accuracy import assert_close_with_rotation, random_ids, sampled_logprobs
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FLAGGED, PLAIN, decoder, make_flagged
from tests.support.http import HTTP, Http
from tests.support.load import state
from tests.support.reference import DecoderReference
from tests.support.together import together

IDS = random_ids(0, 160)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_flagged(tmp_path_factory.mktemp("families"))


@pytest.fixture(scope="module")
def reference(root):
    return functools.cache(lambda model: DecoderReference(root / model))


@pytest.fixture(scope="module", params=["f32", "f16", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def served(root, dtype, device):
    models = [word for name in FLAGGED for word in ("--model", root / name)]
    flags = ["--dtype", dtype, "--max-batch", 8, "--max-models", len(FLAGGED), *HTTP]
    with Daemon(*models, *flags, device=device) as daemon:
        yield daemon


@pytest.mark.parametrize("model", FLAGGED)
def test_scoring(served, reference, model, dtype):
    with served.client() as client:
        got = client.score(IDS, model=model).logprobs[1:]
    assert_close_with_rotation(got, reference(model).token_logprobs(IDS), dtype)


@pytest.mark.parametrize("model", FLAGGED)
def test_decoding_past_the_window(served, reference, model, dtype):
    got, expected = sampled_logprobs(served, reference(model), model, [[5], IDS[:70]], [90, 20])
    assert_close_with_rotation(got, expected, dtype)


@pytest.mark.parametrize("model", FLAGGED)
def test_hidden_states_logits_and_single_layers(served, reference, model, dtype):
    ids = IDS[:70]
    expected = reference(model).hidden_states(ids)
    with served.client() as client:
        result = client.forward(ids, model=model, layers=range(len(expected)), logits="all")
        x = np.stack([expected[0]] * 2).astype(np.float32)
        layer = np.asarray(client.transformer_block(x, model=model, layer=0))
    states = [each[0] for each in result.hidden_states]
    assert_close_with_rotation(states, expected, dtype)
    assert_close_with_rotation(result.logits[0], reference(model).logits(ids), dtype)
    assert_close_with_rotation(layer, [expected[1]] * 2, dtype)


@pytest.mark.parametrize("model", PLAIN)
def test_prompts_that_share_a_prefix(served, reference, model, dtype):
    prompts = [random_ids(3, 130)[:length] + [7] for length in (32, 65, 130)]
    before = state(served)["cached_tokens"]
    for _ in range(2):
        got, expected = sampled_logprobs(served, reference(model), model, prompts, [5] * 3)
        assert_close_with_rotation(got, expected, dtype)
    assert state(served)["cached_tokens"] - before >= 32 + 64 + 128


@pytest.mark.parametrize("model", PLAIN)
def test_text_over_http(served, model):
    with served.client() as client, Http(served) as web:
        expected = client.generate("The end of", model=model, max_tokens=8, temperature=0)
        body = {"model": model, "prompt": "The end of", "max_tokens": 8, "temperature": 0}
        reply = web.post("/v1/completions", body).json
    assert expected.text
    assert reply["choices"][0]["text"] == expected.text


@pytest.mark.parametrize("model", ["mistral", "qwen3", "gemma3", "neox"])
def test_a_preempted_reply_is_the_same(start_daemon, root, reference, model):
    net = reference(model).net
    page = 32 * net.layers * net.kv_heads * net.head_size * 2 * 4
    flags = ["--dtype", "f32", "--deterministic", "--kv-memory", 8 * page]
    daemon = start_daemon("--model", root / model, *flags)
    common = {"max_tokens": 120, "logprobs": True, "ignore_eos": True}
    calls = [{"prompt": random_ids(seed, 9), "seed": seed, **common} for seed in range(4)]
    alone = [together(daemon, "generate", [call])[0] for call in calls]
    assert state(daemon)["preemptions"] == 0
    assert together(daemon, "generate", calls) == alone
    assert state(daemon)["preemptions"] > 0


def test_loading_and_unloading(start_daemon, root, reference):
    with start_daemon("--allow-load", root, "--dtype", "f32").client() as client:
        for model in PLAIN:
            client.load(root / model)
            (info,) = client.info().models
            assert info["architecture"] == FLAGGED[model]["model_type"]
            assert info["parameters"] == sum(
                each.size for each in reference(model).weights.values()
            )
            got = client.score(IDS[:50]).logprobs[1:]
            assert_close_with_rotation(got, reference(model).token_logprobs(IDS[:50]), "f32")
            client.unload(model)


def test_a_context_of_128k_and_a_vocabulary_of_262k(start_daemon, tmp_path, device):
    """One layer with a window sees only the last tokens, and only their distances."""
    sizes = {"max_position_embeddings": 131072, "vocab_size": 262208, "intermediate_size": 32}
    config = decoder("mistral", 16, 1, 1, num_hidden_layers=1, sliding_window=40, **sizes)
    folder = make_checkpoint(tmp_path / "model", config=config, tokenizer=None)
    ids = np.random.default_rng(0).integers(262208, size=131072 - 8).tolist()
    with start_daemon("--model", folder, "--dtype", "f32").client() as client:
        reply = client.generate(ids, max_tokens=8, logprobs=True, ignore_eos=True, seed=1)
    expected = DecoderReference(folder).token_logprobs(ids[-40:] + reply.tokens)[-8:]

    # An f32 angle is off by up to 0.01 there.
    assert np.abs(reply.logprobs - expected).max() < 0.05
