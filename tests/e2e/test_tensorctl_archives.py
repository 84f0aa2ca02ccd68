"""Compressed files, archives, folders and several files, as one corpus."""

import bz2
import functools
import gzip
import io
import lzma
import os
import tarfile
import zipfile

import pytest

from tests.support.corpus import BAD_LINES, as_lines, records, sentences
from tests.support.corpus_files import (
    JSONL,
    LINES,
    TEXTS,
    packed_by,
    score,
    table,
    tar,
    texts_scored,
    zipped,
)

HALVES = [b"\n".join(JSONL.splitlines()[at : at + 2]) for at in (0, 2)]  # with no last newline
MEMBERS = {"b.jsonl": HALVES[0], "é/a.jsonl.gz": gzip.compress(HALVES[1])}
APPLE = b"\0\5\x16\7\xff"

COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "lzma": lambda content: lzma.compress(content, lzma.FORMAT_ALONE),
    "zst": lambda content: packed_by("zstd", content=content),
    "lz4": lambda content: packed_by("lz4", content=content),
}
ARCHIVES = {
    "pax.tar": tar({"._b.jsonl": APPLE, **MEMBERS}),
    "gnu.tar": tar(
        {f"./{name}": each for name, each in MEMBERS.items()}, format=tarfile.GNU_FORMAT
    ),
    "a.tar.gz": gzip.compress(tar(MEMBERS)) + bytes(100),
    "a.TXZ": lzma.compress(tar(MEMBERS)),
    "a.zip": zipped({"é/": b""} | MEMBERS | {"__MACOSX/b.jsonl": APPLE}),
    "stored.zip": zipped(MEMBERS, zipfile.ZIP_STORED),
}


@functools.cache
def clean():
    return score(input=JSONL)[0]


def places(found):
    return [(each["score"]["file"], each["score"]["line"]) for each in found]


@pytest.mark.parametrize("kind", COMPRESSORS)
def test_a_compressed_file(tmp_path, kind):
    compress = COMPRESSORS[kind]
    (tmp_path / f"a.csv.{kind}").write_bytes(compress(table([[t] for t in TEXTS], ["text"])))
    assert texts_scored(tmp_path / f"a.csv.{kind}")[0] == TEXTS  # only its name says CSV
    assert score(input=compress(JSONL))[0] == clean()
    assert score(input=compress(b""))[0] == b""
    if kind != "lzma":
        assert score(input=compress(JSONL[:50]) + compress(JSONL[50:]))[0] == clean()


@pytest.mark.parametrize("name", ARCHIVES)
def test_an_archive(tmp_path, name):
    (tmp_path / name).write_bytes(ARCHIVES[name])
    for operand, prefix in ((name, f"{name}/"), ("-", "")):
        texts, found, _ = texts_scored(
            operand, "--line-numbers", input=ARCHIVES[name], cwd=tmp_path
        )
        assert texts == TEXTS
        assert places(found) == [(prefix + member, line) for member in MEMBERS for line in (1, 2)]


@pytest.mark.parametrize(
    "name", [*(f"a.{kind}" for kind in COMPRESSORS), "a.tar", "a.tgz", "a.zip"]
)
def test_a_cut_file_is_an_error(tmp_path, name):
    kind = name.removeprefix("a.")
    if kind in COMPRESSORS:
        first = COMPRESSORS[kind](JSONL[:50]) if kind != "lzma" else b""
        content = first + COMPRESSORS[kind](JSONL[50:] if first else JSONL)
        sizes = {0, 1, 5, 12, len(first) + 1, len(first) + 5, len(content) - 20, len(content) - 1}
    elif kind == "zip":
        content = zipped(MEMBERS)
        second, directory = content.index(b"PK\3\4", 1), content.index(b"PK\1\2")
        sizes = {2, 50, second, second + 10, directory - 1, directory}
    else:
        content = tar(MEMBERS, format=tarfile.USTAR_FORMAT)
        content = gzip.compress(content) if kind == "tgz" else content
        sizes = {100, 512, 530, 1024, 1100, 1540, 2048} if kind == "tar" else {99, len(content) - 1}

    for size in sorted(sizes):
        (tmp_path / name).write_bytes(content[:size])
        texts, found, messages = texts_scored(tmp_path / name, status=2)
        assert "cut short" in messages or "damaged" in messages, size
        assert texts == TEXTS[: len(found)], size


def test_a_damaged_byte_is_an_error():
    for content in (gzip.compress(JSONL, 0), zipped({"a": JSONL}, zipfile.ZIP_STORED)):
        assert "damaged" in score(input=content.replace(b"tide", b"tile"), status=2)[1]


