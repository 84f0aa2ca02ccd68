"""Ten times the corpus takes ten times the work, and no more memory."""

import gzip
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.c_programs import symbols
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import as_lines, sentences, start
from tests.support.daemon import PATIENCE, WRAPPER, wait_until
from tests.support.mock_daemon import MockDaemon
from tests.support.mock_vectors import WIDTH, encoder

CPU_DOCUMENTS, GPU_DOCUMENTS = 2000, 20_000  # enough work to measure
IN_FLIGHT = 128  # so that even the small corpus fills the pipeline many times over


@dataclass
class Use:
    peak: int  # bytes
    seconds: float  # of CPU time

    @classmethod
    def of(cls, pid):
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
        if not peak:
            pytest.skip("this kernel reports no peak memory")
        threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return cls(int(peak[1]) << 10, sum(int(t.read_text().split()[0]) for t in threads) / 1e9)


def measure(daemon, out, lines, *flags):
    """The pipe stays open to the end, so that tensorctl is still there to be measured."""
    with start(daemon.address, "score", "-o", out, *flags) as process:
        process.stdin.write(as_lines([*lines, "END"]))
        process.stdin.flush()

        def has_ended():
            assert process.poll() is None
            with out.open("rb") as file:
                file.seek(max(out.stat().st_size - 1000, 0))
                return b'"END"' in file.read()

        wait_until(lambda: out.exists() and has_ended())
        uses = Use.of(process.pid), Use.of(daemon.process.pid)
        process.communicate(timeout=PATIENCE)
    assert process.returncode == 0
    with daemon.client() as client:
        return *uses, client.info().stats["prompt_tokens"]


def test_ten_times_the_corpus(start_daemon, device, tmp_path):
    if WRAPPER or any("san_" in name for name in symbols("--undefined-only")):
        pytest.skip("a sanitizer's own memory grows with each allocation")
    model = make_checkpoint(tmp_path / "small", config={"n_layer": 1, "n_embd": 64, "n_head": 1})
    daemon = start_daemon("--model", model, "--kv-memory", "4MiB", "--prefix-cache", "off")
    flags = ["--per-token", "--in-flight", IN_FLIGHT]
    lines = sentences(CPU_DOCUMENTS if device == "cpu" else GPU_DOCUMENTS)

    _, idle, none = measure(daemon, tmp_path / "0", [], *flags)
    client_1, daemon_1, tokens_1 = measure(daemon, tmp_path / "1", lines, *flags)
    client_10, daemon_10, tokens_11 = measure(daemon, tmp_path / "10", lines * 10, *flags)
    resumed, _, tokens_after = measure(daemon, tmp_path / "10", lines * 10, *flags)

    assert tokens_11 - tokens_1 - none == 10 * (tokens_1 - 2 * none) > 0
    assert tokens_after == tokens_11
    slack = 50 * 9 * len(lines)  # 50 bytes for each further document
    assert max(client_10.peak, resumed.peak) - client_1.peak < slack
    assert daemon_10.peak - daemon_1.peak < slack
    # Work that grew with the square would take a hundred times as long.
    assert client_10.seconds <= 20 * client_1.seconds
    assert daemon_10.seconds - daemon_1.seconds <= 20 * (daemon_1.seconds - idle.seconds)


def test_embedding_ten_times_a_compressed_corpus(tmp_path):
    if any("san_" in name for name in symbols("--undefined-only")):
        pytest.skip("a sanitizer's own memory grows with each allocation")
    lines = sentences(8000)
    part = gzip.compress(as_lines(lines))
    out = tmp_path / "v.npy"
    peaks = []

    with (
        MockDaemon(encoder()) as peer,
        start(peer.address, "embed", "-o", out, "--in-flight", 1024) as process,
    ):
        for parts, total in ((1, 1), (9, 10)):
            process.stdin.write(part * parts)
            process.stdin.flush()
            size = total * len(lines) * WIDTH * 4
            wait_until(lambda size=size: out.exists() and out.stat().st_size > size)
            peaks.append(Use.of(process.pid).peak)
        process.communicate(timeout=PATIENCE)
    assert process.returncode == 0 and peaks[1] - peaks[0] < 20 * 9 * len(lines)
