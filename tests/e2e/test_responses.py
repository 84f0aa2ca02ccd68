"""/v1/responses, against OpenAI's types and the same request as a chat completion."""

import json
import signal

import pytest
from openai.types import responses

from tests.support import chats
from tests.support.chats import HERMES_CALL, THOUGHT, TOOLS, ZURICH, assistant, scripted, user
from tests.support.http import HTTP, Http, over_http
from tests.support.openai_types import assert_has_type

FUNCTIONS = [{"type": "function", **each["function"], "strict": False} for each in TOOLS]
EVERYTHING = [*THOUGHT, "So: ", *HERMES_CALL, '<tool_call>{"name": "clock"}</tool_call>']
LOGPROBS = {"include": ["message.output_text.logprobs"], "top_logprobs": 1}


@pytest.fixture
def web(chat_daemon):
    with Http(chat_daemon) as connected:
        yield connected


def respond(web, **fields):
    return web.post("/v1/responses", {"model": "hermes", "input": "Hello"} | fields)


def text_of(item):
    return item["arguments"] if "arguments" in item else item["content"][0]["text"]


def outline(response):
    return [(item["type"], text_of(item), item["status"]) for item in response["output"]]


def check_event(event):
    """Its class is named for its type. A delta has the same logprobs as a part, with `bytes`."""
    words = event["type"].replace("output_text", "text").replace("_", ".").split(".")
    kind = getattr(responses, "".join(map(str.title, words)) + "Event")
    assert_has_type(kind, event, ["bytes", "store"])


def replay(events):
    """The items as a client builds them from the events, each of which must come in its turn."""
    items, steps = [], []
    for event in events[2:-1]:
        step = event["type"].removeprefix("response.")
        if step == "output_item.added":
            item, text, tokens, steps = event["item"], "", [], []
            assert item["status"] == "in_progress" and not item.get("arguments")
        elif step.endswith(".delta"):
            text += event["delta"]
            tokens += event.get("logprobs", [])
        elif step.endswith(("text.done", "arguments.done")):
            assert event.get("text", event.get("arguments")) == text
            assert event.get("logprobs", [])[: len(tokens)] == tokens
        assert (event["output_index"], event.get("item_id", item["id"])) == (len(items), item["id"])
        steps += [] if step.endswith(".delta") else [step.rpartition(".")[2]]
        if step == "output_item.done":
            levels = 1 if item["type"] == "function_call" else 2
            assert steps == ["added"] * levels + ["done"] * (levels + 1)
            assert text_of(event["item"]) == text
            items.append(event["item"])
    return items


def test_a_response_has_openais_form(web):
    repeated = {"instructions": "Be brief.", "metadata": {"a": "b"}, "tools": FUNCTIONS}
    result = respond(web, **repeated, **LOGPROBS, **over_http(scripted(*EVERYTHING))).result
    usage = result["usage"]

    assert_has_type(responses.Response, result, ["store"])
    assert result.items() >= (repeated | {"status": "completed", "temperature": 0}).items()
    assert outline(result) == [
        ("reasoning", "Hm, é.", "completed"),
        ("message", "So:", "completed"),
        ("function_call", ZURICH, "completed"),
        ("function_call", "{}", "completed"),
    ]
    assert len({item["id"] for item in result["output"]}) == 4
    assert [each["token"] for each in result["output"][1]["content"][0]["logprobs"]] == EVERYTHING[
        3:
    ]
    assert (usage["output_tokens"], usage["output_tokens_details"]) == (
        len(EVERYTHING) + 1,
        {"reasoning_tokens": 3},
    )


@pytest.mark.parametrize(
    ("script", "limit", "status"),
    [
        (EVERYTHING, None, "completed"),
        (EVERYTHING, 2, "incomplete"),
        (EVERYTHING, 9, "incomplete"),
        (HERMES_CALL, None, "completed"),
        ([], None, "completed"),
        ([], 0, "incomplete"),
    ],
)
def test_a_stream_adds_up_to_the_whole_response(web, script, limit, status):
    fields = {"tools": FUNCTIONS, "max_output_tokens": limit, **over_http(scripted(*script))}
    whole = respond(web, **fields).result
    events = respond(web, **fields, **LOGPROBS, stream=True).named_events
    last = events[-1]["response"]

    for event in events:
        check_event(event)
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert [event["type"] for event in (*events[:2], events[-1])] == [
        f"response.{name}" for name in ("created", "in_progress", status)
    ]
    assert replay(events) == last["output"]
    assert outline(last) == outline(whole)
    assert last["status"] == whole["status"] == whole["output"][-1]["status"] == status


def test_long_lists_of_logprobs_are_whole(web):
    """Each list is written in several parts."""
    options = {"top_logprobs": 20, "min_tokens": 60, "logit_bias": {chats.IDS["weather"]: 100}}
    fields = LOGPROBS | options | {"max_output_tokens": 60}
    whole = respond(web, **fields).result
    events = respond(web, **fields, stream=True).named_events

    assert replay(events) == events[-1]["response"]["output"]
    for response in (whole, events[-1]["response"]):
        entries = response["output"][0]["content"][0]["logprobs"]
        assert len(json.dumps(entries)) > 64 << 10
        assert [(each["token"], len(each["top_logprobs"])) for each in entries] == [
            ("weather", 20)
        ] * 60


