"""tensorctl score: what it reads and what it writes."""

import json
import math
import os
import pty
import re
import select
import struct

import pytest

from tests.support.corpus import (
    BAD_LINES,
    as_lines,
    failure,
    made_up_score,
    records,
    scorer,
    sentences,
    start,
    tensorctl,
)
from tests.support.daemon import PATIENCE
from tests.support.mock_daemon import MockDaemon

TEXTS = ["The cat sat.", '  café 🙂 \\ "x"\t', "a\0b\x1b[2J\u2028c", "x", "tide " * 300]


def close(value):
    if isinstance(value, list):
        return list(map(close, value))
    return pytest.approx(value, rel=1e-4, abs=1e-4) if isinstance(value, float) else value


@pytest.fixture
def score(daemon):
    return lambda *args, **options: tensorctl(daemon.address, "score", *args, **options)


def mocked(*args, answer=lambda id, prompt: None, **options):
    with MockDaemon(scorer(answer)) as peer:
        return tensorctl(peer.address, "score", *args, **options)


def test_each_line_is_scored_as_the_method_scores_it(score, client):
    output, messages = score(input=as_lines(TEXTS))
    expected = [client.score(text) for text in TEXTS]

    for record, text, wanted in zip(records(output), TEXTS, expected, strict=True):
        assert record["text"] == text
        assert list(record["score"]) == ["settings", "fingerprint", "count", "total", "perplexity"]
        assert record["score"]["count"] == wanted.count
        assert record["score"]["total"] == close(wanted.total)
        assert record["score"]["perplexity"] == close(wanted.perplexity)

    count = sum(each.count for each in expected)
    summary = re.match(rf"5 documents, {count:,} tokens, perplexity (\S+);", messages)
    assert float(summary[1]) == close(math.exp(-sum(each.total for each in expected) / count))


def test_values_for_each_token(score, client):
    text = "The café sat on the mat"
    output, _ = score("-t", text, "--stats=rank,entropy", "--stats=variance", "--top-logprobs=2")
    found = records(output)[0]["score"]
    wanted = client.call(
        "score", prompt=text, stats=["rank", "entropy", "variance"], top_logprobs=2
    )

    for name in ("tokens", "offsets", "logprobs", "top_logprobs", "rank", "entropy", "variance"):
        assert found[name] == close(wanted[name])


def test_every_option_reaches_the_daemon():
    flags = "--context c --bos --stride 7 --no-special --stats variance,rank --top-logprobs 3"
    flags += " --cache-salt ann"
    with MockDaemon(scorer()) as peer:
        tensorctl(peer.address, "score", *flags.split(), input=b"hi")
    assert peer.received[-1][2] == {
        **{"model": "mock", "prompt": "hi", "context": "c", "bos": True, "stride": 7},
        **{"special": False, "stats": ["rank", "variance"], "top_logprobs": 3},
        **{"cache_salt": "ann", "packed": True},
    }


def test_floats_survive_and_json_holds_no_nan():
    finite = [0.0, -1e-30, -9.9999999e-10, -1e-9, -0.1, -0.99999994, -10.0, -123456.79, -3e38]
    finite += [-(1.37**power) for power in range(-80, 130)]
    finite = struct.unpack(f"{len(finite)}f", struct.pack(f"{len(finite)}f", *finite))
    values = [*finite, math.nan, -math.inf]
    result = made_up_score("x" * len(values))
    result |= {"logprobs": values, "total": -math.inf, "perplexity": math.inf}

    output, _ = mocked("--per-token", input=b"x", answer=lambda id, _: [[1, id, None, result]])
    found = records(output)[0]["score"]
    assert found["total"] is found["perplexity"] is None and found["logprobs"][-2:] == [None, None]
    assert struct.pack(f"{len(finite)}f", *found["logprobs"][:-2]) == struct.pack(
        f"{len(finite)}f", *finite
    )


@pytest.mark.parametrize("total", [-0.9999999999, -99.99999999, -12345678901.5])
def test_a_total_is_rounded_to_nine_digits(total):
    result = made_up_score("x") | {"total": total}
    output, _ = mocked(input=b"x", answer=lambda id, _: [[1, id, None, result]])
    assert records(output)[0]["score"]["total"] == pytest.approx(total, rel=5e-9)


def test_records_are_kept_as_they_were_written(score, client, tmp_path):
    lines = [
        '{"id":123456789012345678901234567890,"x":1.10,"q":"Where?","a":" H\\u00e9re","total":[]}',
        '{"a": "alone", "q": null, "nested": {"score": "}"} }',
    ]
    (tmp_path / "in").write_bytes(as_lines(lines))
    output, _ = score(tmp_path / "in", "--field=a", "--context-field=q", "--into=tiny")

    for line, written in zip(lines, output.decode().splitlines(), strict=True):
        assert written.startswith(line[:-1] + ', "tiny": {')
    first, second = records(output)
    assert first["tiny"]["total"] == close(client.score(" Hére", context="Where?").total)
    assert second["tiny"]["total"] == close(client.score("alone").total)


