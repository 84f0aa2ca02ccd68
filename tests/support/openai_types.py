"""Holds replies to the openai package's types, which are generated from OpenAI's specification."""

from collections.abc import Collection, Iterator
from typing import Any

from pydantic import BaseModel


def _unknown_keys(value: Any) -> Iterator[str]:
    if isinstance(value, BaseModel):
        yield from value.model_extra or {}
        value = [getattr(value, name) for name in type(value).model_fields]
    if isinstance(value, list):
        for item in value:
            yield from _unknown_keys(item)


def assert_has_type(kind: type[BaseModel], value: Any, additions: Collection[str] = ()) -> None:
    """Every field that is required is there, and none is unknown but for the `additions`."""
    assert set(_unknown_keys(kind.model_validate(value, strict=True))) <= set(additions)
