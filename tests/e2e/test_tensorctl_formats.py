"""The layouts and encodings of a corpus: each gives the records of the plain one, or a reason."""

import csv
import functools
import io
import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.corpus import BAD_LINES, as_lines, scorer, sentences, tensorctl
from tests.support.corpus_files import (
    JSONL,
    LINES,
    ROWS,
    TEXTS,
    packed_by,
    score,
    scored_by,
    table,
    texts_scored,
    zipped,
)
from tests.support.daemon import PATIENCE, environment
from tests.support.mock_daemon import MockDaemon

AWKWARD = ["-o", 'it\'s a $HOME `id` "x" * ;=\\', "line\nbreak\x1b[2J\u202e'\\", "caf\udce9"]
PADDED = 'id, text\n0, The tide rose.\n1, "He wrote, ""come home"",\nand left."\n'
PADDED += '2, "Un café; 2,50 € each." \n3, " Done"\n'

# The first word is the file's name, and the others are flags.
FILES = {
    "array.json": json.dumps(ROWS, ensure_ascii=False).encode(),
    "indented-array.json": json.dumps(ROWS, indent=1, ensure_ascii=False).encode("utf-8-sig"),
    "indented.json": as_lines([json.dumps(row, indent=2, ensure_ascii=False) for row in ROWS]),
    "utf-32.jsonl": JSONL.decode().encode("utf-32"),
    "little.jsonl --encoding utf-16le": JSONL.decode().encode("utf-16-le"),
    "a.csv": table(),
    "quoted.csv": table(quoting=csv.QUOTE_ALL),
    "cr.csv": table().replace(b"\r\n", b"\r").replace(b"\n", b"\r").rstrip(),
    "semicolons.csv": table(delimiter=";", encoding="utf-8-sig"),
    "bars.csv": table(delimiter="|"),
    "windows.csv --encoding windows-1252": table(encoding="cp1252"),
    "marked.csv --encoding windows-1252": table(encoding="utf-8-sig"),
    "title.csv": table(title='sep=,\r\n"Notes" of 2024, all\r\n,\r\n\r\n'),
    "wide-title.csv": table(title="Notes, 2024\r\n"),
    "padded.csv": PADDED.encode(),
    "empty-columns.csv --format csv": table().replace(b"\r\n", b",,\r\n") + b",,,\r\n",
    "joined.csv": table([*enumerate(TEXTS)][:2])
    + table([*enumerate(TEXTS)][2:], encoding="utf-8-sig"),
    "a.tsv": table(delimiter="\t"),
    "excel.txt": table(delimiter="\t", encoding="utf-16"),
}


@functools.cache
def clean():
    return score(input=JSONL)[0]


@pytest.mark.parametrize("case", FILES)
def test_the_same_records_from_a_file_and_from_a_pipe(tmp_path, case):
    name, *flags = case.split()
    (tmp_path / name).write_bytes(FILES[case])
    assert score(tmp_path / name, *flags)[0] == clean()
    assert score(*flags, input=FILES[case])[0] == clean()


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        (json.dumps(TEXTS).encode(), []),
        (table(header=("", "Review body")), ["--field", "Review body"]),
        (table(header=("ID", "TEXT ")), []),
        (table([("x", text) for text in TEXTS], header=("Text", "text")), []),
        (table(header=("score", "text")), ["--into", "ours"]),
        (table(header=()), ["--no-header", "--field", "2"]),
        (table([[text] for text in TEXTS], header=["text"]), ["--format", "csv"]),
        (as_lines([json.dumps({"page": {"body": text}}) for text in TEXTS]), ["--field=page.body"]),
        (as_lines([json.dumps({"a": [0, {"b": text}]}) for text in TEXTS]), ["--field=a.1.b"]),
        (as_lines([json.dumps({"é.b": text, "é": {"b": ""}}) for text in TEXTS]), ["--field=é.b"]),
    ],
    ids=range(10),
)
def test_where_the_text_is(content, flags):
    assert texts_scored(*flags, input=content)[0] == TEXTS


@pytest.mark.parametrize("form", ["csv", "tsv", "array"])
def test_random_cells_across_many_reads(tmp_path, form):
    chance = random.Random(0)
    letters = ['"', '""', ",", ";", "\t", "\n", " ", "\\", "]", "{", "é🙂", "word " * 40]
    rows = [[f"x{''.join(chance.choices(letters, k=8))}" for _ in "ab"] for _ in range(600)]
    wanted = [{"note": note, "text": text} for note, text in rows]
    (tmp_path / f"in.{form}").write_bytes(
        json.dumps(wanted, indent=1).encode("utf-16")
        if form == "array"
        else table(rows, ("note", "text"), delimiter="," if form == "csv" else "\t")
    )
    texts, found, _ = texts_scored(tmp_path / f"in.{form}")
    assert texts == [text for _, text in rows]
    assert [{"note": each["note"], "text": each["text"]} for each in found] == wanted


