"""The tokens that a tokenizer's template adds, and add_special_tokens."""

import json

import numpy as np
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import Daemon
from tests.support.http import HTTP
from tests.support.token_settings import template

START, CLOSE = 600, 599
TEXT, CONTEXT = "the old mill", "The river runs past "


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, device):
    folder = make_checkpoint(
        tmp_path_factory.mktemp("template"),
        edit_tokenizer=lambda each: each.update(post_processor=template(START, "A", CLOSE)),
    )
    arguments = ["--model", folder, "--dtype", "f32", *HTTP]
    with Daemon(*arguments, device=device) as running:
        yield running


def plain(client, text):
    return client.tokenize(text, add_special_tokens=False).tokens


def test_tokenize(client):
    bare = client.tokenize(TEXT, add_special_tokens=False)
    assert client.detokenize(bare.tokens).text == TEXT
    whole = client.tokenize(TEXT)
    assert whole.tokens == [START, *bare.tokens, CLOSE]
    assert whole.offsets == [(0, 0), *bare.offsets, (0, 0)]
    assert client.tokenize("").tokens == [START, CLOSE]


def test_generate_adds_them_to_text_and_not_to_ids(client):
    def reply(prompt, **options):
        result = client.generate(prompt, max_tokens=4, temperature=0, ignore_eos=True, **options)
        return result.prompt_tokens, result.tokens

    ids = plain(client, TEXT)
    assert reply(TEXT) == reply([START, *ids, CLOSE])
    assert reply(TEXT, add_special_tokens=False) == reply(ids)
    assert reply(ids)[0] == len(ids)


def test_truncating_keeps_the_start_token(client):
    options = {"max_tokens": 250, "temperature": 0, "logprobs": True, "stop": list("aeiou ")}
    cut = client.generate(CONTEXT * 9, truncate="left", **options)
    same = client.generate([START, *plain(client, CONTEXT * 9)[-4:], CLOSE], **options)
    assert (cut.prompt_tokens, cut.tokens) == (6, same.tokens)
    np.testing.assert_allclose(cut.logprobs, same.logprobs, atol=1e-4)


def test_forward(client):
    def states(prompt, **options):
        return client.forward(prompt, **options).hidden_states[0]

    ids = plain(client, TEXT)
    np.testing.assert_array_equal(states(TEXT), states([START, *ids, CLOSE]))
    np.testing.assert_array_equal(states(TEXT, add_special_tokens=False), states(ids))


def test_score_alone_has_the_tokens_of_tokenize(client):
    score, tokenized = client.score(TEXT), client.tokenize(TEXT)
    assert (score.tokens, score.offsets) == (tokenized.tokens, tokenized.offsets)
    assert (score.logprobs[0], score.count) == (None, len(score.tokens) - 1)
    words = score.words(TEXT, "nats")
    assert [word.text for word in words] == TEXT.split()
    assert sum(word.surprisal for word in words) == pytest.approx(-sum(score.logprobs[1:-1]))


def test_the_start_token_comes_once_at_the_very_start(client):
    ids, context = plain(client, TEXT), plain(client, CONTEXT)

    def check(before, scored, prompt, **options):
        score = client.score(prompt, **options)
        assert score.tokens == scored
        expected = client.score([*before, *scored]).logprobs[len(before) :]
        np.testing.assert_allclose(score.logprobs, expected, atol=1e-4)

    check([START], [*ids, CLOSE], TEXT, bos=True)
    for bos in (False, True):
        for given in (CONTEXT, context, [START, *context]):
            check([START, *context], [*ids, CLOSE], TEXT, context=given, bos=bos)
        check([START, *context], ids, ids, context=CONTEXT, bos=bos)
    check(context, ids, ids, context=context)
    check(context, ids, TEXT, context=CONTEXT, add_special_tokens=False)
    check([START, *context], ids, TEXT, context=CONTEXT, bos=True, add_special_tokens=False)


def test_http(client, web):
    ids = plain(client, TEXT)
    assert web.post("/tokenize", {"prompt": TEXT}).result["tokens"] == [START, *ids, CLOSE]
    bare = {"prompt": TEXT, "add_special_tokens": False}
    assert web.post("/tokenize", bare).result["tokens"] == ids

    def echoed(body):
        options = {"echo": True, "logprobs": 0, "max_tokens": 1}
        reply = web.post("/v1/completions", body | options).result
        return reply["usage"]["prompt_tokens"], reply["choices"][0]["logprobs"]["text_offset"]

    starts = [start for start, _ in client.tokenize(TEXT, add_special_tokens=False).offsets]
    assert echoed(bare) == (len(ids), [*starts, len(TEXT)])
    assert echoed({"prompt": TEXT}) == (len(ids) + 2, [0, *starts, len(TEXT), len(TEXT)])


def test_tensorctl(client, daemon):
    def printed(*arguments):
        return json.loads(tensorctl(daemon.address, *arguments)[0])

    count = len(plain(client, TEXT))
    for flags, expected in [([], count + 2), (["--no-add-special-tokens"], count)]:
        assert printed("tokenize", "--count", *flags, TEXT) == expected
        assert printed("generate", "--json", "-n", "1", *flags, TEXT)["prompt_tokens"] == expected
        assert printed("score", "--text", TEXT, *flags)["score"]["count"] == expected - 1
