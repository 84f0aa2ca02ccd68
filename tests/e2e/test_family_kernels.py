"""The families' ops in every dtype and size of step, against the float64 reference.

These are to rotation, head norms, windows, grouped heads, gates and normed branches what
test_kernels.py is to GPT-2's ops.
"""

import functools
import itertools

import numpy as np
import pytest

from tests.support.accuracy import (
    ROUNDING,
    assert_close_with_rotation,
    random_ids,
    sampled_logprobs,
)
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FULL, SLIDING, decoder
from tests.support.reference import DecoderReference, log_softmax
from tests.support.together import together
from tests.support.traffic import other_traffic

CONTEXT = 1200


def windowed(window):
    return {"use_sliding_window": True, "sliding_window": window, "layer_types": [SLIDING, FULL]}


# Each is named for its head size, and the queries to one KV head. A page has 32 positions, and a
# GPU splits a context at multiples of 512.
HEADS = {
    "20x7": decoder("qwen2", 140, 7, 1, **windowed(45)),
    "22x2": decoder("llama", 72, 4, 2, head_dim=22, attention_bias=True, mlp_bias=True),
    "32x10": decoder("qwen3", 80, 10, 1, head_dim=32, **windowed(20)),
    "64x1": decoder("gpt_neox", 128, 2),
    "64x3": decoder("mistral", 192, 6, 2, head_dim=64, **windowed(600)),
    "80x1": decoder("gpt_neox", 160, 2, rotary_pct=0.4, use_parallel_residual=False),
    "128x2": decoder("qwen3", 128, 4, 2, **windowed(100)),
    "128x7": decoder("qwen2", 128, 7, 1, head_dim=128),
    "256x2": decoder("gemma3_text", 72, 2, 1, **windowed(530)),
}
# A GPU holds small matrices in registers, and streams all those of a model that has a deep one.
DEEP = {f"{name}_deep": config | {"intermediate_size": 4160} for name, config in HEADS.items()}
# Layers of published sizes.
WIDE = {
    "smollm2": decoder("llama", 576, 9, 3, intermediate_size=1536),
    "qwen3": decoder("qwen3", 1024, 16, 8, intermediate_size=3072, tie_word_embeddings=True),
    "qwen2": decoder("qwen2", 896, 14, 2, intermediate_size=4864),
    "gemma3": decoder("gemma3_text", 640, 4, 1, intermediate_size=2048, **windowed(512)),
    "pythia": decoder("gpt_neox", 768, 12, intermediate_size=3072, hidden_act="gelu_new"),
    "llama": decoder("llama", 2048, 32, 8, intermediate_size=1024, num_hidden_layers=1),
}
MODELS = HEADS | DEEP | {name: config | {"vocab_size": 4999} for name, config in WIDE.items()}
ON_CPU = ["20x7", "256x2"]


class Model:
    def __init__(self, folder, name):
        config = MODELS[name] | {"max_position_embeddings": CONTEXT}
        self.folder = make_checkpoint(folder / "model", config=config)
        self.reference = DecoderReference(self.folder)
        self.known_logprobs = functools.cache(lambda *ids: self.reference.token_logprobs(ids))


@pytest.fixture(scope="module", params=list(itertools.product(MODELS, ROUNDING)), ids="-".join)
def case(request, device):
    if device == "cpu" and request.param[0] not in ON_CPU:
        pytest.skip("only a GPU has other kernels for this shape")
    return request.param


@pytest.fixture(scope="module")
def make_model(tmp_path_factory):
    """A model's dtypes follow one another, and share its reference."""
    return functools.lru_cache(1)(lambda name: Model(tmp_path_factory.mktemp("kernels"), name))


@pytest.fixture
def reference(case, make_model):
    return make_model(case[0]).reference


@pytest.fixture
def known_logprobs(case, make_model):
    """For the texts that are the same in every dtype."""
    return make_model(case[0]).known_logprobs


@pytest.fixture(scope="module")
def dtype(case):
    return case[1]


@pytest.fixture(scope="module")
def flags(case, make_model, dtype):
    folder = make_model(case[0]).folder
    return ["--model", folder, "--dtype", dtype, "--max-batch", 100, "--kv-memory", "1G"]


@pytest.fixture(scope="module")
def served(flags, device):
    with Daemon(*flags, device=device) as daemon:
        yield daemon


def check_replies(served, reference, dtype, prompts, lengths):
    got, expected = sampled_logprobs(served, reference, "model", prompts, lengths)
    assert_close_with_rotation(got, expected, dtype)


