"""The suites that time generation on a GPU."""

import statistics
import time
from pathlib import Path

from tests.bench.report import Report
from tests.bench.settings import WITH_PEERS, bandwidth_of, serve
from tests.bench.streams import PROMPT_TOKENS, REPLY_TOKENS, measure
from tests.support.daemon import wait_until
from tests.support.wire import Wire, request

BATCHES = (1, 8, 64, 256)
RUNS = 5


def floor_of(model: dict[str, int], batch: int, bandwidth: float) -> float:
    """Seconds to read the 16-bit weights and the cache once, in the middle of a reply."""
    weights = model["parameters"] - model["context"] * model["width"]
    cache = 2 * model["layers"] * model["width"] * (PROMPT_TOKENS + REPLY_TOKENS // 2)
    return 2 * (weights + batch * cache) / bandwidth


def time_peer(folder: Path) -> dict[int, tuple[float, float, str]]:
    """For each batch, the seconds of the best compiled form and of the best eager one, and the
    name of the first."""
    from tests.bench import gpu_peer

    print("Compiling the peer, which takes some minutes.", flush=True)
    forms = gpu_peer.time_forms(folder, BATCHES)
    peers = {}
    for batch in BATCHES:
        own = {form: times for form, times in forms.items() if form.batch == batch}
        compiled, name = min((times.compiled, str(form)) for form, times in own.items())
        peers[batch] = compiled, min(times.eager for times in own.values()), name
    return peers


def decode(folder: Path, report: Report) -> None:
    with serve(folder) as daemon:
        model = report.describe(daemon)
        ours = {batch: measure(daemon, batch) for batch in BATCHES}
    peers, bandwidth = {}, bandwidth_of(report.device)
    if WITH_PEERS:
        from tests.bench import gpu_peer

        peers, bandwidth = time_peer(folder), gpu_peer.read_bandwidth()
        report.note(read_terabytes_per_second=round(bandwidth / 1e12, 2))

    for batch, timing in ours.items():
        floor = bandwidth and floor_of(model, batch, bandwidth)
        figures: dict[str, object] = {
            "batch": batch,
            "step_us": timing.step * 1e6,
            "floor_us": floor and floor * 1e6,
            "share_of_floor": floor and floor / timing.step,
            "tokens_per_s": batch / timing.step,
            "with_prefill": timing.throughput,
            "first_token_ms": timing.first_token * 1e3,
        }
        if peers:
            peer, eager, form = peers[batch]
            figures |= {"peer_us": peer * 1e6, "eager_peer_us": eager * 1e6}
            figures |= {"speedup": peer / timing.step, "peer_form": form}
        report.row(**figures)


def context(folder: Path, report: Report) -> None:
    """One stream, for 32 tokens around an early position and around a late one."""
    with serve(folder) as daemon:
        report.describe(daemon)
        early, late = (measure(daemon, 1, length=at - 16, max_tokens=32).step for at in (200, 1000))
    report.row(at_200_us=early * 1e6, at_1000_us=late * 1e6, percent_more=(late / early - 1) * 100)


def sampling(folder: Path, report: Report) -> None:
    with serve(folder) as daemon:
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
    with serve(folder, wait=False) as daemon:
        wait_until(lambda: daemon.addresses, "the socket")
        with Wire(daemon.address) as wire:
            wire.send(request(0, "generate", prompt="Once upon a time", max_tokens=1))
            error, _ = wire.responses(1)[0]
            assert error is None, error
            return time.perf_counter() - start


def start(folder: Path, report: Report) -> None:
    times = [time_start(folder) for _ in range(1 + RUNS)][1:]
    report.row(exec_to_first_token_s=statistics.median(times), slowest_s=max(times))
