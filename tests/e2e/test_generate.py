"""What ends a reply, what its text holds, and what is refused."""

import math

import numpy as np
import pytest

import tensord
from tests.support.checkpoints import make_checkpoint
from tests.support.load import wait_for_idle
from tests.support.reference import Reference
from tests.support.together import together
from tests.support.two_devices import twice

CONTEXT = 256
END = 600
GREEDY = {"temperature": 0, "ignore_eos": True}


@pytest.fixture(scope="module")
def reference(tiny_checkpoint):
    return Reference(tiny_checkpoint)


@pytest.fixture
def say(client):
    """Makes the model say a text whose tokens all differ, and returns the chunks and the result."""

    def say(text, **options):
        tokens = client.tokenize(text).tokens
        assert len(set(tokens)) == len(tokens)
        biases = [(id, 100.0 * (len(tokens) - i)) for i, id in enumerate(tokens)]
        options |= {"logit_bias": biases, "presence_penalty": 1e5, "max_tokens": len(tokens)}
        stream = client.stream([1], temperature=0, **options)
        chunks = list(stream)
        assert "".join(chunk.text for chunk in chunks) == stream.result.text
        assert client.generate([1], temperature=0, **options).text == stream.result.text
        return stream.result

    return say


def refusal(client, code, *args, **options):
    with pytest.raises(tensord.Error) as raised:
        client.generate(*args, **options)
    assert raised.value.code == code
    assert client.ping() == "pong"
    return raised.value.message


def test_greedy_text(client, reference):
    prompt = client.tokenize("Once upon a time").tokens
    reply = client.generate("Once upon a time", max_tokens=40, **GREEDY)
    assert reply.tokens == reference.greedy(prompt, 40)
    assert reply.text == client.detokenize([id for id in reply.tokens if id != END]).text
    assert (reply.finish_reason, reply.prompt_tokens) == ("length", len(prompt))


def test_logprobs_are_the_models_own_whatever_the_settings(client, reference):
    settings = {"temperature": 0.5, "top_k": 9, "repetition_penalty": 2, "logit_bias": [(3, 5)]}
    reply = client.generate([4, 5], max_tokens=20, top_logprobs=64, seed=1, **settings)
    expected = reference.logprobs([4, 5, *reply.tokens])[1:]
    for i, id in enumerate(reply.tokens):
        ids, values = zip(*reply.top_logprobs[i], strict=True)
        assert reply.logprobs[i] == pytest.approx(expected[i, id], abs=1e-4)
        assert values == pytest.approx(np.sort(expected[i])[::-1][:64], abs=1e-4)
        assert values == pytest.approx(expected[i, list(ids)], abs=1e-4)
        assert len(set(ids)) == 64


def test_candidates_with_the_same_text_both_survive(client):
    # Any lone byte of a longer character reads as U+FFFD.
    top = client.generate([9], max_tokens=1, top_logprobs=64).top_logprobs[0]
    texts = [client.detokenize([id]).text for id, _ in top]
    assert len(top) == 64
    assert texts.count("\ufffd") > 1


@pytest.mark.parametrize("text", ["🙂한", "é→𝄞"])
def test_characters_of_several_tokens_stream_whole(say, text):
    reply = say(text)
    assert reply.text == text
    assert len(reply.tokens) > len(text)


def test_random_bytes_stream_as_they_detokenize(client):
    stream = client.stream(
        [1], max_tokens=200, temperature=50, seed=3, logit_bias=[(END, -math.inf)]
    )
    text = "".join(chunk.text for chunk in stream)
    assert "\ufffd" in text
    assert text == stream.result.text == client.detokenize(stream.result.tokens).text


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        (["Z#Q"], " the X", "stop"),  # spans tokens
        (["he X"], " t", "stop"),  # starts inside one
        (["#Q", "XZ#Q"], " the ", "stop"),  # the one that starts first wins
        ([" the"], "", "stop"),
        (["🙂"], " the XZ#Q", "stop"),
        (["XZ#!"], " the XZ#Q🙂~", "length"),  # held back, and then let go
        (["🙂~more"], " the XZ#Q🙂~", "length"),  # still held back at the end
    ],
)
def test_stop_strings(client, say, stop, text, reason):
    assert len(client.tokenize(" the").tokens) == 1
    reply = say(" the XZ#Q🙂~", stop=stop)
    assert (reply.text, reply.finish_reason) == (text, reason)


