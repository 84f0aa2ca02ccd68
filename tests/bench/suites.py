"""What `make bench` measures. A suite takes a report, and most take a checkpoint folder."""

import functools
from collections.abc import Callable
from pathlib import Path

from tests.bench import (
    calls,
    chat,
    cholesky,
    corpora,
    cpu,
    decoding,
    determinism,
    embedding,
    families,
    gpt2_shapes,
    http_embedding,
    images,
    matrix,
    pacing,
    protocols,
    rows,
    schemas,
    scoring,
    slow_paths,
    speculation,
)
from tests.bench.report import Report
from tests.bench.sweep.suite import sweep
from tests.support.daemon import Daemon

Suite = Callable[[Path, Report], None]

# These need no checkpoint.
ON_RANDOM_WEIGHTS: dict[str, Callable[[Report], None]] = {
    "families": families.families,
    "embed": embedding.embed,
    "heads": gpt2_shapes.heads,
    "sizes": gpt2_shapes.sizes,
    "chat": chat.chat,
    "schemas": schemas.schemas,
    "http-embedding": http_embedding.http_embedding,
}
ON_GPU: dict[str, Suite] = {
    "start": decoding.start,
    "sampling": decoding.sampling,
    "decode": decoding.decode,
    "context": decoding.context,
    "deterministic": determinism.deterministic,
    "score": scoring.score,
    "corpus": corpora.corpus,
    "slow-paths": slow_paths.slow_paths,
    "rows": rows.rows,
    "cholesky": cholesky.cholesky,
    **matrix.SUITES,
    **images.SUITES,
}
WITH_CHECKPOINT: dict[str, Suite] = {
    **ON_GPU,
    "calls": calls.calls,
    "http": protocols.http,
    "cpu": cpu.transformers,
    "llama": cpu.llama,
    "pacing": pacing.pacing,
}
SELF_CONTAINED = {
    **ON_RANDOM_WEIGHTS,
    "speculation": speculation.speculation,
    "server": families.other_server,
    "embed-cpu": embedding.on_the_cpu,
    "sweep": sweep,
}
ALL = [*WITH_CHECKPOINT, *SELF_CONTAINED]
NEED_GPU = {*ON_GPU, *ON_RANDOM_WEIGHTS, "speculation", "sweep"}
NEED_PEERS = {"rows", "cholesky", "gemm", *images.SUITES, "cpu", "embed-cpu", "llama", "sweep"}


@functools.cache
def has_gpu() -> bool:
    with Daemon(device="auto") as daemon, daemon.client() as client:
        return bool(client.info().devices[0]["name"] != "cpu")