def test_text_after_a_call_is_not_lost(web):
    fields = {"tools": FUNCTIONS, **over_http(scripted("So: ", *HERMES_CALL, "weather"))}
    events = respond(web, **fields, stream=True).named_events

    def text(items):
        return "".join(text_of(item) for item in items if item["type"] == "message")

    assert text(replay(events)) == text(respond(web, **fields).result["output"])
    assert text(replay(events)).endswith("weather")


def test_items_mean_what_the_messages_of_a_chat_do(web):
    earlier = respond(web, tools=FUNCTIONS, **over_http(scripted(*EVERYTHING))).result["output"]
    ids = [item["call_id"] for item in earlier[2:]]
    results = ["Rain", [{"type": "input_text", "text": "Noon"}]]
    items = [{"type": "message", **user([{"type": "input_text", "text": "Hi"}])}, *earlier]
    items += [
        {"type": "function_call_output", "call_id": id, "output": result}
        for id, result in zip(ids, results, strict=True)
    ]
    calls = [
        {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}
        for id, name, arguments in zip(ids, ("weather", "clock"), (ZURICH, "{}"), strict=True)
    ]
    messages = [{"role": "system", "content": "Be brief."}, user("Hi")]
    messages += [assistant("So:", reasoning_content="Hm, é.", tool_calls=calls)]
    messages += [
        {"role": "tool", "tool_call_id": id, "content": result}
        for id, result in zip(ids, ("Rain", "Noon"), strict=True)
    ]
    options = {"model": "hermes", "seed": 1, "min_tokens": 8, "top_logprobs": 1}

    got = respond(
        web, input=items, instructions="Be brief.", tools=FUNCTIONS, max_output_tokens=8, **options
    ).result
    expected = web.post(
        "/v1/chat/completions", options | {"messages": messages, "tools": TOOLS, "max_tokens": 8}
    ).result

    assert got["usage"]["input_tokens"] == expected["usage"]["prompt_tokens"]
    assert text_of(got["output"][-1]) == expected["choices"][0]["message"]["content"]


def test_a_format_and_a_chosen_tool_are_enforced(web):
    quiet = {"reasoning": {"effort": "none", "summary": "auto"}, "seed": 1}
    form = {"type": "json_schema", "name": "x", "strict": True, "schema": {"const": {"a": None}}}
    (message,) = respond(web, text={"format": form}, **quiet).result["output"]
    (call,) = respond(
        web, tools=FUNCTIONS, tool_choice={"type": "function", "name": "clock"}, **quiet
    ).result["output"]

    assert json.loads(text_of(message)) == {"a": None}
    assert (call["name"], json.loads(call["arguments"]).keys()) == ("clock", {"zone"})


IMAGE = {"type": "input_image", "image_url": "data:,"}


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"input": None}, "input", "is required"),
        ({"input": 5}, "input", "a list of items"),
        ({"input": []}, "input", "empty"),
        ({"input": "a, " * 2000}, "input", "Shorten"),
        ({"input": [user("a"), user([IMAGE])]}, "input[1].content[0]", "input_image"),
        ({"input": [{"content": "a"}]}, "input[0].role", "user"),
        ({"input": [{"type": "item_reference", "id": "a"}]}, "input[0]", "none is stored"),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id", "a string"),
        ({"previous_response_id": "resp_1"}, "previous_response_id", "stores nothing"),
        ({"background": True}, "background", "stores nothing"),
        ({"truncation": "auto"}, "truncation", "Shorten"),
        ({"messages": []}, "messages", "unknown"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]", "'web_search'"),
        ({"tools": TOOLS}, "tools[0]", "unknown argument 'function'"),
        ({"tool_choice": "any"}, "tool_choice", "required"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort", "'none'"),
        ({"text": {"verbosity": "low"}}, "text", "verbosity"),
        (
            {"text": {"format": {"type": "json_schema", "schema": {"uniqueItems": True}}}},
            "text",
            "uniqueItems",
        ),
    ],
)
def test_a_bad_request_names_its_field(web, fields, param, cause):
    refused = respond(web, **fields, stream=True)

    assert (refused.status, refused.json["error"]["param"]) == (400, param)
    assert cause in refused.failure[2]


def test_a_late_failure_is_an_error_event(start_daemon, tmp_path, faults):
    folder = chats.make_chat_checkpoint(tmp_path / "plain")
    daemon = start_daemon("--model", folder, "--drain-timeout-ms", 0, *HTTP, **faults.options)

    with Http(daemon) as web:
        with faults.step.stalled(5):
            web.send("POST", "/v1/responses", {"input": "Hi", "stream": True, "ignore_eos": True})
            response = web.connection.getresponse()
            daemon.process.send_signal(signal.SIGTERM)
            daemon.wait_for_log("time is up")
        *earlier, last, _ = response.read().decode().split("\n\n")
    event = json.loads(last.removeprefix("event: error\ndata: "))

    assert_has_type(responses.ResponseErrorEvent, event, ["error"])
    assert event["code"] == event["error"]["code"] == "shutting_down"
    assert event["sequence_number"] == len(earlier)
    assert daemon.wait_for_exit() == 0
