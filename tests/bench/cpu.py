"""The suites of the CPU back end. It takes turns with a peer, so other load weighs on both."""

import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.bench.report import Report
from tests.bench.settings import PLAIN_STEPS
from tests.bench.streams import REPLY_TOKENS, make_prompts, time_batch
from tests.support.daemon import Daemon
from tests.support.wire import Wire

RUNS = 5
THREADS = min(len(os.sched_getaffinity(0)), 32)
LONG_PROMPT_TOKENS = 512
GREEDY = {"temperature": 0}


@contextmanager
def serving(folder: Path, dtype: str, report: Report) -> Iterator[tuple[Daemon, Wire]]:
    with (
        Daemon("--model", folder, *PLAIN_STEPS, "--dtype", dtype, "--threads", THREADS) as daemon,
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
    for dtype, peer_dtypes in (("auto", ("f16", "bf16")), ("f32", ("f32",))):
        with (
            tempfile.TemporaryDirectory() as scratch,
            serving(folder, dtype, report) as (daemon, wire),
        ):
            models = [Path(scratch, f"{name}.gguf") for name in peer_dtypes]
            for model in models:
                llama_peer.write_gguf(model, folder, model.stem)
            replier = llama_peer.for_reply(models, THREADS)
            steps = [
                (time_batch(wire, [prompt], GREEDY).step, replier.seconds() / REPLY_TOKENS)
                for prompt in make_prompts(daemon, 1 + RUNS)
            ]
            reader = llama_peer.for_prompt(models, THREADS, LONG_PROMPT_TOKENS)
            prompts = [
                (
                    time_batch(wire, [prompt], GREEDY | {"max_tokens": 2}).first_token,
                    reader.seconds(),
                )
                for prompt in make_prompts(daemon, 1 + RUNS, LONG_PROMPT_TOKENS)
            ]
        for work, pairs, peer in (("a step", steps, replier), ("a prompt", prompts, reader)):
            ours, theirs = medians(pairs)
            report.row(
                ms=ours * 1e3,
                peer_ms=theirs * 1e3,
                speedup=theirs / ours,
                work=work,
                peer=peer.settings,
            )