def test_prefill_of_every_size(served, known_logprobs, dtype, device):
    ids = random_ids(1, CONTEXT)
    expected = known_logprobs(*ids)
    with served.client() as client:
        for rows in (1, 2, 8, 9, 16, 17, 32, 33, 64, 65, 256, 257, CONTEXT - 1):
            # On a GPU, a size of step is launched directly at first, and later as a graph.
            first, *again = (
                client.score(ids[: rows + 1]).logprobs for _ in range(1 if device == "cpu" else 7)
            )
            assert_close_with_rotation(first[1:], expected[:rows], dtype)
            assert all(repeat == first for repeat in again)


def test_decoding_as_a_batch_drains(served, reference, dtype):
    # Calls end in groups, so the steps have 80, 64, 40, 24, 13, 8, 3 and then 1 row.
    lengths = [3 + sum(i < size for size in (64, 40, 24, 13, 8, 3, 1)) for i in range(80)]
    check_replies(served, reference, dtype, [random_ids(i, 1 + i % 3) for i in range(80)], lengths)


def test_decoding_to_the_end_of_the_context(served, reference, dtype, device):
    lengths = [60] if device == "cpu" else [CONTEXT - 1, 200]
    prompts = [random_ids(2, CONTEXT - length) for length in lengths]
    check_replies(served, reference, dtype, prompts, lengths)


@pytest.mark.parametrize("batch", [5, 12, 30, 70])
def test_decoding_many_long_contexts(served, known_logprobs, dtype, batch, device):
    if device == "cpu":
        pytest.skip("only a GPU splits a context by the size of the batch")
    prompts = [random_ids(4, 1150)[:length] for length in (1150, 1022, 629, 511, 30)]
    forced = {"max_tokens": 8, "logprobs": True, "logit_bias": [[9, 1000]]}
    calls = [{"prompt": prompts[i % 5], **forced} for i in range(batch)]
    expected = [known_logprobs(*prompts[i % 5], *[9] * 8)[-8:] for i in range(batch)]
    for _ in range(2):  # the second time, the prompts are cached, so all calls decode together
        replies = together(served, "generate", calls)
        assert_close_with_rotation([reply["logprobs"] for reply in replies], expected, dtype)


def test_prefill_that_shares_steps_with_decoding(served, reference, dtype, device):
    count = 8 if device == "cpu" else 110
    prompts = [random_ids(i, 1 + i * 37 % 70) for i in range(count)]
    check_replies(served, reference, dtype, prompts, [2 + i % 7 for i in range(count)])


def test_full_steps_of_scoring(served, known_logprobs, dtype, device):
    texts = [random_ids(seed, length) for seed, length in enumerate([300, 95, 2, 41, 77])]
    kinds = [{"prompt": ids} for ids in texts]
    kinds += [{"prompt": texts[0][70:], "context": texts[0][:70]}]
    expected = [known_logprobs(*ids) for ids in texts]
    expected += [expected[0][69:]]

    rounds = 1 if device == "cpu" else 60
    scores = together(served, "score", kinds * rounds)
    for score, values in zip(scores, expected * rounds, strict=True):
        assert_close_with_rotation(score["logprobs"][-len(values) :], values, dtype)


def test_forward_over_the_whole_context(served, known_logprobs, dtype, device):
    ids = random_ids(1, CONTEXT)
    length = 600 if device == "cpu" else CONTEXT - 1
    with served.client() as client:
        logits = client.forward(ids[:length], layers=[], logits="all").logits
    logprobs = log_softmax(logits[0].astype(np.float64))
    got = logprobs[np.arange(length), ids[1 : length + 1]]
    assert_close_with_rotation(got, known_logprobs(*ids)[:length], dtype)


def test_deterministic_replies(start_daemon, flags, reference, dtype, device):
    daemon = start_daemon(*flags, "--deterministic")
    prompt = random_ids(5, 60 if device == "cpu" else 620)
    call = {"prompt": prompt, "max_tokens": 12, "seed": 5, "logprobs": True, "ignore_eos": True}
    (alone,) = together(daemon, "generate", [call])
    whole = prompt + alone["tokens"]
    assert_close_with_rotation(alone["logprobs"], reference.token_logprobs(whole)[-12:], dtype)

    with other_traffic(daemon, "model", 2 if device == "cpu" else 100):
        for copies in (2, 9) if device == "cpu" else (2, 9, 17, 33, 65, 130):
            assert together(daemon, "generate", [call] * copies) == [alone] * copies
    for score in together(daemon, "score", [{"prompt": whole}] * 2):
        assert score["logprobs"][-12:] == alone["logprobs"]
