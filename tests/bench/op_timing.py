"""Times one op, in the daemon or in PyTorch, by replaying a graph that holds many copies of it.

The copies take turns among sets of random inputs, so that none finds its input in the GPU's cache.
On both sides a result is dropped at once, and the next may take its memory. A graph has so many
copies that neither its launch nor the client's round trip weighs on their time.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tests.support.daemon import Daemon
from tests.support.tensor_wire import TensorWire
from tests.support.wire import request

Shape = tuple[int, ...]

BEYOND_CACHE = 128 << 20  # bytes
MAX_SETS = 64
MAX_COPIES = 8192
REPLAYS = 10


@dataclass(frozen=True)
class Method:
    least_seconds: float = 0.003  # that a replay lasts
    replays: int = REPLAYS  # in a run
    runs: int = 5
    clock: Callable[[], float] = time.perf_counter
    choose: Callable[[list[float]], float] = statistics.median  # among the runs' times


THOROUGH = Method()


def sets_for(input_bytes: int) -> int:
    return min(math.ceil(BEYOND_CACHE / max(input_bytes, 1)), MAX_SETS)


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
        return sets_for(self.input_bytes)


# It replays a graph as often as the method says, and waits for the device.
Run = Callable[[], None]


def replay_seconds(run: Run, method: Method = THOROUGH) -> float:
    """Of a replay, after a run to warm up."""
    times = []
    for _ in range(1 + method.runs):
        start = method.clock()
        run()
        times.append(method.clock() - start)
    return method.choose(times[1:]) / method.replays


def time_copy(graph_of: Callable[[int], Run], sets: int, method: Method) -> float:
    """Seconds for one copy. `graph_of` makes a graph of so many."""
    copies = sets
    while True:
        # With few copies the round trip weighs on their time, so this may take a second guess.
        run = graph_of(copies)
        seconds = replay_seconds(run, replace(method, runs=1))
        if seconds > 0.7 * method.least_seconds or copies >= MAX_COPIES:
            return replay_seconds(run, method) / copies
        rounds = math.ceil(method.least_seconds / max(seconds, 1e-6))
        copies = min(copies * rounds, MAX_COPIES)


def time_node(
    wire: TensorWire,
    node: Mapping[str, Any],
    sets: Sequence[Sequence[Any]],
    method: Method = THOROUGH,
) -> float:
    """Seconds for a graph's node, at a client. A set is its inputs, which name kept tensors."""
    kept = {name: None for inputs in sets for name in inputs if isinstance(name, str)}
    graph = {"name": "copies", "inputs": list(kept)}
    calls = [request(id, "graph_run", **graph, keep=["done"]) for id in range(method.replays)]

    def copy(number: int) -> dict[str, Any]:
        outputs = [f"{name}_{number}" for name in node["outputs"]]
        return {**node, "inputs": sets[number % len(sets)], "outputs": outputs}

    def run() -> None:
        wire.send(b"".join(calls) + request(len(calls), "sync"))
        for error, _ in wire.responses(len(calls) + 1).values():
            assert error is None, error

    def graph_of(copies: int) -> Run:
        # The graph's only output is tiny, so that no large result has to move between runs.
        done = {"op": "arange", "inputs": [], "attrs": {"shape": [1]}, "outputs": ["done"]}
        nodes = [*map(copy, range(copies)), done]
        wire.call("graph_define", **graph, nodes=nodes, outputs=["done"])
        return run

    return time_copy(graph_of, len(sets), method)


def time_ours(daemon: Daemon, workload: Workload) -> float:
    """Seconds for the op, at a client."""
    weights = {f"w{i}": shape for i, shape in enumerate(workload.weights)}
    sets = [
        {f"x{turn}_{i}": shape for i, shape in enumerate(workload.inputs)}
        for turn in range(workload.sets)
    ]
    shapes = {name: shape for each in (*sets, weights) for name, shape in each.items()}
    node = {"op": workload.op, "attrs": dict(workload.attributes), "outputs": ["y"]}

    with TensorWire(daemon.address) as wire:
        for seed, (name, shape) in enumerate(shapes.items()):
            attributes = {"shape": shape, "dtype": "bf16", "seed": seed}
            wire.call("op", op="randn", inputs=[], attrs=attributes, keep=[name])
        return time_node(wire, node, [[*inputs, *weights] for inputs in sets])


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
    return time_function(function, torch_arguments(workload))


def time_function(
    function: Callable[..., Any],
    sets: Sequence[Sequence[Any]],
    method: Method = THOROUGH,
    captured: bool = True,
) -> float:
    """Seconds for a call. Unless its copies are captured in a CUDA graph, they are a plain loop."""
    import torch

    function(*sets[0])

    def graph_of(copies: int) -> Run:
        def loop() -> None:
            for copy in range(copies):
                function(*sets[copy % len(sets)])

        replay = loop
        if captured:
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                loop()
            replay = graph.replay

        def run() -> None:
            for _ in range(method.replays):
                replay()
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()

        return run

    return time_copy(graph_of, len(sets), method)
