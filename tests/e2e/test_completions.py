"""/v1/completions, against what RPC gives for the same call."""

import numpy as np
import openai
import pytest

from tests.support.checkpoints import make_checkpoint
from tests.support.http import HTTP, Http
from tests.support.reference import Reference, log_softmax
from tests.support.texts import AWKWARD

GREEDY = {"temperature": 0, "ignore_eos": True}
LISTS = ["tokens", "token_logprobs", "top_logprobs", "text_offset"]


def choice_of(web, **fields):
    (choice,) = web.complete(**fields).result["choices"]
    return choice


def joined(events, index):
    """One choice of a stream, put together."""
    parts = [part for event in events for part in event["choices"] if part["index"] == index]
    assert [part["finish_reason"] is None for part in parts] == [True] * (len(parts) - 1) + [False]
    return parts[-1] | {
        "text": "".join(part["text"] for part in parts),
        "logprobs": {key: [x for part in parts for x in part["logprobs"][key]] for key in LISTS},
    }


def assert_same_choice(got, expected):
    assert got | {"logprobs": None} == expected | {"logprobs": None}
    for key in ("tokens", "text_offset"):
        assert got["logprobs"][key] == expected["logprobs"][key]
    values = [choice["logprobs"]["token_logprobs"] for choice in (got, expected)]
    assert values[0] == pytest.approx(values[1], abs=1e-3)


def test_a_completion_has_openais_form(web, client):
    result = web.complete(model="tiny", prompt="Hello", **GREEDY).result
    expected = client.generate("Hello", max_tokens=16, **GREEDY)

    assert result.pop("id").startswith("cmpl-")
    assert result.pop("created") > 1.7e9
    assert result == {
        "object": "text_completion",
        "model": "tiny",
        "choices": [
            {"index": 0, "text": expected.text, "logprobs": None, "finish_reason": "length"}
        ],
        "usage": {
            "prompt_tokens": expected.prompt_tokens,
            "completion_tokens": 16,
            "total_tokens": expected.prompt_tokens + 16,
        },
    }


@pytest.mark.parametrize(
    ("prompt", "prompts"),
    [
        ("one", ["one"]),
        (["one", "", "three"], ["one", "", "three"]),
        ([5, 6, 7], [[5, 6, 7]]),
        ([[5, 6], [7]], [[5, 6], [7]]),
        (None, [""]),
    ],
)
def test_each_form_of_prompt_gets_n_choices_in_order(web, client, prompt, prompts):
    options = {"max_tokens": 5, "ignore_eos": True}
    result = web.complete(prompt=prompt, n=2, seed=9, return_token_ids=True, **options).result
    expected = [client.generate(one, seed=9 + i, **options) for one in prompts for i in range(2)]

    assert [(c["index"], c["text"], c["token_ids"]) for c in result["choices"]] == [
        (index, one.text, one.tokens) for index, one in enumerate(expected)
    ]
    assert result["usage"]["prompt_tokens"] == sum(one.prompt_tokens for one in expected[::2])
    assert result["usage"]["completion_tokens"] == 5 * len(expected)


def test_more_prompts_than_run_at_once(web, client):
    prompts = [[i % 600, i // 600] for i in range(700)]
    result = web.complete(prompt=prompts, max_tokens=0, echo=True, logprobs=0).result

    assert [choice["index"] for choice in result["choices"]] == list(range(700))
    for i in (0, 255, 256, 699):
        got = result["choices"][i]["logprobs"]["token_logprobs"]
        assert got == pytest.approx(client.score(prompts[i]).logprobs, abs=1e-3)


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"top_p": 0.5, "top_k": -1}, {"top_p": 0.5}),
        ({"top_k": 3, "min_p": 0.1, "temperature": 2}, None),
        ({"repetition_penalty": 1.5, "frequency_penalty": 1, "presence_penalty": -1}, None),
        ({"logit_bias": {"7": 100, "8": -100}}, {"logit_bias": [[7, 100], [8, -100]]}),
        ({"seed": -1}, {"seed": 2**64 - 1}),
        ({"max_completion_tokens": 3}, {"max_tokens": 3}),
        ({"best_of": 1, "user": "u", "suffix": "", "stop": [], "unheard_of": None}, {}),
        ({"logprobs": None, "stream": None, "stream_options": None, "n": None}, {}),
    ],
)
def test_fields_mean_what_they_do_over_rpc(web, client, fields, options):
    base = {"prompt": "Hello", "seed": 3, "max_tokens": 12, "ignore_eos": True}
    expected = client.call("generate", **base | (fields if options is None else options))

    assert choice_of(web, **base | fields, return_token_ids=True)["token_ids"] == expected["tokens"]


