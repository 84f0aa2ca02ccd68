"""/v1/chat/completions, against OpenAI's types and what RPC gives for the same call."""

import json

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from tests.support import chats
from tests.support.chats import HERMES_CALL, THOUGHT, TOOLS, ZURICH, scripted, user
from tests.support.http import Http, over_http
from tests.support.metrics import scrape, total
from tests.support.openai_types import assert_has_type
from tests.support.together import together

HELLO = {"model": "hermes", "messages": [user("Hello")]}
TWO_CALLS = [*THOUGHT, "So: ", *HERMES_CALL, '<tool_call>{"name": "clock"}</tool_call>']
ADDITIONS = ["reasoning_content"]
SCHEMA = {"properties": {"b": {"const": None}, "a": {"const": "é"}}, "required": ["b", "a"]}


@pytest.fixture
def web(chat_daemon):
    with Http(chat_daemon) as connected:
        yield connected


def chat(web, **fields):
    return web.post("/v1/chat/completions", HELLO | fields)


def message_of(web, **fields):
    return chat(web, **fields).result["choices"][0]["message"]


def joined(events, index):
    """One choice of a stream, put together as a client does."""
    first, *parts = [part for each in events for part in each["choices"] if part["index"] == index]
    message = first["delta"] | {"refusal": None}
    for delta in (part["delta"] for part in parts):
        for key in delta.keys() - {"tool_calls"}:
            message[key] = message.get(key, "") + delta[key]
        for piece in delta.get("tool_calls", []):
            calls = message.setdefault("tool_calls", [])
            if (place := piece.pop("index")) == len(calls):
                calls.append(piece)
            else:
                (more,) = piece.values()
                assert more.keys() == {"arguments"}
                calls[place]["function"]["arguments"] += more["arguments"]
    assert not any(part["finish_reason"] for part in [first, *parts[:-1]])
    tokens = [each["token"] for part in parts for each in part["logprobs"]["content"]]
    return message, tokens, parts[-1]["finish_reason"]


def test_choices_are_those_of_rpc(web, chat_daemon):
    options = {"max_tokens": 6, "ignore_eos": True, "top_k": 50, "top_logprobs": 2}
    result = chat(web, n=2, seed=4, logprobs=True, return_token_ids=True, **options).result
    expected = together(chat_daemon, "chat", [HELLO | options | {"seed": s} for s in (4, 5)])

    assert_has_type(ChatCompletion, result, ["token_ids"])
    assert result["usage"]["total_tokens"] == expected[0]["prompt_tokens"] + 12
    for choice, one in zip(result["choices"], expected, strict=True):
        entries = choice["logprobs"]["content"]
        assert (choice["token_ids"], choice["finish_reason"]) == (one["tokens"], "length")
        assert choice["message"] == {"role": "assistant", "refusal": None, "content": one["text"]}
        assert [each["logprob"] for each in entries] == pytest.approx(one["logprobs"], abs=1e-3)
        assert all(len(each["top_logprobs"]) == 2 for each in entries)


def test_a_long_list_of_logprobs_is_whole(web):
    fields = {"n": 2, "top_logprobs": 20, "max_tokens": 100, "min_tokens": 100, "seed": 1}
    response = chat(web, **fields, return_token_ids=True)

    assert len(response.body) > 200_000
    for choice in response.result["choices"]:
        assert [len(each["top_logprobs"]) for each in choice["logprobs"]["content"]] == [20] * 100


def test_reasoning_text_and_calls_are_apart(web):
    result = chat(web, tools=TOOLS, logprobs=True, **over_http(scripted(*TWO_CALLS))).result
    (choice,) = result["choices"]
    message, entries = choice["message"], choice["logprobs"]["content"]

    assert_has_type(ChatCompletion, result, ADDITIONS)
    assert (message["reasoning_content"], message["content"]) == ("Hm, é.", "So:")
    assert [call["function"] for call in message["tool_calls"]] == [
        {"name": "weather", "arguments": ZURICH},
        {"name": "clock", "arguments": "{}"},
    ]
    assert choice["finish_reason"] == "tool_calls"
    assert result["usage"]["completion_tokens_details"] == {"reasoning_tokens": 3}
    assert [each["token"] for each in entries] == TWO_CALLS
    assert [bytes(each["bytes"]).decode() for each in entries] == TWO_CALLS


