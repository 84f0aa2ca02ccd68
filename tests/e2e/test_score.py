"""Scores against the reference, within one context and in windows."""

import dataclasses
import gc
import math
import pickle
import struct

import numpy as np
import pytest

import tensord
from tests.support.reference import Reference

CONTEXT = 256
START = 600


@pytest.fixture(scope="module")
def reference(tiny_checkpoint):
    return Reference(tiny_checkpoint)


def random_ids(count):
    return np.random.default_rng(count).integers(600, size=count).tolist()


def close(values):
    return pytest.approx(list(values), abs=1e-4)


def test_a_text(client, reference):
    text = "The tide came in at 4, naïvely."
    score, tokenized = client.score(text), client.tokenize(text)
    expected = reference.token_logprobs(tokenized.tokens)
    assert (score.tokens, score.offsets) == (tokenized.tokens, tokenized.offsets)
    assert (score.logprobs[0], score.logprobs[1:]) == (None, close(expected))
    assert (score.count, score.total) == (len(expected), pytest.approx(expected.sum()))
    assert score.perplexity == pytest.approx(math.exp(-expected.mean()), rel=1e-4)


def test_exactly_one_context(client, reference):
    ids = random_ids(CONTEXT)
    score = client.score(ids)
    assert (score.logprobs[1:], score.offsets) == (close(reference.token_logprobs(ids)), None)


@pytest.mark.parametrize(("context", "bos"), [([], True), ([7, 8], False), ([7, 8], True)])
def test_what_precedes_the_prompt(client, reference, context, bos):
    expected = reference.token_logprobs([START] * bos + context + [1, 2, 3])[-3:]
    score = client.score([1, 2, 3], context=context, bos=bos)
    assert (score.tokens, score.logprobs, score.count) == ([1, 2, 3], close(expected), 3)


def test_context_and_prompt_are_tokenized_apart(client):
    context, prompt = client.tokenize(" t").tokens, client.tokenize("he").tokens
    assert context + prompt != client.tokenize(" the").tokens
    assert (
        client.score("he", context=" t").logprobs == client.score(prompt, context=context).logprobs
    )


@pytest.mark.parametrize(("prompt", "logprobs"), [("", []), ([], []), ([5], [None])])
def test_nothing_to_score(client, prompt, logprobs):
    score = client.score(prompt)
    assert (score.logprobs, score.count, score.total, score.perplexity) == (logprobs, 0, 0, None)


def test_top_logprobs(client, reference):
    ids = random_ids(20)
    score = client.score(ids, top_logprobs=3)
    assert score.top_logprobs[0] is None
    for top, expected in zip(score.top_logprobs[1:], reference.logprobs(ids[:-1]), strict=True):
        best = np.argsort(-expected)[:3]
        assert [id for id, _ in top] == list(best)
        assert [value for _, value in top] == close(expected[best])


@pytest.mark.parametrize("prompt", [[], [5], [5, 6, 7]])
def test_packed_candidates_are_those_of_the_lists(client, prompt):
    listed = client.call("score", prompt=prompt, top_logprobs=3)["top_logprobs"]
    rows = [row and list(map(tuple, row)) for row in listed]
    whole = np.array([row or [(-1, np.nan)] * 3 for row in rows]).reshape(-1, 3, 2)

    def score():
        return client.score(prompt, top_logprobs=3)

    assert score().top_logprobs == dataclasses.asdict(score())["top_logprobs"] == rows
    assert pickle.loads(pickle.dumps(score())) == dataclasses.replace(score(), top_logprobs=rows)
    np.testing.assert_array_equal(np.stack(score().top_arrays(), -1).ravel(), whole.ravel())
    assert len(score().top_arrays()[0]) == len(prompt)
    with pytest.raises(ValueError, match="ask for top_logprobs"):
        client.score(prompt).top_arrays()


def test_stats(client, reference):
    ids = random_ids(CONTEXT + 40)
    score = client.call("score", prompt=ids, stats=["variance", "rank", "entropy"])
    second_window = reference.logprobs(ids[128:-1])[127:]
    logprobs = np.concatenate([reference.logprobs(ids[: CONTEXT - 1]), second_window])
    given = logprobs[np.arange(len(ids) - 1), ids[1:]][:, None]
    entropy = -(np.exp(logprobs) * logprobs).sum(-1)
    variance = (np.exp(logprobs) * (logprobs + entropy[:, None]) ** 2).sum(-1)

    assert [score[name][0] for name in ("rank", "entropy", "variance")] == [None] * 3
    assert score["entropy"][1:] == close(entropy)
    assert score["variance"][1:] == pytest.approx(list(variance), rel=1e-4, abs=1e-4)
    # Two tokens that are closer than the arithmetic is exact may come in either order.
    assert ((logprobs > given + 1e-4).sum(-1) < score["rank"][1:]).all()
    assert ((logprobs > given - 1e-4).sum(-1) >= score["rank"][1:]).all()