def test_a_stop_string_and_the_end_token_both_finish_with_stop(web, client):
    letter, end = client.tokenize("a").tokens[0], client.info().models[0]["eos_token"]
    stopped = choice_of(web, logit_bias={letter: 100}, stop="aaa")
    ended = choice_of(web, prompt="Hi", logit_bias={end: 100}, logprobs=0)

    assert (stopped["text"], stopped["finish_reason"]) == ("", "stop")
    assert (ended["text"], ended["finish_reason"]) == ("", "stop")
    assert ended["logprobs"]["tokens"] == ["<|endoftext|>"]


@pytest.mark.parametrize("as_ids", [False, True])
def test_echo_scores_a_prompt_however_awkward(web, client, as_ids):
    texts = [text for text in AWKWARD if text]
    prompts = [client.tokenize(text).tokens if as_ids else text for text in texts]
    result = web.complete(prompt=prompts, echo=True, logprobs=20, max_tokens=0).result

    for text, choice in zip(texts, result["choices"], strict=True):
        score, got = client.score(text), choice["logprobs"]
        assert choice["text"] == text
        assert got["token_logprobs"] == pytest.approx(score.logprobs, abs=1e-3)
        assert got["text_offset"] == [start for start, _ in score.offsets]
        assert got["top_logprobs"][0] is None
        assert all(len(top) in (20, 21) for top in got["top_logprobs"][1:])


def test_a_token_that_is_no_whole_character_is_spelled_as_bytes(web):
    tokens = choice_of(web, prompt="a\U0010ffff", echo=True, logprobs=0, max_tokens=0)["logprobs"]
    assert "".join(tokens["tokens"]).replace("bytes:", "") == r"a\xf4\x8f\xbf\xbf"


def test_the_likeliest_token_equals_the_best_of_its_top_logprobs(web, client):
    prompt = [5, *client.generate([5], max_tokens=6, **GREEDY).tokens, 9]
    got = choice_of(web, prompt=[prompt], echo=True, logprobs=1, max_tokens=1, temperature=0)
    values, tops = got["logprobs"]["token_logprobs"], got["logprobs"]["top_logprobs"]

    is_best = [value == max(top.values()) for value, top in zip(values[1:], tops[1:], strict=True)]
    assert is_best == [True] * 6 + [False, True]


def test_an_echoed_prompt_is_not_run_again_for_its_reply(web, client, tiny_checkpoint):
    prompts = np.random.default_rng(77).integers(600, size=(3, 200)).tolist()
    before = client.info().stats["prompt_tokens"]
    result = web.complete(prompt=prompts, echo=True, logprobs=0, max_tokens=1, **GREEDY).result

    assert client.info().stats["prompt_tokens"] - before == 3 * 200
    for prompt, choice in zip(prompts, result["choices"], strict=True):
        best = log_softmax(Reference(tiny_checkpoint).logits(prompt))[-1].max()
        assert choice["logprobs"]["token_logprobs"][-1] == pytest.approx(best, abs=1e-3)


