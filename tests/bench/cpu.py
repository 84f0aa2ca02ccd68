"""The suites of the CPU back end. It takes turns with a peer, so other load weighs on both."""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.bench.report import Report
from tests.bench.streams import make_prompts, time_batch
from tests.support.daemon import Daemon
from tests.support.wire import Wire

RUNS = 5
THREADS = min(len(os.sched_getaffinity(0)), 32)
LONG_PROMPT_TOKENS = 512
GREEDY = {"temperature": 0}


@contextmanager
def serving(folder: Path, dtype: str, report: Report) -> Iterator[tuple[Daemon, Wire]]:
    with (
        Daemon("--model", folder, "--dtype", dtype, "--threads", THREADS) as daemon,
        Wire(daemon.address) as wire,
    ):
        report.describe(daemon)
        yield daemon, wire


def medians(pairs: list[tuple[float, float]]) -> list[float]:
    """Of each side, without the first run."""
    return [statistics.median(side) for side in zip(*pairs[1:], strict=True)]


def transformers(folder: Path, report: Report) -> None:
    from tests.bench.cpu_peer import CpuPeer

    peer = CpuPeer(folder, THREADS)
    for dtype in ("f32", "auto"):
        with serving(folder, dtype, report) as (daemon, wire):
            ours, theirs = medians(
                [
                    (time_batch(wire, [prompt], GREEDY).step, peer.time_step())
                    for prompt in make_prompts(daemon, 1 + RUNS)
                ]
            )
        report.row(dtype=dtype, step_ms=ours * 1e3, peer_f32_ms=theirs * 1e3, speedup=theirs / ours)


def llama(folder: Path, report: Report) -> None:
    from tests.bench import llama_peer

    if not llama_peer.PROGRAM:
        print("Skipped: llama-bench is not on PATH, and LLAMA_BENCH names none.", file=sys.stderr)
        return
    for dtype in ("f16", "f32"):
        with (
            tempfile.TemporaryDirectory() as scratch,
            serving(folder, dtype, report) as (daemon, wire),
        ):
            model = Path(scratch, "model.gguf")
            llama_peer.write_gguf(model, folder, dtype)
            steps = [
                (time_batch(wire, [prompt], GREEDY).step, llama_peer.time_step(model, THREADS))
                for prompt in make_prompts(daemon, 1 + RUNS)
            ]
            prompts = [
                (
                    time_batch(wire, [prompt], GREEDY | {"max_tokens": 2}).first_token,
                    llama_peer.time_prompt(model, THREADS, LONG_PROMPT_TOKENS),
                )
                for prompt in make_prompts(daemon, 1 + RUNS, LONG_PROMPT_TOKENS)
            ]
        for work, pairs in (("a step", steps), ("a prompt", prompts)):
            ours, theirs = medians(pairs)
            report.row(ms=ours * 1e3, peer_ms=theirs * 1e3, speedup=theirs / ours, work=work)
