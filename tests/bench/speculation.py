"""What speculation gains on replies that repeat their prompt, and what it costs on others."""

import os
import statistics
import time
from pathlib import Path
from typing import Any

from tests.bench.families import CASES
from tests.bench.random_model import random_model
from tests.bench.report import Report
from tests.bench.settings import listed, serve
from tests.support.daemon import Daemon
from tests.support.published import PROSE, find_model
from tests.support.together import together

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLY_TOKENS = 192
RUNS = 3

PASSAGE = PROSE[:1000]
CODE = Path(__file__).with_name("report.py").read_text()[:1100]
RENAMED = CODE.replace("self._current", "self.suite")
TEXTS: dict[str, dict[str, Any]] = {
    "quote": {"prompt": f"Text:\n{PASSAGE}\n\nThe same text again:\n{PASSAGE[:40]}"},
    "edit": {"prompt": f"{CODE}\n\n# The same, with _current renamed to suite:\n{RENAMED[:330]}"},
    "prose": {"prompt": PASSAGE[:300], "temperature": 0.8},
}

# Random weights say nothing twice, unless a bias leaves them one token.
FOR_RANDOM_WEIGHTS: dict[str, dict[str, Any]] = {
    "repetition": {"prompt": [1000], "logit_bias": [(1000, 100)]},
    "repetition after 4,000": {"prompt": [1000] * 4000, "logit_bias": [(1000, 100)]},
    "noise": {"prompt": [1000], "temperature": 2},
}


def seconds_for(daemon: Daemon, streams: int, call: dict[str, Any]) -> float:
    """The first run leaves the prompt in the prefix cache. Each later one has other seeds."""
    settings = {"max_tokens": REPLY_TOKENS, "ignore_eos": True, "temperature": 0} | call
    times = []
    for run in range(1 + RUNS):
        calls = [settings | {"seed": run * streams + index} for index in range(streams)]
        start = time.perf_counter()
        together(daemon, "generate", calls)
        times.append(time.perf_counter() - start)
    return statistics.mean(times[1:])


def counts(daemon: Daemon) -> tuple[int, int]:
    with daemon.client() as client:
        stats = client.info().stats
    return stats["drafted_tokens"], stats["accepted_drafts"]


def compare(folder: Path, texts: dict[str, dict[str, Any]], report: Report) -> None:
    flags = ["--kv-memory", "2GiB"]
    with serve(folder, *flags) as off, serve(folder, *flags, speculates=True) as on:
        report.describe(on)
        for streams in map(int, listed("STREAMS") or [1, 4, 64]):
            for name, call in texts.items():
                before = counts(on)
                plain, drafting = (seconds_for(daemon, streams, call) for daemon in (off, on))
                drafted, accepted = (now - was for now, was in zip(counts(on), before, strict=True))
                report.row(
                    tokens_per_s_off=streams * REPLY_TOKENS / plain,
                    tokens_per_s_on=streams * REPLY_TOKENS / drafting,
                    gain=plain / drafting,
                    drafted=drafted,
                    accepted=accepted,
                    work=f"{name}, {streams} at once",
                )


def speculation(report: Report) -> None:
    if os.environ.get("MODEL") != "random":
        compare(find_model(os.environ.get("MODEL") or DEFAULT_MODEL), TEXTS, report)
        return
    with random_model("smollm2-135m", CASES["smollm2-135m"].shape) as folder:
        compare(folder, FOR_RANDOM_WEIGHTS, report)
