"""Peers that go away in set ways, which the Python clients and libtensord must take alike."""

from typing import Any

from tests.support.corpus import failure
from tests.support.mock_daemon import GENERATION, HANG_UP, MockDaemon, Script, chunk

# The chunks, as (text, token), of repeats that do not start with ("a", 1).
STRAY_REPEATS = [[("b", 1)], [("a", 2), ("b", 3)], []]


def hang_up(*_: object) -> list[Any]:
    return [HANG_UP]


def successor(script: Script) -> Script:
    """For a later connection, on which a client first asks whether a daemon is there."""
    return lambda id, method, args: (
        [[1, id, None, "pong"]] if method == "ping" else script(id, method, args)
    )


def methods(peer: MockDaemon) -> list[str]:
    return [method for _, method, _ in peer.received]


def rechunking() -> MockDaemon:
    """Gives token 1 with no text, and hangs up. The repeat has tokens 1 and 2 in one chunk."""

    def second(id: int, *_: object) -> list[Any]:
        return [chunk(id, "ab", 1, tokens=[1, 2], logprobs=[-1, -2]), [1, id, None, GENERATION]]

    return MockDaemon(lambda id, *_: [chunk(id, "", 1, logprobs=[-1]), HANG_UP], successor(second))


def straying(repeat: list[tuple[str, int]]) -> MockDaemon:
    def second(id: int, method: str, _: object) -> list[Any]:
        replies = [*(chunk(id, *each) for each in repeat), [1, id, None, GENERATION]]
        return replies if method == "generate" else []

    return MockDaemon(lambda id, *_: [chunk(id, "a", 1), HANG_UP], successor(second))


def changing_model() -> MockDaemon:
    """The repeat starts as the first attempt did, but another model gives it."""

    def second(id: int, method: str, _: object) -> list[Any]:
        replies = [chunk(id, "a", 1, fingerprint="2"), chunk(id, "b", 2), [1, id, None, GENERATION]]
        return replies if method == "generate" else []

    return MockDaemon(
        lambda id, *_: [chunk(id, "a", 1, fingerprint="1"), HANG_UP], successor(second)
    )


def crashing() -> MockDaemon:
    """Three daemons die of a call. The second connection has none behind it."""
    return MockDaemon(hang_up, hang_up, successor(hang_up), successor(hang_up))


def stopping() -> MockDaemon:
    """Refuses the call after a `generate`, which it then answers "old". The next says "new"."""
    open_calls = []

    def first(id: int, method: str, _: object) -> list[Any]:
        if method == "generate":
            open_calls.append(id)
            return []
        return [failure(id, "shutting_down"), [1, open_calls.pop(), None, "old"]]

    return MockDaemon(first, successor(lambda id, *_: [[1, id, None, "new"]]))


def resuming_chat() -> MockDaemon:
    """Hangs up within its second call. The repeat has all of the reply in one chunk."""

    def piece(index: int, arguments: str) -> dict[str, Any]:
        return {"index": index, "id": str(index + 1), "name": "fgh"[index], "arguments": arguments}

    def first(id: int, *_: object) -> list[Any]:
        begun = chunk(id, "", 2, reasoning="m.", tool_calls=[piece(0, "{}"), piece(1, "{")])
        return [chunk(id, "", 1, reasoning="H"), begun, HANG_UP]

    def second(id: int, *_: object) -> list[Any]:
        calls = [piece(0, "{}"), piece(1, "{ }"), piece(2, "{}")]
        whole = chunk(id, "", 1, tokens=[1, 2, 3], reasoning="Hm.", tool_calls=calls)
        return [whole, [1, id, None, GENERATION]]

    return MockDaemon(first, successor(second))
