"""Seeds for the targets that read calls."""

import itertools
from collections.abc import Iterator
from typing import Any

import msgpack

from tests.ops.case import Call, Input, groups
from tests.ops.tensors import Tensor
from tests.support.chats import HERMES_CALL, THOUGHT, TOOLS, assistant, scripted, user
from tests.support.conversations import CONVERSATIONS
from tests.support.wire import request

MAX_BYTES = 32 << 10  # of a tensor, as in targets/op.c
CASES_OF_A_GROUP = 12


def connection() -> Iterator[bytes]:
    auth = request(1000, "auth", token="secret")
    for calls in CONVERSATIONS.values():
        yield auth + b"".join(request(id, name, **args) for id, (name, args) in enumerate(calls))

    stream = request(1, "generate", stream=True, ignore_eos=True, logprobs=True, timeout_ms=50)
    yield auth + stream + request(2, "cancel", id=1) + msgpack.packb([2, "cancel", [{"id": 2}]])
    call = {"id": "a", "function": {"name": "weather", "arguments": "{}"}}
    messages = [user("a"), assistant(None, tool_calls=[call]), {"role": "tool", "content": "b"}]
    chat = {"model": "talker", "messages": messages, "tools": TOOLS[:1]}
    yield auth + request(1, "tokenize", **chat) + request(2, "score", **chat)
    yield auth + request(1, "chat", stream=True, **chat, **scripted(*THOUGHT, *HERMES_CALL))
    yield auth + request(1, "chat", tool_choice="required", max_tokens=16, **chat)
    yield auth + request(1, "info") + request(2, "describe")
    yield auth + msgpack.packb([1, 1, None, None]) + request(1, "ping") + stream[:20]
    yield request(1, "ping") + request(2, "auth", token=b"wrong")


def _small_input(value: Input) -> Any:
    """The target repeats the data to fill the shape."""
    if not isinstance(value, Tensor):
        return value
    data = value.raw.flat[:7].tobytes()
    return {"dtype": value.dtype, "shape": value.shape, "data": data}


def _is_small(call: Call) -> bool:
    sizes = [each.raw.nbytes for each in call.inputs if isinstance(each, Tensor)]
    return len(call.inputs) <= 16 and max(sizes, default=0) <= MAX_BYTES


def op() -> Iterator[bytes]:
    """The small cases of tests/ops. Every op has one before any has two."""
    by_op: dict[str, list[Iterator[Call]]] = {}
    for group in groups():
        if not group.huge:
            cases = filter(_is_small, itertools.islice(group, CASES_OF_A_GROUP))
            by_op.setdefault(group.op, []).append(cases)

    for number, row in enumerate(itertools.zip_longest(*map(_in_turns, by_op.values()))):
        for name, call in zip(by_op, row, strict=True):
            if call:
                inputs = [_small_input(each) for each in call.inputs]
                arguments = {"op": name, "inputs": inputs, "attrs": dict(call.attributes)}
                yield msgpack.packb([arguments, number], default=lambda number: number.item())


def _in_turns(sources: list[Iterator[Call]]) -> Iterator[Call]:
    while sources:
        source = sources.pop(0)
        if call := next(source, None):
            yield call
            sources.append(source)
