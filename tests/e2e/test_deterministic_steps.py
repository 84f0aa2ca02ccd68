"""With --deterministic, a GPU's kernels for steps of every size give a row the same bits."""

import pytest

from tests.support.accuracy import assert_close_with_rotation, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.families import FULL, SLIDING, decoder
from tests.support.reference import DecoderReference
from tests.support.together import together

# Attention deals spans of 64 keys to 32 shares, so here a share has up to three.
CONTEXT = 4500


def windowed(window):
    return {"use_sliding_window": True, "sliding_window": window, "layer_types": [SLIDING, FULL]}


# Small matrices are held in registers, where a share of the depth has up to 256 columns. A
# model with a deep or a quantized one streams them all, in shares of unequal size.
HELD = {"n_layer": 2, "n_embd": 768, "n_head": 12, "n_positions": CONTEXT}
HELD_ODD = decoder("gemma3_text", 320, 2, 1, intermediate_size=3200, **windowed(700))
STREAMED = decoder("qwen3", 832, 10, 1, intermediate_size=4160, **windowed(2300))
STREAMED_ODD = decoder("qwen2", 600, 15, 5, intermediate_size=4160, hidden_act="relu")
CASES = {
    "held": (HELD, "bf16", "none"),
    "held_odd": (HELD_ODD, "f16", "none"),
    "streamed": (STREAMED, "bf16", "none"),
    "streamed_odd": (STREAMED_ODD, "f16", "none"),
    "int4": (STREAMED, "bf16", "int4"),
    "int8": (decoder("gpt_neox", 768, 12, intermediate_size=3072), "f16", "int8"),
}
TEXT = random_ids(3, 4400)


@pytest.fixture(scope="module", params=CASES)
def case(request, device):
    if device == "cpu":
        pytest.skip("only a GPU has other kernels for these sizes")
    return CASES[request.param]


@pytest.fixture(scope="module")
def folder(case, tmp_path_factory):
    config = case[0] | {"max_position_embeddings": CONTEXT, "vocab_size": 9001}
    return make_checkpoint(tmp_path_factory.mktemp("steps") / "model", config=config)


@pytest.fixture(scope="module")
def served(case, folder, device):
    _, dtype, quantize = case
    flags = ["--dtype", dtype, "--quantize", quantize, "--kv-memory", "2G", "--prefix-cache", "off"]
    with Daemon("--model", folder, "--deterministic", *flags, device=device) as daemon:
        yield daemon


def logprobs(served, *texts):
    calls = [{"prompt": text} for text in texts]
    return [score["logprobs"] for score in together(served, "score", calls)]


def test_a_text_begins_with_the_bits_of_each_prefix(served):
    (whole,) = logprobs(served, TEXT)
    for length in (2, 3, 5, 9, 17, 30, 60, 100, 200, 250, 500, 1100, 2500):
        (prefix,) = logprobs(served, TEXT[:length])
        assert prefix == whole[: len(prefix)], length


@pytest.mark.parametrize(
    "lengths",
    [
        [1],
        [60],
        [250],
        [700],
        [2044],
        [4300],
        [3, 130, 700, 900, 1500, 2400],
        [500] * 6,
        range(40, 190),
    ],
    ids=lambda lengths: f"{len(lengths)}x{max(lengths)}",
)
def test_decoding_gives_the_bits_of_scoring(served, lengths):
    options = {"max_tokens": 8, "seed": 1, "logprobs": True, "ignore_eos": True}
    prompts = [TEXT[:length] for length in lengths]
    replies = together(served, "generate", [{"prompt": prompt, **options} for prompt in prompts])
    scores = logprobs(served, *(p + r["tokens"] for p, r in zip(prompts, replies, strict=True)))
    assert [reply["logprobs"] for reply in replies] == [score[-8:] for score in scores]


def test_shares_of_several_spans_are_right(start_daemon, tmp_path, device):
    if device == "cpu":
        pytest.skip("only a GPU deals spans to shares")
    config = decoder("qwen2", 64, 1, 1, max_position_embeddings=CONTEXT, **windowed(2300))
    folder = make_checkpoint(tmp_path / "model", config=config)
    daemon = start_daemon("--model", folder, "--dtype", "f16", "--deterministic")
    (got,) = logprobs(daemon, TEXT)
    expected = DecoderReference(folder).token_logprobs(TEXT)
    assert_close_with_rotation(got[1:], expected, "f16")
