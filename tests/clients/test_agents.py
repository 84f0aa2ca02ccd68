"""The OpenAI Agents SDK against SmolLM2, through each of OpenAI's two routes."""

import asyncio
from typing import Literal

import agents
import openai
import pytest

from tests.clients.questions import CAPITAL, FORECAST, PERSON, WEATHER, Person
from tests.support.published import SMOLLM2

agents.set_tracing_disabled(True)


@pytest.fixture(params=[agents.OpenAIResponsesModel, agents.OpenAIChatCompletionsModel])
def run(request, options):
    async def run_agent(question, streams=False, settings=None, **details):
        async with openai.AsyncOpenAI(**options) as client:
            agent = agents.Agent(
                name="Assistant",
                instructions="You are a helpful assistant.",
                model=request.param(SMOLLM2, client),
                model_settings=agents.ModelSettings(temperature=0, max_tokens=96, **settings or {}),
                **details,
            )
            if not streams:
                return (await agents.Runner.run(agent, question)).final_output
            result = agents.Runner.run_streamed(agent, question)
            async for _ in result.stream_events():
                pass
            return result.final_output

    return lambda *args, **details: asyncio.run(run_agent(*args, **details))


@pytest.mark.parametrize("streams", [False, True])
def test_an_agent_calls_a_tool_and_answers(run, streams):
    cities = []

    @agents.function_tool
    def get_weather(city: Literal["Paris", "Tokyo"]):
        """Gives the weather in a city."""
        cities.append(city)
        return FORECAST

    answer = run(WEATHER, streams, {"tool_choice": "get_weather"}, tools=[get_weather])

    assert cities == ["Paris"]
    assert "sunny" in answer


def test_the_environment_and_a_name_are_enough(options, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", options["base_url"])
    monkeypatch.setenv("OPENAI_API_KEY", options["api_key"])
    settings = agents.ModelSettings(temperature=0)
    agent = agents.Agent(name="Assistant", model="SmolLM2-135M-Instruct", model_settings=settings)

    assert "Paris" in asyncio.run(agents.Runner.run(agent, CAPITAL)).final_output


def test_an_agent_gives_a_typed_result(run):
    assert run(PERSON, output_type=Person) == Person(name="Ada", age=36)
