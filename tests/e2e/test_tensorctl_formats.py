"""tensorctl score refuses the files that it does not read, with a command that scores them.

Each command is run as the message gives it, and must give the records of the plain corpus.
"""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from tests.support.corpus import BAD_LINES, as_lines, records, scorer, sentences, tensorctl
from tests.support.daemon import PATIENCE, environment
from tests.support.mock_daemon import MockDaemon

TEXTS = ["The tide rose.", 'He wrote, "come home",\nand left.', "Un café; 2,50 € each.", "Done"]
ROWS = [{"id": str(i), "text": text} for i, text in enumerate(TEXTS)]
JSONL = as_lines([json.dumps(row) for row in ROWS])
LINES = ["The tide rose.", "Un café", "Gulls came", "Done"]
HALVES = [b"\n".join(JSONL.splitlines()[at : at + 2]) for at in (0, 2)]  # with no last newline
MEMBERS = {"a.jsonl": HALVES[0], "b.jsonl": HALVES[1]}
AWKWARD = ["-o", 'it\'s a $HOME `id` "x" * ;=\\', "line\nbreak\x1b[2J\u202e'\\", "caf\udce9"]


def table(rows=None, header=("id", "text"), encoding="utf-8", title="", **style):
    text = io.StringIO(title)
    text.seek(0, io.SEEK_END)
    csv.writer(text, **style).writerows([header] * bool(header) + list(rows or enumerate(TEXTS)))
    return text.getvalue().encode(encoding)


def tar(members, **options):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", **options) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def require(program):
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")


def packed_by(program):
    require(program)
    return subprocess.run([program, "-c"], input=JSONL, capture_output=True, check=True).stdout


def by_pyarrow(form):
    arrow = pytest.importorskip("pyarrow")
    data, stream = arrow.Table.from_pylist(ROWS), io.BytesIO()
    if form == "parquet":
        pytest.importorskip("pyarrow.parquet").write_table(data, stream)
    else:
        with getattr(arrow.ipc, form)(stream, data.schema) as writer:
            writer.write_table(data)
    return stream.getvalue()


def indented():
    require("jq")
    return as_lines([json.dumps(row, indent=2) for row in ROWS])


# What each file holds, and what the message calls it. They are told by their content alone.
FILES = {
    "a.jsonl.gz": (lambda: gzip.compress(JSONL), "gzip"),
    "a.jsonl.bz2": (lambda: bz2.compress(JSONL), "bzip2"),
    "a.jsonl.xz": (lambda: lzma.compress(JSONL), "xz"),
    "a.lzma": (lambda: lzma.compress(JSONL, lzma.FORMAT_ALONE), "lzma"),
    "a.jsonl.zst": (lambda: packed_by("zstd"), "zstd"),
    "a.jsonl.lz4": (lambda: packed_by("lz4"), "lz4"),
    "pax.tar": (lambda: tar({"._a.jsonl": b"\0\5\x16\7\xff", **MEMBERS}), "tar"),
    "gnu.tar": (lambda: tar({"a.gz": gzip.compress(JSONL)}, format=tarfile.GNU_FORMAT), "tar"),
    "a.zip": (lambda: zipped(MEMBERS | {"__MACOSX/._a.jsonl": b"\0\5\x16\7\xff"}), "zip"),
    "a.parquet": (lambda: by_pyarrow("parquet"), "Parquet"),
    "a.feather": (lambda: by_pyarrow("new_file"), "Arrow"),
    "a.arrow": (lambda: by_pyarrow("new_stream"), "Arrow"),
    "array.json": (lambda: json.dumps(ROWS, indent=1).encode("utf-8-sig"), "JSON array"),
    "strings.json": (lambda: json.dumps(TEXTS).encode(), "JSON array"),
    "indented.json": (indented, "several lines"),
    "utf-32.jsonl": (lambda: JSONL.decode().encode("utf-32"), "UTF-32"),
    "little.jsonl": (lambda: JSONL.decode().encode("utf-16-le"), "no byte-order mark"),
    "big.jsonl": (lambda: JSONL.decode().encode("utf-16-be"), "no byte-order mark"),
    "a.csv": (table, "CSV"),
    "quoted.csv": (lambda: table(quoting=csv.QUOTE_ALL), "CSV"),
    "semicolons.csv": (lambda: table(delimiter=";", encoding="utf-8-sig"), "CSV"),
    "windows.csv": (lambda: table(encoding="cp1252"), "Windows-1252"),
    "title.csv": (lambda: table(title="Notes, 2024\r\n,\r\n\r\n"), "CSV"),
    "other-name.csv": (lambda: table(header=("", "Review body")), 'column "Review body"'),
    "scores.csv": (lambda: table(header=("score", "text")), "CSV"),
    "no-header.csv": (lambda: table(header=()), "no header"),
    "a.tsv": (lambda: table(delimiter="\t"), "TSV"),
    "excel.txt": (lambda: table(delimiter="\t", encoding="utf-16"), "TSV"),
}

