"""Every dtype and every size of step, against the float64 reference.

A back end picks its kernels by row count, width and head size. The cases lie on both sides of each
such choice.
"""

import functools

import numpy as np
import pytest

from tests.support.accuracy import ROUNDING, assert_close, random_ids, sampled_logprobs
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.reference import Reference
from tests.support.together import together

SMALL = {"n_layer": 1, "n_positions": 96}
LARGE = {"n_layer": 1, "n_positions": 600, "n_inner": 4160}
MODELS = {
    "long": {"n_positions": 600},
    "odd": {"n_embd": 72, "n_head": 3, "n_inner": 100, "activation_function": "silu"},
    "ragged": {**SMALL, "n_embd": 42, "n_head": 7},
    "base": {**SMALL, "n_positions": 300, "n_embd": 768, "n_head": 12, "vocab_size": 4999},
    "deep": {**SMALL, "n_inner": 4000},
    "deeper": {**SMALL, "n_inner": 4200},
    # Heads of every class of size, in matrices that are streamed, with contexts that are split.
    "heads_40": {**LARGE, "n_embd": 160, "n_head": 4},
    "heads_100": {**LARGE, "n_embd": 200, "n_head": 2},
    "heads_128": {**LARGE, "n_embd": 256, "n_head": 2},
    "heads_256": {**LARGE, "n_embd": 256, "n_head": 1},
    "heads_272": {**SMALL, "n_embd": 272, "n_head": 1},
    "xl": {**SMALL, "n_embd": 1600, "n_head": 25, "activation_function": "gelu"},
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    root = tmp_path_factory.mktemp("kernels")
    return {name: make_checkpoint(root / name, config=config) for name, config in MODELS.items()}


@pytest.fixture(scope="module")
def reference(folders):
    return functools.cache(lambda model: Reference(folders[model]))


@pytest.fixture(scope="module")
def known_logprobs(reference):
    """For the texts that are the same in every dtype."""
    return functools.cache(lambda model, *ids: reference(model).token_logprobs(ids))


@pytest.fixture(scope="module", params=ROUNDING)
def dtype(request):
    return request.param


@pytest.fixture(scope="module")
def served(folders, dtype, device):
    models = [word for folder in folders.values() for word in ("--model", folder)]
    with Daemon(*models, "--dtype", dtype, "--max-batch", 100, device=device) as daemon:
        yield daemon


@pytest.mark.parametrize("model", MODELS)
def test_prefill_of_every_size(served, reference, known_logprobs, model, dtype, device):
    context = reference(model).config["n_positions"]
    ids = random_ids(1, context)
    expected = known_logprobs(model, *ids)
    with served.client() as client:
        for rows in (1, 2, 8, 9, 16, 17, 32, 33, 63, 64, 65, context - 1):
            # On a GPU, a size of step is launched directly at first, and later as a graph.
            first, *again = (
                client.score(ids[: rows + 1], model=model).logprobs
                for _ in range(1 if device == "cpu" else 7)
            )
            assert_close(first[1:], expected[:rows], dtype)
            assert all(repeat == first for repeat in again)


def check_replies(served, reference, model, dtype, prompts, lengths):
    assert_close(*sampled_logprobs(served, reference(model), model, prompts, lengths), dtype)


@pytest.mark.parametrize("model", MODELS)
def test_decoding_as_a_batch_drains(served, reference, model, dtype):
    # Calls end in groups, so the steps have 80, 64, 40, 24, 13, 8, 3 and then 1 row.
    lengths = [3 + sum(i < size for size in (64, 40, 24, 13, 8, 3, 1)) for i in range(80)]
    prompts = [random_ids(i, 1 + i % 3) for i in range(80)]
    check_replies(served, reference, model, dtype, prompts, lengths)


@pytest.mark.parametrize("model", ["long", "heads_40", "heads_100", "heads_128", "heads_256"])
def test_decoding_to_the_end_of_a_long_context(served, reference, model, dtype):
    check_replies(served, reference, model, dtype, [[5], random_ids(2, 250)], [599, 350])


@pytest.mark.parametrize("batch", [30, 50])
def test_decoding_many_heads_over_many_pages(served, known_logprobs, dtype, batch):
    shared = random_ids(4, 290)
    prompts = [shared[: 290 - i % 5 * 64] for i in range(batch)]
    calls = [{"prompt": ids, "max_tokens": 4, "logprobs": True} for ids in prompts]
    forced = {"model": "base", "logit_bias": [[9, 1000]]}
    replies = together(served, "generate", [call | forced for call in calls])
    expected = [known_logprobs("base", *ids, 9, 9, 9, 9)[-4:] for ids in prompts[:5]]
    assert_close([reply["logprobs"] for reply in replies], expected * (batch // 5), dtype)


@pytest.mark.parametrize("model", ["long", "odd"])
def test_prefill_that_shares_steps_with_decoding(served, reference, model, dtype):
    prompts = [random_ids(i, 1 + i * 37 % 200) for i in range(130)]
    check_replies(served, reference, model, dtype, prompts, [2 + i % 7 for i in range(130)])


@pytest.mark.parametrize("model", MODELS)
def test_full_steps_of_scoring_among_other_calls(
    served, reference, known_logprobs, model, dtype, device
):
    longest = min(reference(model).config["n_positions"], 300)
    texts = [random_ids(seed, length) for seed, length in enumerate([longest, 95, 2, 41, 77])]
    kinds = [{"prompt": ids} for ids in texts]
    kinds += [{"prompt": texts[3], "top_logprobs": 2}]
    kinds += [{"prompt": texts[0][70:], "context": texts[0][:70]}]
    expected = [known_logprobs(model, *ids) for ids in texts]
    expected += [expected[3], expected[0][69:]]
    best = np.sort(reference(model).logprobs(texts[3][:-1]))[:, -1]

    rounds = 2 if device == "cpu" else 60
    scores = together(served, "score", [kind | {"model": model} for kind in kinds] * rounds)
    for score, values in zip(scores, expected * rounds, strict=True):
        assert_close(score["logprobs"][-len(values) :], values, dtype)
        if "top_logprobs" in score:
            assert_close([top[0][1] for top in score["top_logprobs"][1:]], best, dtype)


@pytest.mark.parametrize("model", ["long", "odd"])
def test_prompts_that_share_a_prefix(served, reference, model, dtype):
    shared = random_ids(3, 200)
    prompts = [shared[:length] + tail for length in (32, 33, 64, 130, 200) for tail in ([], [7])]
    for _ in range(2):
        check_replies(served, reference, model, dtype, prompts, [5] * len(prompts))


@pytest.mark.parametrize("step_tokens", [7, 100])
def test_chunked_prefill(start_daemon, folders, reference, dtype, step_tokens):
    daemon = start_daemon(
        "--model", folders["long"], "--dtype", dtype, "--step-tokens", step_tokens
    )
    texts = [random_ids(seed, length) for seed, length in enumerate([600, 3, 131])]
    scores = together(daemon, "score", [{"prompt": ids} for ids in texts])
    for ids, score in zip(texts, scores, strict=True):
        assert_close(score["logprobs"][1:], reference("long").token_logprobs(ids), dtype)