def test_a_message_that_only_calls_has_no_content_and_can_be_sent_back(web):
    message = message_of(web, tools=TOOLS, **over_http(scripted(*HERMES_CALL)))
    answer = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Rain"}
    ids = web.post("/tokenize", HELLO | {"messages": [user("Hi"), message, answer]}).result
    prompt = web.post("/detokenize", {"model": "hermes", "tokens": ids["tokens"]}).result["prompt"]

    assert message["content"] is None
    assert f'"arguments": {ZURICH}}}' in prompt
    assert prompt.endswith("Rain<|end|>\n<|turn|>assistant\n")


@pytest.mark.parametrize("script", [TWO_CALLS, None])
def test_a_stream_adds_up_to_the_whole_response(web, script):
    fields = {"n": 3, "seed": 1, "logprobs": True, "max_tokens": 20, "tools": TOOLS}
    fields |= over_http(scripted(*script)) if script else {}
    whole = chat(web, **fields, cache_salt="whole").result
    *events, done = chat(
        web, **fields, cache_salt="stream", stream=True, stream_options={"include_usage": True}
    ).events

    for event in events:
        assert_has_type(ChatCompletionChunk, event, ADDITIONS)
    assert [event["choices"][0]["index"] for event in events[:3]] == [0, 1, 2]
    assert (events[-1]["choices"], events[-1]["usage"], done) == ([], whole["usage"], "[DONE]")
    for index, choice in enumerate(whole["choices"]):
        tokens = [each["token"] for each in choice["logprobs"]["content"]]
        assert joined(events, index) == (choice["message"], tokens, choice["finish_reason"])


def test_the_usage_counts_what_the_cache_had(web):
    fields = {"messages": [user("a, b. " * 30)], "max_tokens": 1, "n": 2, "prompt_cache_key": "k"}
    first, second = (chat(web, **fields).result["usage"] for _ in range(2))

    assert first["prompt_tokens_details"] == {"cached_tokens": 0}
    assert 0 < second["prompt_tokens"] - second["prompt_tokens_details"]["cached_tokens"] <= 32
    assert (
        web.post("/tokenize", HELLO | {"messages": fields["messages"]}).result["count"]
        == first["prompt_tokens"]
    )


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/completions"])
@pytest.mark.parametrize(
    ("fields", "read", "expected"),
    [
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {
                        "name": "x",
                        "strict": True,
                        "schema": SCHEMA | {"type": "object"},
                    },
                }
            },
            json.loads,
            {"b": None, "a": "é"},
        ),
        ({"response_format": {"type": "json_object"}, "max_tokens": 1}, lambda text: text[0], "{"),
        ({"structured_outputs": {"json_object": True}, "max_tokens": 1}, lambda text: text[0], "{"),
        ({"structured_outputs": {"json": {"const": [1]}}}, json.loads, [1]),
        ({"structured_outputs": {"json": '{"const": 2}'}}, json.loads, 2),
        (
            {"structured_outputs": {"regex": "a{3}"}, "response_format": {"type": "text"}},
            str,
            "aaa",
        ),
        ({"structured_outputs": {"choice": ["yes"]}}, str, "yes"),
    ],
)
def test_each_way_to_constrain_a_reply(web, path, fields, read, expected):
    start = HELLO if "chat" in path else {"prompt": "Hello"}
    body = start | {"model": "plain", "max_tokens": 200, "seed": 1} | fields
    (choice,) = web.post(path, body).result["choices"]

    assert read(choice["message"]["content"] if "chat" in path else choice["text"]) == expected


