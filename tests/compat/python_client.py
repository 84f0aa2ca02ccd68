"""The public names of the Python package, and how each may be called."""

import dis
import inspect
from collections.abc import Callable
from inspect import Parameter
from types import ModuleType
from typing import Any, is_typeddict

from tests.compat.facts import IN_ORDER, MAY_BE, MUST_HAVE, TUNING, Facts

# Programs get the other classes from the client, and never make them.
_CONSTRUCTED = ("Client", "AsyncClient", "Error")
_INTERNAL = ("from_wire", "__del__", "__repr__", "__reduce__")


def _function(function: Callable[..., Any]) -> Facts:
    everything = inspect.signature(function).parameters.values()
    parameters = [each for each in everything if each.name not in ("self", "cls")]
    marks = {Parameter.VAR_POSITIONAL: "*", Parameter.VAR_KEYWORD: "**"}
    named = [each for each in parameters if each.kind not in marks]

    by_position = [each for each in parameters if each.kind <= Parameter.VAR_POSITIONAL]
    by_name = [each for each in parameters if each.kind >= Parameter.KEYWORD_ONLY]
    by_name += [each for each in named if each.kind == Parameter.POSITIONAL_OR_KEYWORD]
    optional = [each for each in named if each.default is not each.empty]
    extras = {
        IN_ORDER: [marks.get(each.kind, each.name) for each in by_position],
        MAY_BE: [marks.get(each.kind, each.name) for each in by_name],
        "defaults": {each.name: repr(each.default) for each in optional if each.name not in TUNING},
    }
    return {
        "is": "async def" if inspect.iscoroutinefunction(function) else "def",
        MUST_HAVE: [each.name for each in named if each.default is each.empty],
    } | {key: fact for key, fact in extras.items() if fact}


def _own_members(cls: type) -> Facts:
    facts: Facts = {}
    for name, member in vars(cls).items():
        function = inspect.unwrap(getattr(member, "__func__", member))
        is_function = inspect.isfunction(function)
        # What dataclass generates differs from one Python to the next.
        is_written = is_function and function.__module__ == cls.__module__
        is_written = is_written and not function.__code__.co_filename.startswith("<")
        if name == "__init__" and is_function:
            steps = dis.get_instructions(function)
            stored = [step.argval for step in steps if step.opname == "STORE_ATTR"]
            facts |= {each: "attribute" for each in stored if not each.startswith("_")}
        if name in _INTERNAL or (name == "__init__" and cls.__name__ not in _CONSTRUCTED):
            continue
        if not name.startswith("_") or (name.endswith("__") and is_written):
            facts[name] = _function(function) if is_function else "attribute"
    return facts


def _class(cls: type, package: str) -> Facts:
    if is_typeddict(cls):
        return {MUST_HAVE: sorted(cls.__required_keys__), MAY_BE: list(cls.__annotations__)}
    facts: Facts = {}
    for base in reversed(cls.__mro__):
        if base.__module__.partition(".")[0] == package:
            facts |= _own_members(base)
    if issubclass(cls, BaseException):
        facts["caught as"] = {MAY_BE: [base.__name__ for base in cls.__mro__[:-1]]}
    return dict(sorted(facts.items()))


def package_facts(package: ModuleType) -> Facts:
    def facts_of(value: Any) -> Facts:
        if inspect.isclass(value):
            return _class(value, package.__name__)
        return _function(value) if inspect.isfunction(value) else {}

    return {name: facts_of(getattr(package, name)) for name in package.__all__}
