"""Runs a case in the daemon and in PyTorch: once to compare the results, and then for its time."""

import ctypes
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tests.bench.op_timing import Method, sets_for, time_function, time_node
from tests.bench.sweep.draw import DTYPES, NAMES, ON_GPU, PLACE, Case
from tests.support.daemon import Daemon
from tests.support.tensor_wire import TensorWire, span
from tests.support.wire import request

BRIEF = Method(least_seconds=0.001, runs=3)
ON_THE_CPU = Method(least_seconds=0.01, replays=1, runs=3, choose=min)
SHARED_BYTES = 1 << 30  # more than any tensor has. Only what is used takes memory
HALVES = (torch.float16, torch.bfloat16)


class Disagreement(Exception):
    pass


def as_list(result: Tensor | Sequence[Tensor]) -> list[Tensor]:
    return [result] if isinstance(result, Tensor) else list(result)


def copied(value: Any, widened: bool = False) -> Any:
    if not isinstance(value, Tensor):
        return value
    return value.float() if widened and value.dtype in HALVES else value.clone()


def check(got: Tensor, expected: Tensor) -> None:
    """This only shows that both sides do the same job. tests/ops holds ops to their accuracy."""
    if got.shape != expected.shape:
        raise Disagreement(f"the shape is {list(got.shape)}, expected {list(expected.shape)}")
    if not got.is_floating_point():
        if not torch.equal(got, expected):
            raise Disagreement(f"{int((got != expected).sum())} values differ")
        return
    error, size = (got.float() - expected.float()).norm(), expected.float().norm()
    if not error <= (3e-2 if got.dtype in HALVES else 3e-3) * size:
        raise Disagreement(f"the relative error is {error / size:.2g}")


def keep_freed_memory() -> None:
    """The daemon reuses its memory. This spares PyTorch, too, a page fault for each new result."""
    trim_threshold, mmap_max = -1, -4
    ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
    ctypes.CDLL(None).mallopt(mmap_max, 0)


def cpu_seconds(pid: int) -> float:
    """The kernel counts another process's time exactly only while it sleeps, hence the wait."""
    clock = ctypes.c_int()
    ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    time.sleep(0.001)
    return time.clock_gettime(clock.value)


class Sides(TensorWire):
    def __init__(self, daemon: Daemon, threads: int) -> None:
        super().__init__(daemon.address)
        self.description = self.call("info")["devices"][0]["description"]
        self.outputs = {op["name"]: op["outputs"] for op in self.call("describe")["ops"]}
        self.shared = torch.frombuffer(self.share(SHARED_BYTES), dtype=torch.uint8)
        self.method = self.peer_method = BRIEF
        torch.set_grad_enabled(False)
        if ON_GPU:
            torch.cuda.set_device(PLACE)
            torch.backends.cudnn.allow_tf32 = False
            return
        torch.set_num_threads(threads)
        keep_freed_memory()
        self.method = self.peer_method = ON_THE_CPU
        if threads == 1:  # CPU time, which other programs disturb less
            self.peer_method = replace(ON_THE_CPU, clock=time.process_time)
            self.method = replace(ON_THE_CPU, clock=partial(cpu_seconds, daemon.process.pid))

    def __enter__(self) -> "Sides":
        return self

    def put(self, tensor: Tensor, names: Sequence[str]) -> None:
        self.shared[: tensor.nbytes] = tensor.reshape(-1).view(torch.uint8)
        form = {"dtype": NAMES[tensor.dtype], "shape": list(tensor.shape)}
        for name in names:
            self.call("put", name=name, tensor={**form, "data": span(0, tensor.nbytes)})

    def get(self, name: str) -> Tensor:
        result = self.call("get", name=name, into=span(0, SHARED_BYTES))
        stored = self.shared[: result["data"]["length"]].to(PLACE)
        return stored.view(DTYPES[result["dtype"]]).reshape(result["shape"])

    def verify(self, op: str, case: Case, inputs: Sequence[Any]) -> None:
        outputs = self.outputs[op]
        self.send(request(0, "op", op=op, inputs=inputs, attrs=case.attributes, keep=outputs))
        if error := self.responses(1)[0][0]:
            raise Disagreement(error)

        # The peer may round between its steps, so the values are those that it gives in f32.
        typed = as_list(case.peer(*map(copied, case.inputs)))
        wide = [copied(each, widened=True) for each in case.inputs]
        exact = as_list(case.peer(*(each.double() if case.drifts else each for each in wide)))
        for name, form, expected in list(zip(outputs, typed, exact, strict=False))[: case.checked]:
            got = self.get(name)
            if got.dtype != form.dtype:
                raise Disagreement(f"{name} is {got.dtype}, expected {form.dtype}")
            check(case.summary(got), case.summary(expected))

    def compare(self, op: str, case: Case) -> tuple[float, float]:
        """Our seconds, and the peer's. Raises Disagreement if the results differ."""
        tensors = {i: each for i, each in enumerate(case.inputs) if isinstance(each, Tensor)}
        turns = range(sets_for(sum(each.nbytes for each in tensors.values())) if ON_GPU else 1)
        sets = [
            [f"in{turn}_{i}" if i in tensors else each for i, each in enumerate(case.inputs)]
            for turn in turns
        ]
        node = {"op": op, "attrs": case.attributes, "outputs": self.outputs[op]}
        for i, tensor in tensors.items():
            self.put(tensor, [inputs[i] for inputs in sets])
        try:
            self.verify(op, case, sets[0])
            seconds = time_node(self, node, sets, self.method)
            self.call("graph_free", name="copies")
        finally:
            self.call("free", names=[each[i] for each in sets for i in tensors] + node["outputs"])
        arguments = [list(map(copied, case.inputs)) for _ in turns]
        captured = ON_GPU and not case.waits
        return seconds, time_function(case.peer, arguments, self.peer_method, captured)
