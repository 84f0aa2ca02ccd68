"""The openai package, against SmolLM2."""

import openai
import pytest

from tests.clients.questions import CAPITAL, FORECAST, PERSON, WEATHER, Person, Place
from tests.support.published import SMOLLM2

CHAT = {"model": SMOLLM2, "temperature": 0, "max_completion_tokens": 48}
RESPONSE = {"model": SMOLLM2, "temperature": 0, "max_output_tokens": 48}
TOOL = openai.pydantic_function_tool(Place, name="get_weather")


def asking(question):
    return [{"role": "user", "content": question}]


def test_a_chat_whole_and_streamed(api):
    whole = api.chat.completions.create(**CHAT, messages=asking(CAPITAL), store=False)
    with api.chat.completions.stream(**CHAT, messages=asking(CAPITAL)) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta"]

    assert "Paris" in whole.choices[0].message.content
    assert "".join(pieces) == whole.choices[0].message.content


def test_a_chat_is_parsed_into_a_model(api):
    reply = api.chat.completions.parse(**CHAT, messages=asking(PERSON), response_format=Person)
    assert reply.choices[0].message.parsed == Person(name="Ada", age=36)


@pytest.mark.parametrize("streams", [False, True])
def test_a_tool_loop_in_a_chat(api, streams):
    def turn(**more):
        if not streams:
            return api.chat.completions.parse(**CHAT, messages=messages, tools=[TOOL], **more)
        with api.chat.completions.stream(**CHAT, messages=messages, tools=[TOOL], **more) as stream:
            return stream.get_final_completion()

    messages = asking(WEATHER)
    choice = turn(tool_choice="required", parallel_tool_calls=False).choices[0]
    (call,) = choice.message.tool_calls
    messages += [choice.message, {"role": "tool", "tool_call_id": call.id, "content": FORECAST}]

    assert choice.finish_reason == "tool_calls"
    assert call.function.parsed_arguments == Place(city="Paris")
    assert "sunny" in turn().choices[0].message.content


def test_a_response_whole_and_streamed(api):
    whole = api.responses.create(**RESPONSE, instructions="Be brief.", input=CAPITAL)
    events = list(
        api.responses.create(**RESPONSE, instructions="Be brief.", input=CAPITAL, stream=True)
    )

    assert "Paris" in whole.output_text
    assert "".join(e.delta for e in events if e.type.endswith("text.delta")) == whole.output_text


def test_a_response_is_parsed_into_a_model(api):
    with api.responses.stream(**RESPONSE, input=PERSON, text_format=Person) as stream:
        assert stream.get_final_response().output_parsed == Person(name="Ada", age=36)


def test_a_tool_loop_in_responses(api):
    items = asking(WEATHER)
    first = api.responses.parse(
        **RESPONSE,
        input=items,
        tools=[TOOL],
        tool_choice={"type": "function", "name": "get_weather"},
    )
    (call,) = first.output
    items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": FORECAST}]

    assert call.parsed_arguments == Place(city="Paris")
    assert "sunny" in api.responses.parse(**RESPONSE, input=items, tools=[TOOL]).output_text
