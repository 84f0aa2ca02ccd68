"""tensorctl rerank: a corpus's records, best first."""

import pytest

from tests.support.corpus import BAD_LINES, as_lines, records, sentences, tensorctl
from tests.support.mock_daemon import MockDaemon
from tests.support.mock_vectors import CONTEXT, encoder, relevance_of

QUERY = "the grey tide came"


def rerank(*args, **options):
    with MockDaemon(encoder()) as peer:
        output, messages = tensorctl(peer.address, "rerank", *args, **options)
    return records(output), messages, peer.received


@pytest.mark.parametrize("top_n", [0, 1, 7, 9000])
def test_the_order_spans_all_calls_and_ties_keep_theirs(tmp_path, top_n):
    lines = sentences(2500)
    (tmp_path / "in").write_bytes(as_lines(lines))
    found, _, _ = rerank(QUERY, tmp_path / "in", "--top-n", top_n)

    wanted = [
        {"text": line, "rerank": {"line": i + 1, "score": relevance_of(QUERY, line)}}
        for i, line in enumerate(lines)
    ]
    assert found == sorted(wanted, key=lambda each: -each["rerank"]["score"])[: top_n or None]


def test_bad_lines_come_last_and_truncation_is_asked_for():
    content = as_lines(["id,body", "1,too,many", f"2,tide {'x' * CONTEXT}", "3,grey tide", "4,no"])
    flags = [QUERY, "--format=csv", "--field=body"]

    found, messages, _ = rerank(*flags, input=content, status=BAD_LINES)
    assert [each.get("id") for each in found] == ["3", "4", None, "2"]
    assert "line 3: longer than the 100 tokens" in messages

    found, _, received = rerank(
        *flags, "--truncate", "--raw-scores", input=content, status=BAD_LINES
    )
    assert found[1]["rerank"] == {"line": 3, "truncated": True, "score": 0.25}
    assert received[-1][2]["raw_scores"] is True


@pytest.mark.parametrize(
    ("args", "message"),
    [([], "give a query"), (["x" * 200], "the query is longer"), (["a", "b c"], "cannot read b c")],
)
def test_mistakes(args, message):
    assert message in rerank(*args, input=b"a\n", status=2)[1]
