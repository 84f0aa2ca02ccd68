"""What `make bench` measures. Each suite takes a checkpoint folder and a report."""

from collections.abc import Callable
from pathlib import Path

from tests.bench import (
    calls,
    cholesky,
    cpu,
    decoding,
    determinism,
    images,
    matrix,
    pacing,
    protocols,
    rows,
    scoring,
)
from tests.bench.report import Report
from tests.support.daemon import Daemon

Suite = Callable[[Path, Report], None]

ON_GPU: dict[str, Suite] = {
    "start": decoding.start,
    "sampling": decoding.sampling,
    "decode": decoding.decode,
    "context": decoding.context,
    "deterministic": determinism.deterministic,
    "sizes": decoding.sizes,
    "score": scoring.score,
    "rows": rows.rows,
    "cholesky": cholesky.cholesky,
    **matrix.SUITES,
    **images.SUITES,
}
ALL: dict[str, Suite] = {
    **ON_GPU,
    "calls": calls.calls,
    "http": protocols.http,
    "cpu": cpu.transformers,
    "llama": cpu.llama,
    "pacing": pacing.pacing,
}


def has_gpu() -> bool:
    with Daemon(device="auto") as daemon, daemon.client() as client:
        return bool(client.info().devices[0]["name"] != "cpu")