def test_a_record_is_valid_exactly_when_python_reads_it():
    chance = random.Random(0)
    whole = r'{"text": "a\n\u00e9\"", "n": [-0.5e+3, 10, NaN, true, null], "o": {"k": {}, "l": []}}'
    lines = []
    for _ in range(1500):
        at = chance.randrange(1, len(whole))
        lines.append(whole[:at] + chance.choice(["", *'{}[],:"\\-.e0 \t']) + whole[at + 1 :])

    def text_of(line):
        try:
            return json.loads(line).get("text")
        except ValueError:
            return None

    with MockDaemon(scorer()) as peer:
        tensorctl(peer.address, "score", "--format=jsonl", input=as_lines(lines), status=BAD_LINES)
    assert scored_by(peer) == [text for text in map(text_of, lines) if text]


def test_a_context_in_a_column_and_in_a_nested_field():
    nested = json.dumps({"text": " Paris", "q": {"full": "Where?"}}).encode()
    for content, field in ((b"q,text\nWhere?, Paris\n", "q"), (nested, "q.full")):
        with MockDaemon(scorer()) as peer:
            tensorctl(peer.address, "score", "--context-field", field, input=content)
        sent = {"model": "mock", "prompt": " Paris", "context": "Where?", "packed": True}
        assert peer.received[-1][2] == sent


@pytest.mark.parametrize("plain_rows", [0, 100])
def test_tsv_whose_quotes_are_plain_characters(plain_rows):
    texts = [*sentences(plain_rows), '"Well" said he', 'a 5" nail', '"never closed', "last"]
    content = as_lines(["label\ttext", *(f"x\t{text}" for text in texts)])
    assert texts_scored(input=content)[0] == texts


def test_a_bad_row_spoils_no_other():
    rows = ["1,one", "2,not, quoted", '3,a 5" nail', '4,"Well" said he', "5", '6,"two\nlines"']
    content = as_lines(["id,text", *rows, '7,"never closed', "8,lost in it"])
    texts, found, messages = texts_scored("--format=csv", input=content, status=BAD_LINES)

    assert texts == ["one", 'a 5" nail', "two\nlines"]
    assert {
        each["score"]["line"]: each["score"]["input"] for each in found if "id" not in each
    } == {
        **{3: rows[1], 5: rows[3], 6: rows[4]},
        9: '7,"never closed\n8,lost in it',
    }
    assert "line 3: the row has 3 cells" in messages and "none closes it by line 10" in messages


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize("header", [["text"], ["text", "tag"]])
def test_row_numbers_for_which_the_header_has_no_cell(delimiter, header):
    rows = [header, *([str(n), text, "x"][: len(header) + 1] for n, text in enumerate("abc", 1))]
    content = as_lines([delimiter.join(f'"{cell}"' for cell in row) for row in rows])
    texts, found, _ = texts_scored(input=content)
    assert texts == ["a", "b", "c"] and [record["1"] for record in found] == ["1", "2", "3"]


def test_a_repeated_column_name_loses_no_cell():
    _, found, _ = texts_scored(input=b"tag,tag,text\na,b,Hello\n")
    assert (found[0]["tag"], found[0]["2"]) == ("a", "b")


def test_documents_in_a_list_within_an_object_get_a_way_to_read_them():
    content = json.dumps({"data": ROWS}, indent=1).encode()
    assert "jq -c '.NAME[]'" in score(input=content, status=BAD_LINES)[1]
    assert "jq" not in score(input=b'{"tags": ["a"]}', status=BAD_LINES)[1]


def test_a_bad_item_spoils_no_other():
    content = b'[{"text": "a"}, 7, {"text": oops}, null,\n"b"]'
    texts, found, messages = texts_scored(input=content, status=BAD_LINES)
    assert texts == ["a", "b"] and len(found) == 5 and "line 1: item 3: not JSON" in messages


@pytest.mark.parametrize(
    ("field", "listed"),
    [
        ("text", 'no field "text"; the record has "id", "page".'),
        ("page.text", 'no field "page.text"; the record has "page.title", "page.body".'),
        ("page", 'the field "page" is not a string; the record has "page.title", "page.body".'),
    ],
)
def test_a_missing_field_lists_those_that_exist(field, listed):
    content = b'{"id": 1, "page": {"title": "a", "body": "b"}}'
    assert listed in score("--field", field, input=content, status=BAD_LINES)[1]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (table(header=("id", "Review body")), 'no column "text"; it has "id", "Review body"'),
        (table(header=("id", "body"), title="Notes\n"), 'it has "id", "body"'),
        (table(enumerate(TEXTS[:3]), header=()), "add --no-header"),
        (b"type,body\ntext,Hello\ntext,Bye\n", 'it has "type", "body"'),
        (table(header=("text", "text")), '2 columns named "text"'),
        (table(header=("score", "text")), "--into names another"),
        (table(encoding="cp1252"), "add --encoding windows-1252"),
        (JSONL.decode().encode("utf-16-be"), "add --encoding utf-16be"),
        (b'[{"text": "a', "cut short"),
        (b'["a\nb"]', "no closing quote"),
        (zipped({"[Content_Types].xml": b"<Types/>"}), "is an office document"),
        (b"%PDF-1.7\n", "is a PDF"),
        (b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        (b"\x93NUMPY\1\0v\0{'descr': '<f4'}\n", "is not text"),
    ],
    ids=range(14),
)
def test_a_refusal_names_its_cause(content, reason):
    output, messages = score(input=content, status=2)
    assert output == b"" and reason in messages


