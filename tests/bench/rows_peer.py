"""The row ops in PyTorch: eager, and through torch.compile."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from tests.bench.compiling import Turns
from tests.bench.op_timing import Workload, compiled, time_torch

FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "layer_norm": lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
    "rms_norm": lambda x, weight: functional.rms_norm(x, weight.shape, weight),
    "softmax": lambda x: x.softmax(-1),
    "transpose": lambda x: x.t().clone(memory_format=torch.contiguous_format),
}


@torch.no_grad()
def time_op(workload: Workload, turns: Turns) -> tuple[float, float]:
    """Seconds, eager and compiled."""
    eager = FUNCTIONS[workload.op]
    with turns.compiling():
        tuned = compiled(eager, workload)
    with turns.gpu:
        return time_torch(eager, workload), time_torch(tuned, workload)


def copy_bandwidth() -> float:
    """Bytes a second, read and written, of the faster of a copy and an elementwise kernel."""
    workload = Workload("copy", [(1 << 29,)])
    seconds = min(time_torch(function, workload) for function in (torch.clone, torch.neg))
    return 2 * workload.input_bytes / seconds
