"""cholesky in f32, beside the faster of one torch.linalg.cholesky_ex and a loop of them.

Both sides replay a graph that factors each of several batches, which together exceed the cache.
"""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.bench.op_timing import BEYOND_CACHE, MAX_SETS
from tests.bench.report import Report
from tests.support.daemon import Daemon
from tests.support.tensor_wire import TensorWire
from tests.support.wire import request

RANK = 64
RUNS = 5
RUN_SECONDS = 0.01


@dataclass(frozen=True)
class Batch:
    """Each matrix is x @ x.T + RANK * I, for a standard normal x of RANK columns."""

    count: int
    n: int

    @property
    def sets(self) -> int:
        return min(math.ceil(BEYOND_CACHE / (4 * self.count * self.n**2)), MAX_SETS)


ON_GRID = [
    *(Batch(4096, 32), Batch(1024, 64), Batch(256, 128), Batch(64, 256), Batch(16, 512)),
    *(Batch(640, 512), Batch(4, 1024), Batch(60, 1024), Batch(2, 2048), Batch(8, 2048)),
    *(Batch(1, 4096), Batch(2, 4096), Batch(1, 8192), Batch(1, 16_384), Batch(1, 32_768)),
]
OFF_GRID = [
    *(Batch(1, 20), Batch(4096, 20), Batch(1, 100), Batch(256, 100), Batch(1, 300)),
    *(Batch(64, 300), Batch(1, 1000), Batch(4, 1000), Batch(1, 5000)),
]


def median_seconds(replay: Callable[[int], None]) -> float:
    """For one replay. `replay(times)` waits for the device."""

    def seconds(times: int) -> float:
        start = time.perf_counter()
        replay(times)
        return (time.perf_counter() - start) / times

    replay(1)
    times = math.ceil(RUN_SECONDS / seconds(1))
    return statistics.median(seconds(times) for _ in range(RUNS))


def node(op: str, inputs: list[Any], *outputs: str, **attributes: object) -> dict[str, Any]:
    return {"op": op, "inputs": inputs, "attrs": attributes, "outputs": outputs}


@contextmanager
def connection_with(daemon: Daemon, batch: Batch, names: list[str]) -> Iterator[TensorWire]:
    """One that holds a batch under each name."""
    with TensorWire(daemon.address) as wire:

        def keep(name: str, op: str, *inputs: object, **attributes: object) -> None:
            wire.call("op", op=op, inputs=inputs, attrs=attributes, keep=[name])

        keep("rows", "arange", shape=[batch.n, 1])
        keep("columns", "arange", shape=[batch.n])
        keep("ridge", "eq", "rows", "columns")
        keep("ridge", "mul", "ridge", float(RANK))
        for seed, name in enumerate(names):
            keep("x", "randn", shape=[batch.count, batch.n, RANK], seed=seed)
            keep(name, "gemm", "x", "x", "ridge", trans_b=True)
        yield wire


def time_ours(daemon: Daemon, batch: Batch) -> float:
    """Seconds for the op, at a client."""
    names = [f"a{turn}" for turn in range(batch.sets)]
    nodes = [node("cholesky", [name], f"L of {name}", f"info of {name}") for name in names]
    infos = [f"info of {name}" for name in names]

    with connection_with(daemon, batch, names) as wire:
        wire.call("graph_define", name="all", inputs=names, nodes=nodes, outputs=infos)
        for info in wire.call("graph_run", name="all", inputs=names)["outputs"]:
            assert not any(info["data"]), f"{batch} was not factored"

        def replay(times: int) -> None:
            run = {"name": "all", "inputs": names, "keep": infos}
            calls = b"".join(request(id, "graph_run", **run) for id in range(times))
            wire.send(calls + request(times, "sync"))
            for error, _ in wire.responses(times + 1).values():
                assert error is None, error

        return median_seconds(replay) / batch.sets


def time_torch(batch: Batch) -> tuple[float, str]:
    """Seconds, and which way was faster."""
    import torch

    def draw() -> Any:
        x = torch.randn(batch.count, batch.n, RANK, device="cuda")
        a = x @ x.mT
        a.diagonal(dim1=1, dim2=2).add_(RANK)
        return a

    def seconds(arguments: list[Any]) -> float:
        assert not torch.linalg.cholesky_ex(arguments[0]).info.any(), f"{batch} was not factored"
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for a in arguments:
                torch.linalg.cholesky_ex(a)

        def replay(times: int) -> None:
            for _ in range(times):
                graph.replay()
            torch.cuda.synchronize()

        return median_seconds(replay) / len(arguments)

    sets = [draw() for _ in range(batch.sets)]
    batched = seconds(sets)
    if batch.count == 1:
        return batched, "single"

    # A loop's time is in proportion to its length, so a long one is cut short.
    looped = batch.count * seconds([a for each in sets for a in each[:MAX_SETS]][:MAX_SETS])
    return min((batched, "batched"), (looped, "looped"))


def cholesky(_model: Path, report: Report) -> None:
    with Daemon(device="cuda:0") as daemon:
        with daemon.client() as client:
            report.note(device=client.info().devices[0]["description"], dtype="f32")
        ours = {batch: time_ours(daemon, batch) for batch in ON_GRID + OFF_GRID}

    speedups = {}
    for batch, seconds in ours.items():
        peer, way = time_torch(batch)
        speedups[batch] = peer / seconds
        report.row(
            batch=batch.count,
            n=batch.n,
            us=seconds * 1e6,
            peer_us=peer * 1e6,
            peer=way,
            speedup=peer / seconds,
            teraflops=batch.count * batch.n**3 / 3 / seconds / 1e12,
        )
    report.note(
        geometric_mean_on_grid=round(statistics.geometric_mean(speedups[b] for b in ON_GRID), 2),
        least_speedup=round(min(speedups.values()), 2),
    )