def test_a_whole_file_is_one_document(score, client):
    text = "\n".join(sentences(60)) + "\n\nThe end."
    saved = ("\ufeff" + text + "\n").replace("\n", "\r\n").encode()
    (record,) = records(score("--format=whole", "--stride=100", input=saved)[0])
    wanted = client.score(text, stride=100)

    assert record["score"]["count"] == wanted.count > 256
    assert record["score"]["total"] == close(wanted.total)


SAVED = {
    "mark": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16le": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \t\n\n")).encode(),
    "no last newline": lambda text: text[:-1].encode(),
    "joined files": lambda text: text.replace("\n", "\n\ufeff").encode(),
}


@pytest.mark.parametrize("name", ["in.txt", "in.JSONL"])
@pytest.mark.parametrize("form", SAVED)
def test_files_as_people_save_them(tmp_path, name, form):
    lines = [line + "🙂" * 40 for line in sentences(900)]  # characters straddle the reads
    if name != "in.txt":
        lines = [json.dumps({"text": line}, ensure_ascii=False) for line in lines]
    path = tmp_path / name
    path.write_bytes(as_lines(lines))
    expected, _ = mocked(path)
    assert [record["text"][-1] for record in records(expected)] == ["🙂"] * 900

    path.write_bytes(SAVED[form](as_lines(lines).decode()))
    assert mocked(path)[0] == expected


def test_bad_lines_are_reported_and_the_rest_go_on(score):
    bad = {
        b'{"text": "cut': "not JSON",
        b'{"text": null}': "not a string",
        b'{"text": "\\ud800"}': "half of a surrogate pair",
        b"[1]": "not a JSON object",
        b'{"body": "a"}': 'no field "text"',
        b'{"text": 5}': "not a string",
        b'{"text": "caf\xe9"}': "not UTF-8: byte 14 is 0xE9",
        b'{"text": "a", "score": 1}': "--into",
    }
    good = b'{"text": "fine"}'
    lines = b"\r\n".join(line + b"\r\n\r\n" + good for line in bad)
    output, messages = score("--format=jsonl", "--line-numbers", input=lines, status=BAD_LINES)

    found = [record["score"] for record in records(output)]
    for i, reason in enumerate(bad.values()):
        assert re.search(rf"standard input: line {3 * i + 1}: .*{reason}", messages)
        assert found[2 * i]["line"] == 3 * i + 1 and reason in found[2 * i]["error"]
        assert found[2 * i + 1]["line"] == 3 * i + 3 and found[2 * i + 1]["count"] > 0
    assert "8 lines could not be scored" in messages


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (
            r'{"id": 0, "text": "NaN \\ud83d", "a": [NaN, -Infinity, Infinity, 1e999]}',
            r"NaN \ud83d",
        ),
        (r'{"text": "\ud83d\ude42\ufffd", "title": "\ud83d", "\uDE42": 1}', "🙂\ufffd"),
        ('{"id": 1, "text": null}', None),
        ('{"id": 2, "page": {"body": "a"}}', None),
        ('{"id": 3, "text": "a\\udc00", "weight": NaN}', None),
    ],
)
def test_a_record_is_kept_with_its_score_or_its_error(line, text):
    output, _ = mocked("--format=jsonl", input=line.encode(), status=0 if text else BAD_LINES)
    assert output.decode().startswith(line[:-1] + ', "score": {')
    found = json.loads(output)["score"]
    assert found["count"] == len(text) if text else found["error"]


def test_a_line_that_is_no_record_is_kept_as_a_string():
    lines = [b'{"text": "cut', b"[1]", b'{"text": "a", "score": 1}', b'{"text": "caf\xe9\x1b"}']
    output, _ = mocked("--format=jsonl", input=b"\n".join([*lines, b"{ }"]), status=BAD_LINES)
    *found, empty = records(output)
    assert [each["score"]["input"] for each in found] == [
        line.decode(errors="replace") for line in lines
    ]
    assert list(empty) == ["score"] and "no field" in empty["score"]["error"]


def test_broken_utf16_spoils_only_its_line():
    saved = "\ufeffone\nt\ud800o\nthree\nfour".encode("utf-16-le", "surrogatepass")[:-1]
    output, messages = mocked(input=saved, status=BAD_LINES)
    assert [record.get("text") for record in records(output)] == ["one", None, "three", None]
    assert "line 2: not UTF-16" in messages


def test_a_line_too_long_for_a_message_fails_alone(start_daemon, tiny_checkpoint):
    small = start_daemon("--model", tiny_checkpoint, "--max-message-size", "8KiB")
    lines = as_lines(["one", "x" * 200_000, "three"])
    output, messages = tensorctl(small.address, "score", input=lines, status=BAD_LINES)
    assert [record.get("text") for record in records(output)] == ["one", None, "three"]
    assert "line 2: longer than" in messages