@pytest.mark.parametrize(
    "content", [b'["a", "b"', b'["a", "b",', b'["a", "b"]["c"]', b'["a", "b" "c"]']
)
def test_an_array_that_does_not_end_well_is_an_error(content):
    texts, _, messages = texts_scored(input=content, status=2)
    assert texts == ["a", "b"] and "is not valid JSON" in messages


def test_json_lines_may_start_with_a_line_that_is_an_array():
    texts, found, _ = texts_scored(input=b'["id", "text"]\n' + JSONL, status=BAD_LINES)
    assert texts == TEXTS and "not a JSON object" in found[0]["score"]["error"]


def test_lines_in_windows_1252():
    content = as_lines(LINES).decode().encode("cp1252")
    assert "add --encoding windows-1252" in score(input=content, status=BAD_LINES)[1]
    assert texts_scored("--encoding=windows-1252", input=content)[0] == LINES


@pytest.mark.parametrize(
    "lines",
    [
        sentences(40),
        ["Well, hello", "Yes, I see", "No, thanks", "Oh, dear"],
        ["Bring images, text, and sound", "to the meeting"],
        ["\tint a;", "\tint b;", "\treturn a;"],
        ["[1] A note", "{braces} are fine", "text"],
        ["# Fields", "These are kept:", "| id | text |", "|---|---|", "| 1 | a |"],
        ["About 1,000 came", "and 2,000 left", "with 3,000 more"],
    ],
)
def test_text_is_not_taken_for_a_table(lines):
    assert texts_scored(input=as_lines(lines))[0] == lines


def test_format_lines_takes_anything_as_text():
    for content in (b"id,text\n1,a\n", JSONL):
        assert as_lines(texts_scored("--format=lines", input=content)[0]) == content


def test_json_after_a_title_is_not_scored_as_text():
    texts, found, messages = texts_scored(input=b"# Notes\n" + JSONL, status=BAD_LINES)
    assert texts == ["# Notes"] and len(found) == 5
    assert "line 2: a JSON record among lines of text" in messages


# ---- Files that need another program. Each command is run as the message gives it ----


def by_pyarrow(form):
    arrow = pytest.importorskip("pyarrow")
    data, stream = arrow.Table.from_pylist(ROWS), io.BytesIO()
    if form == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(data, stream)
    else:
        with getattr(arrow.ipc, form)(stream, data.schema) as writer:
            writer.write_table(data)
    return stream.getvalue()


def suggestion(*args, status=2, **options):
    """The message, and the command that ends it."""
    *_, message, command = score(*args, status=status, **options)[1].splitlines()
    assert message.endswith(":") and command.isprintable()
    return message, command


def run(command, input=b"", **options):
    """Returns the texts that it had scored."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with MockDaemon(scorer()) as peer:
        done = subprocess.run(
            ["bash", "-o", "pipefail", "-c", command],
            env=environment({"TENSORD_ADDRESS": peer.address, "PATH": path}),
            input=input,
            capture_output=True,
            timeout=PATIENCE,
            **options,
        )
    assert done.returncode == 0, done.stderr
    return scored_by(peer)


@pytest.mark.parametrize(
    ("form", "kind"), [("parquet", "Parquet"), ("new_file", "Arrow"), ("new_stream", "Arrow")]
)
def test_what_pyarrow_reads(form, kind):
    content = by_pyarrow(form)
    message, command = suggestion(input=content)
    assert kind in message and run(command, content) == TEXTS


def test_parquet_in_a_folder(tmp_path):
    (tmp_path / "a.parquet").write_bytes(by_pyarrow("parquet"))
    assert run(suggestion(tmp_path, status=BAD_LINES)[1]) == TEXTS


@pytest.mark.parametrize("name", AWKWARD)
def test_awkward_names_and_the_user_s_flags(tmp_path, name):
    (tmp_path / name).write_bytes(packed_by("zstd", "--long=31"))
    flags = ["--bos", "-qo", f"{name}.out", "--context", "it's\t$x", "--in-f=3"]

    run(suggestion(*flags, "--", name, cwd=tmp_path)[1], cwd=tmp_path)
    assert (tmp_path / f"{name}.out").read_bytes() == score(*flags[:1], *flags[3:], input=JSONL)[0]


def test_a_long_path_is_not_cut(tmp_path):
    folder = tmp_path.joinpath(*15 * ["x" * 200])
    folder.mkdir(parents=True)
    (folder / "a.zst").write_bytes(packed_by("zstd", "--long=31"))
    assert run(suggestion(folder / "a.zst")[1]) == TEXTS