@pytest.mark.parametrize("rule", [{}, {"regex": "[a-z]{40}"}], ids=["free", "constrained"])
def test_an_echo_that_takes_many_steps_streams_whole(start_daemon, tiny_checkpoint, rule):
    flags = ["--dtype", "f32", "--step-tokens", 64, "--max-batch", 8]
    daemon = start_daemon("--model", tiny_checkpoint, *flags, *HTTP)
    prompt = np.random.default_rng(77).integers(600, size=200).tolist()
    settings = {"max_tokens": 5, "temperature": 0}
    with Http(daemon) as web, daemon.client() as client:
        fields = {
            "echo": True,
            "logprobs": 2,
            "n": 2,
            "stream": True,
            "structured_outputs": rule or None,
        }
        events = web.complete(prompt=prompt, **fields, **settings).events[:-1]
        reply = client.generate(prompt, logprobs=True, **settings, **rule)
        expected = client.score(prompt).logprobs[1:] + reply.logprobs
    for index in range(2):
        values = joined(events, index)["logprobs"]["token_logprobs"]
        assert values[1:] == pytest.approx(expected, abs=1e-3)


def test_offsets_count_the_prompt_even_without_echo(web, client):
    letter = client.tokenize("a").tokens[0]
    for prompt in ("né 😀", client.tokenize("né 😀").tokens):
        got = choice_of(web, prompt=prompt, logprobs=0, max_tokens=3, logit_bias={letter: 100})
        assert got["logprobs"]["text_offset"] == [4, 5, 6]


@pytest.mark.parametrize("echo", [False, True])
def test_a_stream_adds_up_to_the_whole_response(web, echo):
    fields = {"prompt": ["a\u2028b", "Привет"], "n": 2, "seed": 1, "logprobs": 2, "echo": echo}
    whole = web.complete(**fields, max_tokens=40).result
    *events, usage, done = web.complete(
        **fields, max_tokens=40, stream=True, stream_options={"include_usage": True}
    ).events

    assert (usage["choices"], usage["usage"], done) == ([], whole["usage"], "[DONE]")
    assert all(event["usage"] is None and event["id"] == usage["id"] for event in events)
    for index, choice in enumerate(whole["choices"]):
        assert_same_choice(joined(events, index), choice)


def test_usage_is_in_a_stream_only_if_asked_for(web):
    plain = web.complete(stream=True, **GREEDY).events
    running = web.complete(stream=True, stream_options={"continuous_usage_stats": True}, **GREEDY)
    counts = [event["usage"]["completion_tokens"] for event in running.events[:-1]]

    assert all(event["choices"] and "usage" not in event for event in plain[:-1])
    assert counts == sorted(counts)
    assert counts[-1] == 16


def test_a_stream_is_never_obfuscated(web):
    without = web.complete(stream=True, stream_options={"include_obfuscation": False})
    asked = web.complete(stream=True, stream_options={"include_obfuscation": True})

    assert without.events[-1] == "[DONE]"
    assert asked.failure[:2] == (400, "unsupported")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"model": "other"}, 404, "'other'"),
        ({"messages": []}, 400, "unknown argument 'messages'"),
        ({"prompt": []}, 400, "empty list"),
        ({"prompt": 5}, 400, "prompt is 5"),
        ({"prompt": ["a", 5]}, 400, "prompt 1: prompt is 5"),
        ({"prompt": [1, "a"]}, 400, "prompt[1] has a string"),
        ({"prompt": [[1], [601]]}, 400, "prompt 1: prompt has token id 601"),
        ({"prompt": [1] * 257}, 400, "prompt has 257 tokens"),
        ({"prompt": [1] * 9000, "echo": True, "logprobs": 1}, 400, "prompt has 9,000 tokens"),
        ({"prompt": [1] * 256}, 400, "all that tiny holds"),
        ({"prompt": ["a"] * 33, "n": 128}, 400, "max_open_calls"),
        ({"max_tokens": -1}, 400, "max_tokens is -1"),
        ({"temperature": "hot"}, 400, "temperature is a string"),
        ({"n": 0}, 400, "from 1 to 128"),
        ({"logprobs": 21}, 400, "from 0 to 20"),
        ({"logprobs": True}, 400, "logprobs is a boolean"),
        ({"seed": 1.5}, 400, "seed is 1.5"),
        ({"logit_bias": [1]}, 400, "logit_bias is a list"),
        ({"logit_bias": {"the": 1}}, 400, "the key 'the'"),
        ({"logit_bias": {"9" * 30: 1}}, 400, "expected a token id"),
        ({"logit_bias": {"1": "x"}}, 400, "for token id 1"),
        ({"logit_bias": {"601": 1}}, 400, "token id 601"),
        ({"stream_options": {"x": 1}}, 400, "stream_options: unknown argument 'x'"),
        ({"best_of": 2}, 400, "best_of must equal n"),
        ({"suffix": "x"}, 400, "suffix"),
        ({"echo": True, "truncate": "left"}, 400, "echo cannot be used with truncate"),
    ],
)
def test_bad_fields_get_a_status_that_is_not_retried(web, fields, status, cause, stream):
    got, _, message = web.complete(**fields, stream=stream).failure
    assert got == status
    assert cause in message