def test_the_daemon_may_refuse_a_line_but_other_failures_end_the_run():
    def answer(id, prompt):
        if prompt == "hang up":
            return [failure(None, "too_large")]
        return [failure(id, prompt)] if "_" in prompt else None

    output, messages = mocked(input=b"a\ntoo_large\nb", answer=answer, status=BAD_LINES)
    assert ["error" in record["score"] for record in records(output)] == [False, True, False]
    assert "line 2: the peer says too_large" in messages

    for line in (b"out_of_memory", b"hang up"):
        output, messages = mocked(input=b"a\n" + line + b"\nb\n", answer=answer, status=1)
        assert [record["text"] for record in records(output)] == ["a"] and "line 2:" in messages


def test_calls_are_pipelined_and_results_put_in_order(tmp_path):
    held = []

    def answer_backwards(id, prompt):
        held.append([1, id, None, made_up_score(prompt)])
        return held[::-1] if len(held) == len(lines) else []

    lines = sentences(4000)
    (tmp_path / "in").write_bytes(as_lines(lines))
    output, _ = mocked(tmp_path / "in", answer=answer_backwards)
    assert [(each["text"], each["score"]["count"]) for each in records(output)] == [
        (line, len(line)) for line in lines
    ]


def test_busy_is_tried_again():
    refusals = dict.fromkeys(sentences(200)[::7], 3)

    def answer(id, prompt):
        refusals[prompt] = refusals.get(prompt, 0) - 1
        return [failure(id, "busy")] if refusals[prompt] >= 0 else None

    lines = as_lines(sentences(200))
    assert mocked(input=lines, answer=answer)[0] == mocked(input=lines)[0]
    assert set(refusals.values()) == {-1}  # each was scored once


def test_a_daemon_with_little_room(start_daemon, tiny_checkpoint):
    small = start_daemon("--model", tiny_checkpoint, "--max-call-memory", "32KiB")
    output, _ = tensorctl(small.address, "score", input=as_lines(sentences(300)))
    assert [record["text"] for record in records(output)] == sentences(300)


def test_a_slow_pipe_gets_each_answer_before_its_next_line(daemon):
    with start(daemon.address, "score", bufsize=0) as process:
        for text in ("a", "the second"):
            process.stdin.write(text.encode() + b"\n")
            assert select.select([process.stdout], [], [], PATIENCE)[0]
            assert json.loads(process.stdout.readline())["text"] == text
        process.communicate(timeout=PATIENCE)
    assert process.returncode == 0


def test_only_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "in").write_bytes(as_lines(sentences(50)))
    ours, theirs = pty.openpty()
    mocked(tmp_path / "in", stderr=theirs)
    shown = b""
    while b"tokens/s" not in shown:
        assert select.select([ours], [], [], PATIENCE)[0]
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)

    assert re.search(rb"\[[= ]{16}\] +\d+% of .*\r\x1b\[K50 documents", shown)
    assert "\r" not in mocked(tmp_path / "in")[1]
    assert mocked(tmp_path / "in", "-q")[1] == ""


def test_colours_follow_surprisal_and_controls_stay_text():
    text = "ab\x1b\x9b🙂"
    bits = [None, 1, 20, 5, 4, 4]
    result = made_up_score(text + "x") | {
        "offsets": [[0, 1], [1, 2], [2, 3], [3, 4], [4, 5], [4, 5]],
        "logprobs": [each and -each * math.log(2) for each in bits],
    }
    run = {"input": text.encode(), "answer": lambda id, _: [[1, id, None, result]]}

    output, messages = mocked("--color", **run)
    legend = {label: color for color, label in re.findall(r"(\x1b\[[\d;]+m) (\S+) ", messages)}
    shown = [("0-2", "b"), ("14+", "␛"), ("4-7", "\ufffd"), ("7-10", "🙂")]
    assert output.decode() == "a" + "".join(f"{legend[k]}{v}\x1b[0m" for k, v in shown) + "\n"

    output, messages = mocked("--color", env={"NO_COLOR": "1"}, **run)
    assert output.decode() == "ab[1.0]␛[20.0]\ufffd[5.0]🙂[8.0]\n" and "\x1b" not in messages


@pytest.mark.parametrize(
    ("args", "input", "status", "message"),
    [
        (["No such file"], b"", 2, "use --text"),
        (["--encoding=morse"], b"", 2, "no encoding 'morse'"),
        (["--stats=rank,mean"], b"", 2, "not 'mean'"),
        (["--format=xml"], b"", 2, "not 'xml'"),
        (["--format=lines", "--field=a"], b"", 2, "for JSON Lines"),
        (["--color", "--per-token"], b"", 2, "in place of JSON"),
        (["--in-flight=0"], b"", 2, "1 to"),
        (["--stride=9999"], b"a\nb\n", 1, "stride is 9,999"),
        (["--model=other"], b"a\nb\n", 1, "other"),
        (["-o", "/dev/full"], b"a\nb\n", 1, "No space left"),
    ],
)
def test_mistakes_are_named_once(score, args, input, status, message):
    output, messages = score(*args, input=input, status=status)
    assert output == b"" and messages.count(message) == 1


def test_no_documents(score):
    output, messages = score(input=b"\xef\xbb\xbf\r\n")
    assert output == b"" and messages.startswith("0 documents, 0 tokens;")
