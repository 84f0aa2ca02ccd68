"""One small corpus, saved in the ways that people save theirs."""

from __future__ import annotations

import csv
import io
import json
import shutil
import subprocess
import tarfile
import zipfile
from typing import Any

import pytest

from tests.support.corpus import as_lines, records, scorer, tensorctl
from tests.support.mock_daemon import MockDaemon

TEXTS = ["The tide rose.", 'He wrote, "come home",\nand left.', "Un café; 2,50 € each.", " Done"]
ROWS = [{"id": str(i), "text": text} for i, text in enumerate(TEXTS)]
JSONL = as_lines([json.dumps(row, ensure_ascii=False) for row in ROWS])
LINES = ["The tide rose.", "Un café", "Gulls came", "Done"]


def table(
    rows: Any = None,
    header: Any = ("id", "text"),
    encoding: str = "utf-8",
    title: str = "",
    **style: Any,
) -> bytes:
    text = io.StringIO(title)
    text.seek(0, io.SEEK_END)
    csv.writer(text, **style).writerows([header] * bool(header) + list(rows or enumerate(TEXTS)))
    return text.getvalue().encode(encoding)


def tar(members: dict[str, bytes], **options: Any) -> bytes:
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", **options) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return stream.getvalue()


def zipped(members: dict[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def packed_by(program: str, *flags: str, content: bytes = JSONL) -> bytes:
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    command = [program, "-c", *flags]
    return subprocess.run(command, input=content, capture_output=True, check=True).stdout


def score(*args: object, **options: Any) -> tuple[bytes, str]:
    """`tensorctl score`, against a peer that answers at once."""
    with MockDaemon(scorer()) as peer:
        return tensorctl(peer.address, "score", *args, **options)


def scored_by(peer: MockDaemon) -> list[str]:
    return [args["prompt"] for _, _, args in peer.received if args.get("prompt")]


def texts_scored(*args: object, **options: Any) -> tuple[list[str], list[dict[str, Any]], str]:
    """What reached the peer, the records, and the messages."""
    with MockDaemon(scorer()) as peer:
        output, messages = tensorctl(peer.address, "score", *args, **options)
    return scored_by(peer), records(output), messages
