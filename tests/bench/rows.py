"""layer_norm, rms_norm, softmax and transpose, beside PyTorch and the memory's bandwidth."""

from pathlib import Path

from tests.bench.op_timing import Workload, time_ours
from tests.bench.report import Report
from tests.support.daemon import Daemon

SHAPES = [(4096, 768), (131_072, 768), (16_384, 8192), (2048, 50_257), (1, 1_000_000)]
WEIGHTS = {"layer_norm": 2, "rms_norm": 1, "softmax": 0, "transpose": 0}


def rows(_model: Path, report: Report) -> None:
    from tests.bench import compiling, rows_peer

    workloads = [
        Workload(op, [shape], [shape[1:]] * count)
        for op, count in WEIGHTS.items()
        for shape in SHAPES
    ]
    with Daemon(device="cuda:0") as daemon:
        with daemon.client() as client:
            report.note(device=client.info().devices[0]["description"], dtype="bf16")
        ours = [time_ours(daemon, workload) for workload in workloads]
    peers = compiling.in_processes(rows_peer.time_op, workloads)
    bandwidth = rows_peer.copy_bandwidth()
    report.note(copy_terabytes_per_second=round(bandwidth / 1e12, 2))

    for workload, seconds, (eager, compiled) in zip(workloads, ours, peers, strict=True):
        report.row(
            op=f"{workload.op:>10}",
            shape="{:>6}x{:<7}".format(*workload.inputs[0]),
            us=seconds * 1e6,
            eager_us=eager * 1e6,
            compiled_us=compiled * 1e6,
            speedup=min(eager, compiled) / seconds,
            share_of_bandwidth=2 * workload.input_bytes / seconds / bandwidth,
        )
