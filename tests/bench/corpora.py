"""Times `tensorctl score` on a corpus of 1 GB, plain and in each kind of compression."""

import bz2
import gzip
import json
import lzma
import os
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from tests.bench.report import Report
from tests.bench.settings import serve
from tests.bench.streams import PROSE
from tests.support.corpus import start
from tests.support.daemon import Daemon, wait_until

PART_SIZE = 2 << 20
PARTS = 512
SECONDS = 2.0  # of each run, which then is stopped: a whole one takes minutes


def zstd(content: bytes) -> bytes:
    return subprocess.run(["zstd"], input=content, capture_output=True, check=True).stdout


COMPRESSORS: dict[str, Callable[[bytes], bytes]] = {
    "gz": gzip.compress,
    "xz": lambda content: lzma.compress(content, preset=1),
    "bz2": bz2.compress,
    **({"zst": zstd} if shutil.which("zstd") else {}),
}


def make_part() -> bytes:
    """JSON Lines of random words, which compress about as prose does."""
    words = PROSE.split()
    chooser = random.Random(0)
    part = bytearray()
    while len(part) < PART_SIZE:
        text = " ".join(chooser.choices(words, k=chooser.randint(20, 400)))
        part += json.dumps({"id": len(part), "text": text}).encode() + b"\n"
    return bytes(part)


def measure(daemon: Daemon, path: Path) -> tuple[float, float, float]:
    """Tokens a second, the client's share of a core, and its peak memory in MiB."""
    with daemon.client() as client:

        def tokens() -> int:
            return int(client.info().stats["prompt_tokens"])

        wait_until(lambda: client.info().stats["open_calls"] <= 1)
        idle, started = tokens(), time.perf_counter()
        with start(daemon.address, "score", path, "-o", os.devnull) as process:
            wait_until(lambda: tokens() > idle or process.poll() is not None)
            before, since = tokens(), time.perf_counter()
            time.sleep(SECONDS)
            rate = (tokens() - before) / (time.perf_counter() - since)
            assert process.poll() is None, process.communicate()[1]
            status = Path(f"/proc/{process.pid}/status").read_text()
            process.send_signal(signal.SIGINT)
            usage = os.wait4(process.pid, 0)[2]
    peak = int(status.partition("VmHWM:")[2].split()[0] if "VmHWM:" in status else 0)
    return rate, (usage.ru_utime + usage.ru_stime) / (time.perf_counter() - started), peak / 1024


def corpus(folder: Path, report: Report) -> None:
    part = make_part()
    with serve(folder) as daemon, tempfile.TemporaryDirectory() as scratch:
        report.describe(daemon)
        plain = 0.0
        for kind, compress in {"jsonl": bytes, **COMPRESSORS}.items():
            path, packed = Path(scratch) / f"corpus.{kind}", compress(part)
            with path.open("wb") as file:
                file.writelines([packed] * PARTS)
            rate, share, peak = measure(daemon, path)
            path.unlink()
            plain = plain or rate
            report.row(
                kind=kind, tokens_per_s=rate, of_plain=rate / plain, cores=share, peak_mib=peak
            )
