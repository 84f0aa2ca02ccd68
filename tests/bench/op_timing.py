"""Times one op, in the daemon or in PyTorch, by replaying a graph that holds many copies of it.

The copies take turns among sets of random inputs, so that none finds its input in the GPU's cache.
On both sides a result is dropped at once, and the next may take its memory. A graph has so many
copies that neither its launch nor the client's round trip weighs on their time.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tests.support.daemon import Daemon
from tests.support.tensor_wire import TensorWire
from tests.support.wire import request

Shape = tuple[int, ...]

BEYOND_CACHE = 128 << 20  # bytes
MAX_SETS = 64
REPLAY_SECONDS = 0.003
REPLAYS = 10
RUNS = 5


@dataclass(frozen=True)
class Workload:
    """Its inputs are bf16, and standard normal."""

    op: str
    inputs: Sequence[Shape]  # which rotate
    weights: Sequence[Shape] = ()  # which follow them, and are the same for every copy
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @property
    def input_bytes(self) -> int:
        return 2 * sum(map(math.prod, self.inputs))

    @property
    def sets(self) -> int:
        return min(math.ceil(BEYOND_CACHE / self.input_bytes), MAX_SETS)


# It replays a graph REPLAYS times, and waits for the device.
Run = Callable[[], None]


def median_seconds(run: Run, runs: int = RUNS) -> float:
    """Of a replay, after a run to warm up."""
    times = []
    for _ in range(1 + runs):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]) / REPLAYS


def time_copy(graph_of: Callable[[int], Run], workload: Workload) -> float:
    """Seconds for one copy. `graph_of` makes a graph of so many."""
    rounds = math.ceil(REPLAY_SECONDS / median_seconds(graph_of(workload.sets), runs=1))
    copies = rounds * workload.sets
    return median_seconds(graph_of(copies)) / copies


def time_ours(daemon: Daemon, workload: Workload) -> float:
    """Seconds for the op, at a client."""
    weights = {f"w{i}": shape for i, shape in enumerate(workload.weights)}
    sets = [
        {f"x{turn}_{i}": shape for i, shape in enumerate(workload.inputs)}
        for turn in range(workload.sets)
    ]
    shapes = {name: shape for each in (*sets, weights) for name, shape in each.items()}

    def node(copy: int) -> dict[str, Any]:
        return {
            "op": workload.op,
            "inputs": [*sets[copy % len(sets)], *weights],
            "attrs": dict(workload.attributes),
            "outputs": [f"y{copy}"],
        }

    def graph_of(copies: int) -> Run:
        # The graph's only output is tiny, so that no large result has to move between runs.
        done = {"op": "arange", "inputs": [], "attrs": {"shape": [1]}, "outputs": ["done"]}
        graph = {"name": "copies", "inputs": list(shapes)}
        wire.call(
            "graph_define", **graph, nodes=[*map(node, range(copies)), done], outputs=["done"]
        )
        calls = b"".join(request(id, "graph_run", **graph, keep=["done"]) for id in range(REPLAYS))

        def run() -> None:
            wire.send(calls + request(REPLAYS, "sync"))
            for error, _ in wire.responses(REPLAYS + 1).values():
                assert error is None, error

        return run

    with TensorWire(daemon.address) as wire:
        for seed, (name, shape) in enumerate(shapes.items()):
            attributes = {"shape": shape, "dtype": "bf16", "seed": seed}
            wire.call("op", op="randn", inputs=[], attrs=attributes, keep=[name])
        return time_copy(graph_of, workload)


def torch_arguments(workload: Workload) -> list[list[Any]]:
    """Those of each set."""
    import torch

    def draw(shapes: Sequence[Shape]) -> list[Any]:
        return [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]

    weights = draw(workload.weights)
    return [draw(workload.inputs) + weights for _ in range(workload.sets)]


def compiled(function: Callable[..., Any], workload: Workload) -> Callable[..., Any]:
    """The function through torch.compile, with its kernels tuned for the workload."""
    import torch
    from torch._inductor import config

    config.coordinate_descent_tuning = True
    result: Callable[..., Any] = torch.compile(function, dynamic=False, fullgraph=True)
    result(*torch_arguments(workload)[0])
    return result


def time_torch(function: Callable[..., Any], workload: Workload) -> float:
    """Seconds for `function`, which takes the workload's inputs and weights."""
    import torch

    sets = torch_arguments(workload)
    function(*sets[0])

    def graph_of(copies: int) -> Run:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for copy in range(copies):
                function(*sets[copy % len(sets)])

        def run() -> None:
            for _ in range(REPLAYS):
                graph.replay()
            torch.cuda.synchronize()

        return run

    return time_copy(graph_of, workload)
