"""The suites that time generation on a GPU."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from tests.bench.report import Report
from tests.bench.streams import PROMPT_TOKENS, REPLY_TOKENS, measure
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon, wait_until
from tests.support.wire import Wire, request

BATCHES = (1, 8, 64, 256)
RUNS = 5


def floor_of(model: dict[str, int], batch: int, bandwidth: float) -> float:
    """Seconds to read the 16-bit weights and the cache once, in the middle of a reply."""
    weights = model["parameters"] - model["context"] * model["width"]
    cache = 2 * model["layers"] * model["width"] * (PROMPT_TOKENS + REPLY_TOKENS // 2)
    return 2 * (weights + batch * cache) / bandwidth


def decode(folder: Path, report: Report) -> None:
    from tests.bench import gpu_peer

    with Daemon("--model", folder, device="cuda:0") as daemon:
        model = report.describe(daemon)
        ours = {batch: measure(daemon, batch) for batch in BATCHES}
    print("Compiling the peer, which takes some minutes.", flush=True)
    forms = gpu_peer.time_forms(folder, BATCHES)
    bandwidth = gpu_peer.read_bandwidth()
    report.note(read_terabytes_per_second=round(bandwidth / 1e12, 2))

    for batch, timing in ours.items():
        best = min(
            (form for form in forms if form.batch == batch), key=lambda form: forms[form].compiled
        )
        peer = forms[best].compiled
        eager = min(times.eager for form, times in forms.items() if form.batch == batch)
        floor = floor_of(model, batch, bandwidth)
        report.row(
            batch=batch,
            step_us=timing.step * 1e6,
            peer_us=peer * 1e6,
            eager_peer_us=eager * 1e6,
            speedup=peer / timing.step,
            floor_us=floor * 1e6,
            share_of_floor=floor / timing.step,
            tokens_per_s=batch / timing.step,
            with_prefill=timing.throughput,
            first_token_ms=timing.first_token * 1e3,
            peer_form=str(best),
        )


def sizes(folder: Path, report: Report) -> None:
    """The larger GPT-2s, with random weights and this folder's tokenizer."""
    from tests.bench import gpu_peer

    bandwidth = gpu_peer.read_bandwidth()
    for shape in ("gpt2-medium", "gpt2-xl"):
        with tempfile.TemporaryDirectory() as larger:
            make_checkpoint(larger, shape=shape, dtype="F16", tokenizer=None)
            shutil.copy(folder / "tokenizer.json", larger)
            with Daemon("--model", larger, device="cuda:0") as daemon:
                model = report.describe(daemon)
                steps = {batch: measure(daemon, batch, RUNS).step for batch in BATCHES[:3]}
        for batch, step in steps.items():
            floor = floor_of(model, batch, bandwidth)
            report.row(
                batch=batch,
                step_us=step * 1e6,
                floor_us=floor * 1e6,
                share_of_floor=floor / step,
                model=shape,
            )


def context(folder: Path, report: Report) -> None:
    """One stream, for 32 tokens around an early position and around a late one."""
    with Daemon("--model", folder, device="cuda:0") as daemon:
        report.describe(daemon)
        early, late = (measure(daemon, 1, length=at - 16, max_tokens=32).step for at in (200, 1000))
    report.row(at_200_us=early * 1e6, at_1000_us=late * 1e6, percent_more=(late / early - 1) * 100)


def sampling(folder: Path, report: Report) -> None:
    with Daemon("--model", folder, device="cuda:0") as daemon:
        report.describe(daemon)
        for batch in BATCHES:
            greedy = measure(daemon, batch).step
            sampled = measure(daemon, batch, temperature=1, top_p=0.9).step
            report.row(
                batch=batch,
                greedy_us=greedy * 1e6,
                top_p_us=sampled * 1e6,
                percent_more=(sampled / greedy - 1) * 100,
            )


def time_start(folder: Path) -> float:
    start = time.perf_counter()
    with Daemon("--model", folder, device="cuda:0", wait=False) as daemon:
        wait_until(lambda: daemon.addresses, "the socket")
        with Wire(daemon.address) as wire:
            wire.send(request(0, "generate", prompt="Once upon a time", max_tokens=1))
            error, _ = wire.responses(1)[0]
            assert error is None, error
            return time.perf_counter() - start


def start(folder: Path, report: Report) -> None:
    times = [time_start(folder) for _ in range(1 + RUNS)][1:]
    report.row(exec_to_first_token_s=statistics.median(times), slowest_s=max(times))