def test_a_download_that_was_cut_resumes_once_it_is_whole(tmp_path):
    lines = sentences(6000)
    content = gzip.compress(as_lines(lines))
    (tmp_path / "a.gz").write_bytes(content[: len(content) // 2])
    first = texts_scored("a.gz", "-o", "out", cwd=tmp_path, status=2)[0]
    (tmp_path / "a.gz").write_bytes(content)
    assert first and first + texts_scored("a.gz", "-o", "out", cwd=tmp_path)[0] == lines
    assert [each["text"] for each in records((tmp_path / "out").read_bytes())] == lines


@pytest.fixture
def folder(tmp_path):
    files = {
        "in/b/2.csv": table([(1, "four")]),
        "in/b/10.zip": zipped({"x.txt": b"two\n\nthree"}),
        "in/B.jsonl.gz": gzip.compress(b'{"text": "one"}'),
        "in/.git/config": b"hidden",
        "in/empty.txt": b"",
        "elsewhere": "five".encode("utf-16"),
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "in/link").symlink_to("../elsewhere")
    (tmp_path / "in/loop").symlink_to(".")
    return tmp_path


@pytest.mark.parametrize("operand", ["in", "in/"])
def test_a_folder_is_read_in_a_fixed_order(folder, operand):
    texts, found, _ = texts_scored(operand, "--line-numbers", cwd=folder)
    assert texts == ["one", "two", "three", "four", "five"]
    assert places(found) == [
        *[("in/B.jsonl.gz", 1), ("in/b/10.zip/x.txt", 1), ("in/b/10.zip/x.txt", 3)],
        *[("in/b/2.csv", 2), ("in/link", 1)],
    ]


def test_a_folder_resumes_and_does_not_read_its_own_output(folder):
    out = folder / "in/b/out.jsonl"
    texts = texts_scored("in", "-o", out, cwd=folder)[0]
    whole = out.read_bytes()

    for kept in range(6):
        out.write_bytes(b"".join(whole.splitlines(keepends=True)[:kept]))
        assert texts_scored("in", "-o", out, cwd=folder)[0] == texts[kept:]
        assert out.read_bytes() == whole
    assert "both the input and the output" in score(out, "-o", out, status=2)[1]


def test_several_files_come_in_the_order_given(folder):
    flags = ["elsewhere", "-", "in/b/2.csv", "--line-numbers"]
    texts, found, _ = texts_scored(*flags, input=b"piped", cwd=folder)
    assert texts == ["five", "piped", "four"]
    assert places(found) == [("elsewhere", 1), ("-", 1), ("in/b/2.csv", 2)]
    assert score("elsewhere", "absent", cwd=folder, status=2)[0] == b""


def test_each_whole_file_is_a_document():
    content = tar({"a": as_lines(LINES), "b.gz": gzip.compress(b"one\r\ntwo\r\n")})
    texts, found, _ = texts_scored("--format=whole", input=content)
    assert texts == ["\n".join(LINES), "one\ntwo"]
    assert [each["score"]["file"] for each in found] == ["a", "b.gz"]


def test_a_file_that_is_no_corpus_gets_a_record_with_the_reason(folder):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.add(folder / "in/link", "link")
    (folder / "in/a.tar").write_bytes(stream.getvalue())
    (folder / "in/a.pdf").write_bytes(b"%PDF-1.7\n")
    (folder / "in/a.csv").write_bytes(table(header=("id", "body")))

    texts, found, _ = texts_scored("in", cwd=folder, status=BAD_LINES)
    errors = {each["score"]["file"]: each["score"].get("error") for each in found}
    assert len(texts) == 5 and 'no column "text"' in errors["in/a.csv"]
    assert "is a PDF" in errors["in/a.pdf"] and "is a link" in errors["in/a.tar/link"]


def test_nothing_to_read_is_an_error(tmp_path):
    assert "holds no file" in score(tmp_path, status=2)[1]
    assert "only hidden ones" in score(input=tar({".a/b": JSONL}), status=2)[1]

    packed = JSONL
    for _ in range(9):
        packed = gzip.compress(packed)
    assert "more than 8 times" in score(input=packed, status=2)[1]


def test_a_failure_ends_a_run_whose_next_file_is_a_silent_pipe(tmp_path):
    os.mkfifo(tmp_path / "silent")
    (tmp_path / "a").write_text("one\n")
    assert "No space left" in score("a", "silent", "-o", "/dev/full", cwd=tmp_path, status=1)[1]
