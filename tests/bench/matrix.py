"""The suites of gemm and transformer_block, in bf16, beside PyTorch."""

import operator
from dataclasses import replace
from pathlib import Path

from tests.bench.op_timing import Shape, Workload, time_ours, time_torch
from tests.bench.report import Report
from tests.bench.settings import WITH_PEERS, serve
from tests.support.daemon import Daemon

# Rows, depth and columns.
PRODUCTS = (
    (1024, 1024, 1024),
    (4096, 4096, 4096),
    (4096, 4095, 4096),
    (4096, 4096, 4095),
    (4096, 768, 50257),
)

# Batch and time.
SEQUENCES = ((1, 128), (8, 1024))


def gemm(folder: Path, report: Report) -> None:
    with Daemon(device="cuda:0") as daemon, daemon.client() as client:
        report.note(device=client.info().devices[0]["description"])
        for rows, depth, columns in PRODUCTS:
            workload = Workload("gemm", [(rows, depth), (depth, columns)])
            ours, peer = time_ours(daemon, workload), time_torch(operator.matmul, workload)
            report.row(
                m=rows,
                k=depth,
                n=columns,
                us=ours * 1e6,
                peer_us=peer * 1e6,
                speedup=peer / ours,
                teraflops=2 * rows * depth * columns / ours / 1e12,
            )


def block_weights(width: int) -> list[Shape]:
    def linear(inputs: int, outputs: int) -> list[Shape]:
        return [(inputs, outputs), (outputs,)]

    norm: list[Shape] = [(width,), (width,)]
    attend = [*norm, *linear(width, 3 * width), *linear(width, width)]
    return [*attend, *norm, *linear(width, 4 * width), *linear(4 * width, width)]


def block(folder: Path, report: Report) -> None:
    with serve(folder, "--dtype", "bf16") as daemon, daemon.client() as client:
        info = client.info()
        model = info.models[0]
        width, layer = model["width"], {"model": model["name"], "layer": 0}
        report.note(device=info.devices[0]["description"], width=width)
        given = [
            Workload(
                "transformer_block",
                [(*sequences, width)],
                block_weights(width),
                {"heads": model["heads"]},
            )
            for sequences in SEQUENCES
        ]
        loaded = [replace(workload, weights=(), attributes=layer) for workload in given]
        with_model = [time_ours(daemon, workload) for workload in loaded]
        with_weights = [time_ours(daemon, workload) for workload in given]
    peers = []
    if WITH_PEERS:
        from tests.bench import compiling, matrix_peer

        peers = compiling.in_processes(matrix_peer.time_block, given)

    for i, (batch, time) in enumerate(SEQUENCES):
        figures: dict[str, object] = {
            "with_model_us": with_model[i] * 1e6,
            "with_weights_us": with_weights[i] * 1e6,
        }
        if peers:
            peer = peers[i]
            figures |= {
                "eager_us": peer.eager * 1e6,
                "compiled_us": peer.compiled * 1e6,
                "speedup": min(peer.eager, peer.compiled) / max(with_model[i], with_weights[i]),
                "peer_attention": peer.attention_kernel,
            }
        report.row(batch=batch, time=time, **figures)


SUITES = {"gemm": gemm, "block": block}