def test_tokens_run_to_the_end_of_the_stop_string(client, say):
    assert say("XZ#Q~", stop=["Z#"]).tokens == client.tokenize("XZ#").tokens


def test_the_end_token(client, say):
    ended = say("XZ<|endoftext|>Q")
    assert (ended.text, ended.tokens[-1], ended.finish_reason) == ("XZ", END, "eos")
    ignored = say("XZ<|endoftext|>Q", ignore_eos=True)
    assert (ignored.text, len(ignored.tokens), ignored.finish_reason) == ("XZQ", 4, "length")


@pytest.mark.parametrize("prompt", ["", [], None])
def test_an_empty_prompt_starts_from_the_start_token(client, reference, prompt):
    reply = client.call("generate", prompt=prompt, max_tokens=5, **GREEDY)
    assert (reply["tokens"], reply["prompt_tokens"]) == (reference.greedy([END], 5), 1)


@pytest.mark.parametrize(("prompt", "asked", "given"), [(250, 99, 6), (256, 9, 0), (3, 0, 0)])
def test_a_reply_ends_with_the_context(client, prompt, asked, given):
    reply = client.generate([1] * prompt, max_tokens=asked, **GREEDY)
    assert (len(reply.tokens), reply.finish_reason) == (given, "length")


def test_a_long_prompt_is_refused_or_truncated(client, reference):
    prompt = [i % 600 for i in range(3000)]
    message = refusal(client, "too_large", prompt)
    assert all(part in message for part in ("3,000", "256", "truncate"))

    reply = client.generate(prompt, max_tokens=6, truncate="left", **GREEDY)
    assert (reply.prompt_tokens, reply.tokens) == (250, reference.greedy(prompt[-250:], 6))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"prompt": [1, -1]}, "-1"),
        ({"prompt": [1, 601]}, "601"),
        ({"temperature": math.nan}, "temperature"),
        ({"logit_bias": [(601, 1)]}, "601"),
        ({"logit_bias": [(4, 1), (4, 2)]}, "twice"),
        ({"logit_bias": [(id, -math.inf) for id in range(601)]}, "every token"),
        ({"truncate": "left", "max_tokens": CONTEXT}, "no room"),
    ],
)
def test_bad_settings_are_refused(client, options, cause):
    assert cause in refusal(client, "invalid_argument", **options)


def test_ids_with_no_text_are_never_sampled(start_daemon, tmp_path):
    def drop_a_word(description):
        model = description["model"]
        del model["vocab"]["".join(model["merges"].pop())]

    folder = make_checkpoint(tmp_path / "holes", padding=39, edit_tokenizer=drop_a_word)
    with start_daemon("--model", folder).client() as client:
        silent = [id for id in range(640) if not client.detokenize([id]).text]
        assert len(silent) == 40
        reply = client.generate(
            [1], max_tokens=200, ignore_eos=True, logit_bias=[(id, 50) for id in silent]
        )
    assert not set(reply.tokens) & set(silent)


def test_calls_wait_for_kv_memory_and_give_the_same_replies(start_daemon, tiny_checkpoint, daemon):
    calls = [{"prompt": [i] * (1 + i * 7 % 60), "max_tokens": 30, "seed": i} for i in range(40)]
    tight = start_daemon("--model", tiny_checkpoint, "--dtype", "f32", "--kv-memory", 8 * 65536)
    assert together(tight, "generate", calls) == together(daemon, "generate", calls)
    wait_for_idle(tight)


def test_two_workers_and_two_models(start_daemon, tiny_checkpoint, tmp_path, device, reference):
    other = make_checkpoint(tmp_path / "other", seed=5)
    pool = start_daemon(
        "--model", tiny_checkpoint, "--model", other, "--dtype", "f32", device=twice(device)
    )
    expected = {"tiny": reference.greedy([3], 20), "other": Reference(other).greedy([3], 20)}
    names = ["tiny", "other", "other"] * 5
    calls = [{"model": name, "prompt": [3], "max_tokens": 20, **GREEDY} for name in names]
    replies = together(pool, "generate", calls)
    assert [reply["tokens"] for reply in replies] == [expected[name] for name in names]
    with pool.client() as client:
        assert len(client.info().devices) == 2
        assert "tiny, other" in refusal(client, "not_found", model="third")
