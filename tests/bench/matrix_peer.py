"""PyTorch's GPT-2 block in its fastest form: the best attention kernel, through torch.compile."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.bench.compiling import Turns
from tests.bench.op_timing import Workload, compiled, time_torch

ATTENTION_KERNELS = (SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION)


@dataclass(frozen=True)
class BlockTimes:
    eager: float
    compiled: float
    attention_kernel: str


def block(x: Tensor, *weights: Tensor, heads: int) -> Tensor:
    def norm(x: Tensor, at: int) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], weights[at], weights[at + 1])

    def linear(x: Tensor, at: int) -> Tensor:
        return functional.linear(x, weights[at], weights[at + 1])

    qkv = linear(norm(x, 0), 2).view(*x.shape[:2], 3, heads, -1)
    query, key, value = qkv.permute(2, 0, 3, 1, 4)
    attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
    x = x + linear(attended.transpose(1, 2).flatten(2), 4)
    return x + linear(functional.gelu(linear(norm(x, 6), 8), approximate="tanh"), 10)


@torch.no_grad()
def time_block(workload: Workload, turns: Turns) -> BlockTimes:
    # The matrices are [outputs, inputs] here, as PyTorch's own modules keep them.
    workload = replace(workload, weights=[shape[::-1] for shape in workload.weights])
    function = partial(block, heads=workload.attributes["heads"])
    eager = {}
    with turns.compiling(threads=4):
        for kernel in ATTENTION_KERNELS:
            with turns.gpu, sdpa_kernel(kernel):
                eager[kernel] = time_torch(function, workload)
        best = min(eager, key=eager.__getitem__)
        with sdpa_kernel(best):
            tuned = compiled(function, workload)
    with turns.gpu, sdpa_kernel(best):
        return BlockTimes(eager[best], time_torch(tuned, workload), best.name.lower())
