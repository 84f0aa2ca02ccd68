"""LangChain's ChatOpenAI against SmolLM2, through each of OpenAI's two routes."""

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

from tests.clients.questions import CAPITAL, FORECAST, PERSON, WEATHER, Person, Place
from tests.support.published import SMOLLM2


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
def model(request, options):
    return ChatOpenAI(
        model=SMOLLM2, temperature=0, max_tokens=48, use_responses_api=request.param, **options
    )


def test_a_chat_whole_and_streamed(model):
    whole = model.invoke(CAPITAL)

    assert "Paris" in whole.text
    assert whole.usage_metadata["output_tokens"] > 0
    assert "".join(chunk.text for chunk in model.stream(CAPITAL)) == whole.text


@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_structured_output(model, method):
    person = model.with_structured_output(Person, method=method).invoke(PERSON)
    assert person == Person(name="Ada", age=36)


def test_a_tool_loop(model):
    messages = [HumanMessage(WEATHER)]
    first, *rest = model.bind_tools([Place], tool_choice="Place").stream(messages)
    asked = sum(rest, first)
    (call,) = asked.tool_calls
    messages += [asked, ToolMessage(FORECAST, tool_call_id=call["id"])]

    assert (call["name"], call["args"]) == ("Place", {"city": "Paris"})
    assert "sunny" in model.bind_tools([Place]).invoke(messages).text
