"""Steering, attention weights and padded batches against transformers and its hooks, in f32.

The published models need a network or a filled cache. `pytest -s` shows the measured errors.
"""

import contextlib

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.support.accuracy import random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FLAGGED
from tests.support.published import PROSE, SMOLLM2, find_model

pytestmark = pytest.mark.timeout(1800)

TINY = {"tiny_gpt2": {}, **{f"tiny_{name}": FLAGGED[name] for name in ("llama3", "gemma3", "neox")}}
LENGTHS = [9, 70, 1, 33]


@pytest.fixture(scope="module", params=[*TINY, "gpt2", "smollm2"])
def folder(request, tmp_path_factory):
    if request.param in TINY:
        return make_checkpoint(
            tmp_path_factory.mktemp("inspecting") / "tiny", config=TINY[request.param]
        )
    return find_model() if request.param == "gpt2" else find_model(SMOLLM2)


@pytest.fixture(scope="module")
def prompts(folder):
    if folder.name == "tiny":
        return [random_ids(seed, length) for seed, length in enumerate(LENGTHS)]
    ids = AutoTokenizer.from_pretrained(folder)(PROSE[:1000]).input_ids
    return [ids[20 * index :][:length] for index, length in enumerate(LENGTHS)]


@pytest.fixture(scope="module")
def peer(folder, device):
    options = {"attn_implementation": "eager", "dtype": torch.float32}
    return AutoModelForCausalLM.from_pretrained(folder, **options).to(device).eval()


@pytest.fixture(scope="module")
def served(folder, device):
    with (
        Daemon("--model", folder, "--dtype", "f32", device=device) as daemon,
        daemon.client(timeout=600) as client,
    ):
        yield client


@contextlib.contextmanager
def hooked(peer, steering):
    """Adds the vector to the input of a block or, after the last, to that of the final norm."""
    base = peer.base_model
    blocks = base.h if hasattr(base, "h") else base.layers
    norms = [
        getattr(base, name) for name in ("ln_f", "norm", "final_layer_norm") if hasattr(base, name)
    ]
    vector = steering["scale"] * torch.tensor(steering["vector"], device=peer.device)
    module = [*blocks, *norms][steering["layer"]]
    with module.register_forward_pre_hook(lambda _, args: (args[0] + vector, *args[1:])):
        yield


@pytest.fixture(params=["first", "middle", "last"])
def steering(request, served, peer, prompts):
    """The difference between two prompts' mean states, as people make such vectors."""
    layer = {"first": 0, "middle": peer.config.num_hidden_layers // 2, "last": -1}[request.param]
    (states,) = served.forward([prompts[1][:9], prompts[0]], layers=layer).hidden_states
    return {"layer": layer, "vector": states[0, 1:].mean(0) - states[1, 1:].mean(0), "scale": 2}


def report(what, got, expected, limit):
    error = np.abs(np.subtract(got, expected)).max()
    print(f"\n{what}: largest error {error:.1e}")
    assert error < limit


@torch.inference_mode()
def test_a_steered_batch_with_its_attention_weights(served, peer, prompts, steering):
    is_own = np.arange(max(LENGTHS)) < np.array(LENGTHS)[:, None]
    ids = torch.zeros(is_own.shape, dtype=torch.long)
    ids[is_own] = torch.tensor([id for prompt in prompts for id in prompt])
    with hooked(peer, steering):
        expected = peer(
            ids.to(peer.device),
            attention_mask=torch.tensor(is_own, device=peer.device).long(),
            output_attentions=True,
            output_hidden_states=True,
        )
    layers = range(len(expected.attentions))
    got = served.forward(prompts, attentions=layers, logits="all", steering=steering)

    weights = torch.stack(expected.attentions).cpu().numpy() * is_own[:, None, :, None]
    report("attention weights", got.attentions, weights, 1e-4)
    for what, ours, theirs in [
        ("last states", got.hidden_states[0], expected.hidden_states[-1]),
        ("logits", got.logits, expected.logits),
    ]:
        theirs = theirs.cpu().numpy() * is_own[..., None]
        size = np.abs(theirs).max()
        report(f"{what}, over the largest", ours / size, theirs / size, 1e-4)


@torch.inference_mode()
def test_a_steered_reply_and_its_score(served, peer, prompts, steering):
    prompt = prompts[-1]
    options = {"max_tokens": 12, "temperature": 0, "logprobs": True, "ignore_eos": True}
    plain = served.generate(prompt, **options)
    reply = served.generate(prompt, steering=steering, **options)
    score = served.score(reply.tokens, context=prompt, steering=steering)
    assert np.abs(np.subtract(plain.logprobs, reply.logprobs)).max() > 0.01

    with hooked(peer, steering):
        logits = peer(torch.tensor([prompt + reply.tokens[:-1]], device=peer.device)).logits
    logprobs = logits[0, len(prompt) - 1 :].double().log_softmax(-1).cpu().numpy()
    assert reply.tokens == logprobs.argmax(-1).tolist()
    report("the reply's log-probabilities", reply.logprobs, logprobs.max(-1), 1e-3)
    report("its score", score.logprobs, logprobs.max(-1), 1e-3)
