"""The decoder families against transformers, with eager attention, on the same device.

Only the tests of published models need a network or a filled cache. `pytest -s` shows the measured
errors.
"""

import functools

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.accuracy import random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FLAGGED, PLAIN, make_flagged
from tests.support.published import PROMPTS, PROSE, PYTHIA, SMOLLM2, find_model
from tests.support.reference import DecoderReference
from tests.support.together import together

pytestmark = pytest.mark.timeout(1800)

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
TEXTS = [random_ids(seed, 160) for seed in range(6)]


@functools.lru_cache(3)
def peer(folder, dtype, device):
    options = {
        "attn_implementation": "eager",
        "dtype": (TYPES | {"f64": torch.float64})[dtype],
        "output_loading_info": True,
    }
    model, report = AutoModelForCausalLM.from_pretrained(folder, **options)
    assert not report["missing_keys"] and not report["unexpected_keys"]
    return model.to(device).eval()


@torch.inference_mode()
def peer_logprobs(folder, dtype, device, texts):
    ids = torch.tensor(texts, device=device)
    logits = peer(folder, dtype, device)(ids[:, :-1]).logits.double()
    return logits.log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0].cpu().numpy()


def errors(what, folder, dtype, device, texts, got, truth="f32"):
    """Ours, and those of transformers in the same dtype."""
    exact = peer_logprobs(folder, truth, device, texts)
    ours = np.abs(np.array(got) - exact)
    theirs = np.abs(peer_logprobs(folder, dtype, device, texts) - exact)
    print(
        f"\n{what} {dtype}: largest error {ours.max():.1e}, mean {ours.mean():.1e};",
        f"transformers' {theirs.max():.1e} and {theirs.mean():.1e}",
    )
    return ours, theirs


def check(what, folder, dtype, device, texts, got):
    ours, theirs = errors(what, folder, dtype, device, texts, got)
    assert ours.max() < 1e-3 if dtype == "f32" else ours.mean() <= theirs.mean()


# ---- Tiny checkpoints with every flag turned ----


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return make_flagged(tmp_path_factory.mktemp("families"))


@pytest.fixture(scope="module", params=TYPES)
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def served(root, dtype, device):
    models = [word for name in FLAGGED for word in ("--model", root / name)]
    flags = ["--dtype", dtype, "--max-batch", 8, "--max-models", len(FLAGGED)]
    with Daemon(*models, *flags, device=device) as daemon:
        yield daemon


@pytest.mark.parametrize("model", FLAGGED)
def test_prefill_and_decode(served, root, model, dtype, device):
    scores = together(served, "score", [{"model": model, "prompt": ids} for ids in TEXTS])
    got = [score["logprobs"][1:] for score in scores]
    check(f"{model} prefill", root / model, dtype, device, TEXTS, got)

    common = {"model": model, "max_tokens": 159, "logprobs": True, "ignore_eos": True}
    replies = together(served, "generate", [{"prompt": [i], "seed": i, **common} for i in range(6)])
    texts = [[i, *reply["tokens"]] for i, reply in enumerate(replies)]
    got = [reply["logprobs"] for reply in replies]
    check(f"{model} decode", root / model, dtype, device, texts, got)


@pytest.mark.parametrize("model", FLAGGED)
def test_the_numpy_reference(root, model, device):
    got = DecoderReference(root / model).token_logprobs_of(TEXTS[:1])
    check(f"{model} in numpy", root / model, "f32", device, TEXTS[:1], got)


@pytest.mark.parametrize("model", FLAGGED)
def test_as_transformers_saves_it(start_daemon, root, tmp_path, model, device):
    """Its config then has the newest keys. Its hidden states and its count are ours too."""
    network = peer(root / model, "f32", device)
    network.save_pretrained(tmp_path)
    with torch.inference_mode():
        expected = network(torch.tensor(TEXTS[:1], device=device), output_hidden_states=True)
    with start_daemon("--model", tmp_path, "--dtype", "f32").client() as client:
        assert client.info().models[0]["parameters"] == network.num_parameters()
        got = client.forward(TEXTS[0], layers=range(len(expected.hidden_states)), logits="all")
    for ours, theirs in zip(
        [*got.hidden_states, got.logits], [*expected.hidden_states, expected.logits], strict=True
    ):
        np.testing.assert_allclose(ours, theirs.cpu().numpy(), atol=1e-3, rtol=0)


@pytest.mark.parametrize("model", PLAIN)
def test_the_defaults_of_absent_keys(start_daemon, tmp_path, model, device):
    """Past the default window of 4,096, and in enough layers for Gemma's pattern."""
    kept = ["model_type", "hidden_size", "intermediate_size", "num_attention_heads", "vocab_size"]
    config = {key: FLAGGED[model][key] for key in kept} | {
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "num_hidden_layers": 6 if model == "gemma3" else 1,
        "max_position_embeddings": 4200,
    }
    folder = make_checkpoint(tmp_path, config=config)
    ids = random_ids(0, 4200)
    with start_daemon("--model", folder, "--dtype", "f32").client(timeout=600) as client:
        check(f"{model} by default", folder, "f32", device, [ids], [client.score(ids).logprobs[1:]])


# ---- Published models ----


@pytest.mark.parametrize("source", [SMOLLM2, PYTHIA])
def test_published_greedy_text(start_daemon, source, device):
    folder = find_model(source)
    tokenizer = AutoTokenizer.from_pretrained(folder)
    with start_daemon("--model", folder, "--dtype", "f32").client(timeout=600) as client:
        for prompt in PROMPTS:
            inputs = tokenizer(prompt, return_tensors="pt").to(device)
            output = peer(folder, "f32", device).generate(
                **inputs, max_new_tokens=60, do_sample=False
            )
            expected = output[0, inputs.input_ids.shape[1] :].tolist()
            reply = client.generate(prompt, max_tokens=60, temperature=0)
            assert reply.tokens == expected
            assert reply.text == tokenizer.decode(
                expected, skip_special_tokens=True, clean_up_tokenization_spaces=False
            )


@pytest.mark.parametrize("precision", TYPES)
@pytest.mark.parametrize("source", [SMOLLM2, PYTHIA])
def test_published_logprobs_of_prose(start_daemon, source, precision, device):
    """The truth is f64, since transformers' own f32 is off by more than 1e-3 for Pythia."""
    folder = find_model(source)
    ids = AutoTokenizer.from_pretrained(folder)(PROSE).input_ids[:301]
    with start_daemon("--model", folder, "--dtype", precision).client(timeout=600) as client:
        got = [client.score(ids).logprobs[1:]]
    ours, theirs = errors(source, folder, precision, device, [ids], got, truth="f64")

    # Where transformers overflows, as it does with Pythia in f16, its error is not a number.
    assert (
        ours.max() < 1e-3
        if precision == "f32"
        else ours.mean() <= np.nan_to_num(theirs, nan=np.inf).mean()
    )