@pytest.mark.parametrize("variables", [None, {}, {"other": 1}])
def test_no_effort_turns_reasoning_off(web, variables):
    fields = over_http(scripted(*THOUGHT)) | {"chat_template_kwargs": variables}

    assert "reasoning_content" in message_of(web, **fields, reasoning_effort="medium")
    assert "reasoning_content" not in message_of(web, **fields, reasoning_effort="none")


def test_fields_that_cannot_change_the_answer_are_accepted(web):
    fields = {"seed": 1, "max_completion_tokens": 5}
    harmless = {"store": True, "metadata": {"a": "b"}, "user": "u", "service_tier": "auto"}
    harmless |= {"modalities": ["text"], "verbosity": "medium", "functions": [], "audio": None}

    assert message_of(web, **fields, **harmless) == message_of(web, **fields)


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"messages": None}, "messages", "is required"),
        ({"messages": [user("a"), user([IMAGE])]}, "messages[1].content[0]", "image_url"),
        ({"messages": [user("a, " * 2000)]}, "messages", "Shorten"),
        (
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "x"}}},
            "tool_choice",
            "'x'",
        ),
        ({"top_logprobs": 21}, "top_logprobs", "from 0 to 20"),
        ({"prompt": "a"}, "prompt", "unknown"),
        ({"modalities": ["text", "audio"]}, "modalities", "only text"),
        ({"functions": [{"name": "f"}]}, "functions", "tools"),
        ({"web_search_options": {}}, "web_search_options", "no tools"),
        ({"reasoning_effort": "high"}, "reasoning_effort", "'none'"),
        ({"guided_choice": ["a"]}, "guided_choice", "structured_outputs.choice"),
        ({"response_format": {"type": "xml"}}, "response_format", "'json_object'"),
        ({"response_format": {"type": "json_schema"}}, "response_format", "must have a schema"),
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"schema": {"uniqueItems": True}},
                }
            },
            "response_format",
            "uniqueItems",
        ),
        ({"structured_outputs": {"choice": []}}, "structured_outputs", "exactly one"),
        ({"structured_outputs": {"regex": "("}}, "structured_outputs", "not closed"),
        ({"structured_outputs": {"grammar": "a"}}, "structured_outputs", "grammar is set"),
        (
            {"structured_outputs": {"regex": "a"}, "response_format": {"type": "json_object"}},
            "response_format",
            "structured_outputs",
        ),
    ],
)
def test_a_bad_request_names_its_field(web, fields, param, cause, stream):
    refused = chat(web, **fields, stream=stream)

    assert (refused.status, refused.json["error"]["param"]) == (400, param)
    assert cause in refused.failure[2]


def test_a_model_without_a_template_says_what_to_do(daemon):
    with Http(daemon) as web:
        refused = chat(web, model="tiny")

    assert (refused.status, refused.json["error"]["param"]) == (400, "model")
    assert "--chat-template" in refused.failure[2]


def test_the_tokenizer_routes_know_the_template(web):
    whole = web.post("/tokenize", HELLO).result["tokens"]
    bare = web.post("/tokenize", HELLO | {"add_generation_prompt": False}).result["tokens"]

    assert whole[: len(bare)] == bare != whole
    assert web.post("/tokenize", HELLO | {"prompt": "a"}).status == 400
    assert web.post("/tokenize", {"prompt": "a", "tools": TOOLS}).json["error"]["param"] == "tools"
    assert web.get("/tokenizer_info?model=hermes").result["chat_template"] == chats.HERMES


def test_the_metrics_count_reasoning_calls_and_constraints(web):
    before = scrape(web)
    chat(web, tools=TOOLS, **over_http(scripted(*TWO_CALLS)))
    chat(web, model="plain", structured_outputs={"choice": ["a"]})
    after = scrape(web)

    def gain(name, **labels):
        return total(after, name, **labels) - total(before, name, **labels)

    assert gain("method_inputs_total", method="chat") == gain("tool_calls_total") == 2
    assert (gain("reasoning_tokens_total"), gain("constrained_calls_total")) == (3, 1)
