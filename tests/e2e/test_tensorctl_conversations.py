"""tensorctl score takes a record with messages as a conversation."""

import json

import pytest

from tests.support.chats import TOOLS, assistant, user
from tests.support.corpus import BAD_LINES, as_lines, records, tensorctl

EXCHANGE = [user("Hi, Zürich"), assistant("Hello."), user("More?"), assistant("No.")]


def score(daemon, rows, *flags, **options):
    content = as_lines([json.dumps(row) for row in rows])
    output, _ = tensorctl(daemon.address, "score", *flags, input=content, **options)
    return [record["score"] for record in records(output)]


def test_the_assistant_s_tokens_are_scored(chat_daemon):
    rows = [
        {"messages": EXCHANGE},
        {"messages": EXCHANGE, "tools": TOOLS},
        {"messages": EXCHANGE, "text": "A text comes first."},
        {"messages": [user("No reply")]},
    ]
    *found, bad = score(chat_daemon, rows, "-mhermes", "--bos", "--per-token", status=BAD_LINES)
    (named,) = score(
        chat_daemon, [{"a": {"b": EXCHANGE}}], "-mhermes", "--field=a.b", "--per-token"
    )

    with chat_daemon.client() as client:
        wanted = [client.score(**row, model="hermes") for row in rows[:2]]
        wanted += [client.score(rows[2]["text"], bos=True, model="hermes"), wanted[0]]
    for record, result in zip([*found, named], wanted, strict=True):
        assert record["tokens"] == result.tokens
        assert record["total"] == pytest.approx(result.total, rel=1e-3)
    assert "offsets" not in found[0] and "none of the assistant's" in bad["error"]


def test_a_model_with_no_template(daemon):
    bad, good = score(daemon, [{"messages": EXCHANGE}, {"text": "a b"}], status=BAD_LINES)
    assert "chat" in bad["error"] and good["count"] > 0