@pytest.mark.parametrize("flags", [[], ["--quantize", "int8"]], ids=["plain", "quantized"])
def test_a_rank_is_the_place_among_the_top_logprobs(start_daemon, tiny_checkpoint, flags):
    """Both come from the very same logits, in a step of few rows as in one of many."""
    with start_daemon("--model", tiny_checkpoint, *flags).client() as client:
        ids = client.generate([1], max_tokens=150, top_k=8, seed=1, ignore_eos=True).tokens
        for count in (5, 150):
            score = client.score(ids[:count], context=[1], stats=["rank"], top_logprobs=64)
            for logprob, rank, top in zip(
                score.logprobs, score.rank, score.top_logprobs, strict=True
            ):
                assert top[rank - 1][1] == logprob


@pytest.mark.parametrize("stats", [[], ["rank"], ["entropy", "entropy"], ["variance", "rank"]])
def test_only_the_stats_asked_for(client, stats):
    score = client.call("score", prompt=[1, 2, 3], bos=True, stats=stats)
    assert score.keys() & {"rank", "entropy", "variance"} == set(stats)
    assert all(len(score[name]) == 3 and None not in score[name] for name in stats)


@pytest.mark.parametrize("stats", [["rank", "mean"], [1], 7])
def test_unknown_stats(client, stats):
    with pytest.raises(tensord.Error, match="'rank' or 'entropy' or 'variance'") as raised:
        client.call("score", prompt=[1, 2], stats=stats)
    assert raised.value.code == "invalid_argument"


@pytest.mark.parametrize(
    ("length", "stride", "starts"),
    [
        (257, None, [0, 128]),
        (700, None, [0, 128, 256, 384, 512]),
        (500, 100, [0, 100, 200, 300]),
        (600, 256, [0, 255, 510]),  # a window keeps one token before the first that it scores
    ],
)
def test_windows_score_every_token_once(client, reference, length, stride, starts):
    ids = random_ids(length)
    expected = [None]
    for start in starts:
        expected += list(reference.token_logprobs(ids[start : start + CONTEXT]))[
            len(expected) - 1 - start :
        ]
    score = client.call("score", prompt=ids, stride=stride)
    assert (score["logprobs"][1:], score["count"]) == (close(expected[1:]), length - 1)


def test_a_context_longer_than_the_window(client):
    ids = random_ids(700)
    assert client.score(ids[600:], context=ids[:600]).logprobs == close(
        client.score(ids).logprobs[600:]
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"stride": 257}, "256"), ({"context": [601]}, "context has token id 601")],
)
def test_refusals(client, options, cause):
    with pytest.raises(tensord.Error, match=cause) as raised:
        client.score([1, 2], **options)
    assert raised.value.code == "invalid_argument"


@pytest.mark.parametrize("prompt", ["", "T", "The tide"])
@pytest.mark.parametrize("bos", [False, True])
def test_a_packed_score_is_the_listed_one(client, prompt, bos):
    options = {"bos": bos, "top_logprobs": 2, "stats": ["rank", "entropy", "variance"]}
    listed = tensord.Score.from_wire(client.call("score", prompt=prompt, **options))
    assert [client.score(prompt, **options), *client.score_many([prompt], **options)] == [
        listed
    ] * 2
    assert gc.isenabled()


def test_the_bytes_of_a_packed_score(client):
    score = client.call("score", prompt="T", top_logprobs=2, stats=["rank", "entropy"], packed=True)
    assert struct.unpack("<i", score["tokens"]) == (client.tokenize("T").tokens[0],)
    assert (struct.unpack("<2I", score["offsets"]), score["rank"]) == ((0, 1), bytes(4))
    assert struct.unpack("<ifif", score["top_logprobs"])[::2] == (-1, -1)
    assert np.isnan(struct.unpack("<2f", score["logprobs"] + score["entropy"])).all()