def test_a_long_prompt_can_be_truncated_and_a_full_one_scored(web):
    cut = web.complete(prompt=[1] * 900, truncate="left", max_tokens=6, logprobs=0, **GREEDY)
    full = choice_of(web, prompt=[1] * 256, echo=True, logprobs=0, max_tokens=0)

    assert cut.result["usage"] == {
        "prompt_tokens": 250,
        "completion_tokens": 6,
        "total_tokens": 256,
    }
    assert len(full["logprobs"]["token_logprobs"]) == 256


def test_a_model_without_a_tokenizer_takes_and_gives_ids(start_daemon, tmp_path):
    daemon = start_daemon("--model", make_checkpoint(tmp_path / "bare", tokenizer=None), *HTTP)

    with Http(daemon) as web:
        got = choice_of(web, prompt=[3, 4], echo=True, logprobs=0, return_token_ids=True, **GREEDY)
        assert got["text"] == ""
        assert got["logprobs"]["tokens"] == [f"token_id:{i}" for i in [3, 4, *got["token_ids"]]]
        assert web.complete(prompt="text").failure[:2] == (400, "unsupported")
        assert web.get("/tokenizer_info").failure[:2] == (400, "unsupported")


@pytest.mark.filterwarnings("ignore:deprecated")
def test_the_official_client(web, client):
    expected = client.generate("Hello", max_tokens=8, temperature=0)
    call = {"model": "tiny", "prompt": "Hello", "max_tokens": 8, "temperature": 0}

    with openai.OpenAI(base_url=f"{web.url}/v1", api_key="unused", max_retries=0) as api:
        whole = api.completions.create(**call, logprobs=2)
        *chunks, last = api.completions.create(
            **call, stream=True, stream_options={"include_usage": True}
        )
        assert [model.id for model in api.models.list()] == [api.models.retrieve("tiny").id]
        with pytest.raises(openai.BadRequestError, match="top_p is 7"):
            api.completions.create(**call, top_p=7)
        with pytest.raises(openai.NotFoundError, match="/v1/completions"):
            api.moderations.create(input="Hello")

    assert whole.choices[0].text == "".join(c.choices[0].text for c in chunks) == expected.text
    assert len(whole.choices[0].logprobs.token_logprobs) == len(expected.tokens)
    assert last.usage == whole.usage
    openai.types.Completion.model_validate(whole.model_dump())


@pytest.mark.parametrize("stop", ["", [""], ["", ""]])
def test_an_empty_stop_string_is_none(web, client, stop):
    args = {"prompt": "Once", "max_tokens": 8, "temperature": 0, "ignore_eos": True}
    text = client.call("generate", **args)["text"]

    assert client.call("generate", stop=stop, **args)["text"] == text
    assert web.complete(stop=stop, **args).result["choices"][0]["text"] == text
    assert client.call("generate", stop=["", text[0], ""], **args)["text"] == ""