# Only their names tell what these hold.
NAMED_FILES = {
    "a.tar.gz": lambda: gzip.compress(tar(MEMBERS)),
    "a.TGZ": lambda: gzip.compress(tar(MEMBERS)),
    "a.csv.xz": lambda: lzma.compress(table(delimiter=";")),
    "one-column.csv": lambda: table([[text] for text in TEXTS], header=["text"]),
}


def suggestion(*args, status=2, **options):
    """The message, and the command that ends it."""
    with MockDaemon(scorer()) as peer:
        output, messages = tensorctl(peer.address, "score", *args, status=status, **options)
    *_, message, command = messages.splitlines()
    assert (output == b"" or status != 2) and message.endswith(":") and command.isprintable()
    return message, command


def run(command, input=b"", status=0, **options):
    """Returns what it prints, and the texts that it had scored."""
    require(command.split()[0])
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
    assert done.returncode == status, done.stderr
    return done, [args["prompt"] for _, _, args in peer.received if args.get("prompt")]


@pytest.mark.parametrize("name", FILES)
def test_a_file(tmp_path, name):
    make, kind = FILES[name]
    (tmp_path / name).write_bytes(make())
    message, command = suggestion(name, cwd=tmp_path)
    assert kind in message.removeprefix(f"tensorctl: {name}")
    assert run(command, cwd=tmp_path)[1] == TEXTS


@pytest.mark.parametrize("name", FILES)
def test_a_pipe(name):
    make, kind = FILES[name]
    content = make()
    message, command = suggestion(input=content)
    assert kind in message
    assert run(command, content)[1] == TEXTS


@pytest.mark.parametrize("name", NAMED_FILES)
def test_a_file_whose_name_says_what_it_holds(tmp_path, name):
    (tmp_path / name).write_bytes(NAMED_FILES[name]())
    assert run(suggestion(tmp_path / name)[1])[1] == TEXTS


def test_a_command_that_finds_another_kind_inside_names_the_next_step():
    first = suggestion(input=gzip.compress(table()))[1]
    done, scored = run(first, gzip.compress(table()), status=2)
    assert not scored
    assert run(done.stderr.decode().splitlines()[-1], table())[1] == TEXTS


def test_compressed_text_stays_text(tmp_path):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(as_lines(LINES)))
    assert run(suggestion(tmp_path / "a.txt.gz")[1])[1] == LINES


@pytest.mark.parametrize("pack", [gzip.compress, lambda text: tar({"book.txt": text})])
def test_a_whole_file(pack):
    content = pack(as_lines(LINES))
    assert run(suggestion("--format=whole", input=content)[1], content)[1] == ["\n".join(LINES)]


def test_tsv_whose_quotes_are_plain_characters():
    texts = ['"Well" said he', 'a 5" nail', '"never closed', "last"]
    content = as_lines(["label\tsentence", *(f"x\t{text}" for text in texts)])
    assert run(suggestion(input=content)[1], content)[1] == texts


