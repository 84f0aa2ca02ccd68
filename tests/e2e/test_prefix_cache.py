"""Calls that begin with the same tokens share whole pages of the KV cache."""

import numpy as np
import pytest

from tests.support.daemon import failed_start
from tests.support.load import state
from tests.support.reference import Reference
from tests.support.together import together

PAGE = 32
PAGE_BYTES = PAGE * 2 * 128 * 2 * 4  # keys and values, width, layers, f32
STATS = ["rank", "entropy", "variance"]


@pytest.fixture(scope="module")
def reference(tiny_checkpoint):
    return Reference(tiny_checkpoint)


@pytest.fixture
def start(start_daemon, tiny_checkpoint):
    return lambda *args: start_daemon("--model", tiny_checkpoint, "--dtype", "f32", *args)


def random_ids(count, seed=0):
    return np.random.default_rng(seed).integers(600, size=count).tolist()


def close(values):
    return pytest.approx(list(values), abs=1e-4)


def counted(daemon, method, **args):
    """The result, on a connection of its own, and how many tokens the cache had."""
    before = state(daemon)["cached_tokens"]
    (result,) = together(daemon, method, [args])
    return result, state(daemon)["cached_tokens"] - before


def generate(daemon, reference, prompt, **args):
    """Checks a reply against the reference, and returns how many tokens the cache had."""
    reply, cached = counted(
        daemon, "generate", prompt=prompt, max_tokens=4, ignore_eos=True, logprobs=True, **args
    )
    assert reply["prompt_tokens"] == len(prompt)
    assert reply["logprobs"] == close(reference.token_logprobs(prompt + reply["tokens"])[-4:])
    return cached


# The last token of a prompt is always run, since the reply starts from its logits.
@pytest.mark.parametrize(("length", "cached"), [(32, 0), (33, 32), (64, 32), (65, 64), (100, 96)])
def test_a_prompt_that_comes_again(start, reference, length, cached):
    daemon, prompt = start(), random_ids(length)
    assert generate(daemon, reference, prompt) == 0
    assert generate(daemon, reference, prompt) == cached
    assert state(daemon)["prompt_tokens"] == 2 * length - cached
    assert state(daemon)["kv_memory_used"] == 0


def test_one_different_token_misses_from_its_page_on(start, reference):
    daemon, prompt = start(), random_ids(130)
    generate(daemon, reference, prompt)
    for place in (0, 31, 32, 70, 127, 128):
        changed = [*prompt[:place], (prompt[place] + 1) % 600, *prompt[place + 1 :]]
        assert generate(daemon, reference, changed) == place // PAGE * PAGE


def test_a_page_counts_only_after_the_same_pages(start, reference):
    daemon, first, second = start(), random_ids(PAGE, 1), random_ids(PAGE, 2)
    generate(daemon, reference, [*first, *second, 5])
    assert generate(daemon, reference, [*second, *first, 5]) == 0
    assert generate(daemon, reference, [*first, *first, 5]) == PAGE


def test_a_reply_is_cached_for_the_next_turn(start, reference):
    daemon, prompt = start(), random_ids(40)
    reply, _ = counted(daemon, "generate", prompt=prompt, max_tokens=60, ignore_eos=True)
    assert generate(daemon, reference, prompt + reply["tokens"] + [5, 6]) == 3 * PAGE


def test_penalties_see_a_cached_prompt(start):
    daemon = start()
    args = {"prompt": random_ids(200), "max_tokens": 30, "temperature": 0, "seed": 1}
    miss, _ = counted(daemon, "generate", repetition_penalty=5, **args)
    assert counted(daemon, "generate", repetition_penalty=5, **args) == (miss, 192)
    assert counted(daemon, "generate", **args)[0] != miss


def test_a_hit_on_a_context_is_as_complete_as_a_miss(start, reference):
    daemon, context, prompt = start(), random_ids(97), random_ids(40, 1)
    args = {"context": context, "prompt": prompt, "top_logprobs": 2, "stats": STATS}
    miss, none = counted(daemon, "score", **args)
    hit, cached = counted(daemon, "score", **args)
    assert (none, cached, hit.keys()) == (0, 96, miss.keys())
    assert hit["logprobs"] == close(reference.token_logprobs(context + prompt)[-40:])
    assert all(hit[name] == close(miss[name]) for name in STATS)
    np.testing.assert_allclose(hit["top_logprobs"], miss["top_logprobs"], atol=1e-4)
    assert generate(daemon, reference, context) == 96


def test_tokens_that_are_scored_are_always_run(start, reference):
    daemon, ids = start(), random_ids(100)
    generate(daemon, reference, ids)
    score, cached = counted(daemon, "score", prompt=ids)
    assert (cached, score["logprobs"][1:]) == (0, close(reference.token_logprobs(ids)))


@pytest.mark.parametrize("flags", [[], ["--step-tokens", 24]])
def test_continuations_that_come_together_run_their_context_once(start, reference, flags):
    daemon, context = start(*flags), random_ids(129)
    prompts = [random_ids(count, count) for count in range(1, 13)]
    scores = together(daemon, "score", [{"context": context, "prompt": ids} for ids in prompts])
    for ids, score in zip(prompts, scores, strict=True):
        assert score["logprobs"] == close(reference.token_logprobs(context + ids)[-len(ids) :])
    assert state(daemon)["cached_tokens"] == 11 * 128


def test_the_prefix_that_has_gone_unused_longest_is_evicted(start, reference):
    daemon = start("--kv-memory", 5 * PAGE_BYTES)
    a, b, c = (
        random_ids(2 * PAGE + 1, seed) for seed in range(3)
    )  # each leaves two pages of three
    hits = [generate(daemon, reference, prompt) for prompt in (a, b, a, c, a, b)]
    assert hits == [0, 0, 64, 0, 64, 0]
    assert generate(daemon, reference, random_ids(150, 3)) == 0  # it needs every page
    assert generate(daemon, reference, a) == 0


def test_the_switch(start, reference):
    daemon, prompt = start("--prefix-cache", "off"), random_ids(100)
    assert [generate(daemon, reference, prompt) for _ in range(2)] == [0, 0]
    assert counted(daemon, "score", context=prompt, prompt=[1])[1] == 0
    assert "'no' is not on or off" in failed_start("--prefix-cache", "no")
