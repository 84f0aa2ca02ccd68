"""What every client asks of SmolLM2. It seldom chooses a tool, so the tests require a call."""

from typing import Literal

from pydantic import BaseModel

CAPITAL = "What is the capital of France?"
WEATHER = "What is the weather in Paris?"
PERSON = "Give the name and the age in JSON: Ada is 36 years old."
FORECAST = "It is sunny in Paris, and 21 degrees."


class Person(BaseModel):
    name: str
    age: int


class Place(BaseModel):
    """Gives the weather in a city."""

    city: Literal["Paris", "Tokyo"]