def test_a_row_with_too_many_cells_is_a_bad_line():
    content = b"id,text\n1,one\n2,not, quoted\n3,three\n"
    done, scored = run(suggestion(input=content)[1], content, status=BAD_LINES)
    assert scored == ["one", "three"] and "quoted" in records(done.stdout)[1]["score"]["input"]


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("kind", ["a.jsonl.gz", "a.csv", "folder"])
def test_awkward_names_and_the_user_s_flags(tmp_path, name, kind):
    if kind == "folder":
        (tmp_path / name / ".git").mkdir(parents=True)
        (tmp_path / name / ".git/config").write_text("hidden")
        (tmp_path / name / f"1{name}").write_bytes(HALVES[0])
        (tmp_path / name / "2.gz").write_bytes(gzip.compress(HALVES[1]))
    else:
        (tmp_path / name).write_bytes(FILES[kind][0]())
    flags = ["--bos", "-qo", f"{name}.out", "--context", "it's\t$x", "--in-f=3"]

    run(suggestion(*flags, "--", name, cwd=tmp_path)[1], cwd=tmp_path)
    with MockDaemon(scorer()) as peer:
        clean = tensorctl(peer.address, "score", *flags[:1], *flags[3:], input=JSONL)[0]
    assert (tmp_path / f"{name}.out").read_bytes() == clean


def test_a_long_path_is_not_cut(tmp_path):
    folder = tmp_path.joinpath(*15 * ["x" * 200])
    folder.mkdir(parents=True)
    (folder / "a.gz").write_bytes(gzip.compress(JSONL))
    assert run(suggestion(folder / "a.gz")[1])[1] == TEXTS


def test_windows_1252(tmp_path):
    (tmp_path / "in").write_bytes(as_lines(LINES).decode().encode("cp1252"))
    _, command = suggestion("in", "-o", "out", cwd=tmp_path, status=BAD_LINES)
    assert run(command, cwd=tmp_path)[1] == LINES

    with MockDaemon(scorer()) as peer:  # iconv would garble the line that is UTF-8
        mixed = "café\n".encode() + b"caf\xe9\n"
        assert "iconv" not in tensorctl(peer.address, "score", input=mixed, status=BAD_LINES)[1]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (zipped({"[Content_Types].xml": b"<Types/>"}), "an office document"),
        (b"%PDF-1.7\n", "a PDF"),
        (b"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"),
        (b"\x93NUMPY\1\0v\0{'descr': '<f4'}\n", "not text"),
    ],
    ids=["office", "pdf", "lfs", "numpy"],
)
def test_files_that_no_command_converts(content, kind):
    with MockDaemon(scorer()) as peer:
        output, messages = tensorctl(peer.address, "score", input=content, status=2)
    assert output == b"" and f"standard input is {kind}" in messages


@pytest.mark.parametrize(
    "lines",
    [
        sentences(40),
        ["Well, hello", "Yes, I see", "No, thanks", "Oh, dear"],
        ["Bring images, text, and sound", "to the meeting"],
        ["\tint a;", "\tint b;", "\treturn a;"],
        ["[1] A note", "{braces} are fine", "text"],
        ["About 1,000 came", "and 2,000 left", "with 3,000 more"],
    ],
)
def test_text_is_not_taken_for_a_table(lines):
    with MockDaemon(scorer()) as peer:
        output, _ = tensorctl(peer.address, "score", input=as_lines(lines))
    assert [record["text"] for record in records(output)] == lines


def test_format_lines_takes_anything_as_text():
    for content in (b"id,text\n1,a\n", JSONL):
        with MockDaemon(scorer()) as peer:
            output, _ = tensorctl(peer.address, "score", "--format=lines", input=content)
        assert as_lines([record["text"] for record in records(output)]) == content


def test_json_after_a_title_is_not_scored_as_text():
    with MockDaemon(scorer()) as peer:
        output, messages = tensorctl(
            peer.address, "score", input=b"# Notes\n" + JSONL, status=BAD_LINES
        )
    assert ["error" in each["score"] for each in records(output)] == [False] + [True] * 4
    assert "line 2: a JSON record among lines of text" in messages
