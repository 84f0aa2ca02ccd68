"""Times a stream on the CPU, alone and beside a scoring job, with the default flags."""

import itertools
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.bench.report import Report
from tests.bench.settings import PLAIN_STEPS
from tests.bench.streams import make_prompts
from tests.support.daemon import Daemon
from tests.support.load import state, wait_for_idle, wait_for_state
from tests.support.wire import Wire, request

REPLY_TOKENS = 200
TEXT_TOKENS = 1024
SECONDS_OF_SCORING = 8


def stream_gaps(daemon: Daemon) -> tuple[list[float], float]:
    """Milliseconds between the tokens of a stream, and the tokens a second scored meanwhile."""
    with daemon.client() as client:
        stream = iter(client.stream("Once upon a time", max_tokens=REPLY_TOKENS, ignore_eos=True))
        next(stream)
        before = state(daemon)["prompt_tokens"]
        arrivals = [time.perf_counter() for _ in itertools.islice(stream, REPLY_TOKENS - 10)]
        scored = state(daemon)["prompt_tokens"] - before
    gaps = [(later - earlier) * 1e3 for earlier, later in itertools.pairwise(arrivals)]
    return gaps, scored / (arrivals[-1] - arrivals[0])


@contextmanager
def scoring(daemon: Daemon, model: str) -> Iterator[None]:
    (text,) = make_prompts(daemon, 1, TEXT_TOKENS)
    with Wire(daemon.address) as wire:
        wire.send(request(1, "score", prompt=text * 1000, model=model, stride=TEXT_TOKENS))
        wait_for_state(daemon, running=1)
        yield
    wait_for_idle(daemon)


def scoring_rate(daemon: Daemon) -> float:
    before, start = state(daemon)["prompt_tokens"], time.perf_counter()
    time.sleep(SECONDS_OF_SCORING)
    return float(state(daemon)["prompt_tokens"] - before) / (time.perf_counter() - start)


def pacing(folder: Path, report: Report) -> None:
    with Daemon(
        "--model", f"first={folder}", *PLAIN_STEPS, "--model", f"second={folder}"
    ) as daemon:
        report.describe(daemon)
        alone = statistics.median(stream_gaps(daemon)[0])
        with scoring(daemon, "first"):
            report.row(gap_alone_ms=alone, scored_per_s_alone=scoring_rate(daemon))
        for model, beside in (("first", "the same model"), ("second", "another model")):
            with scoring(daemon, model):
                gaps, rate = stream_gaps(daemon)
            report.row(
                median_gap_ms=statistics.median(gaps),
                ratio=statistics.median(gaps) / alone,
                p95_gap_ms=statistics.quantiles(gaps, n=20)[-1],
                scored_per_s=rate,
                scoring=beside,
            )
