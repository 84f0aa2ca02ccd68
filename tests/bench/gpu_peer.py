"""The GPU peers: torch.compile in bf16, with no server or tokenizer around it.

Decoding is bare greedy steps, replayed as a CUDA graph. Several forms are compiled for each batch
size, each in a process of its own, and the fastest one counts.
"""

import itertools
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tests.bench.compiling import Turns, in_processes
from tests.bench.streams import PROMPT_TOKENS, REPLY_TOKENS

POSITION = PROMPT_TOKENS + REPLY_TOKENS // 2 - 1  # the middle of a benchmark's reply


@dataclass(frozen=True)
class Form:
    batch: int
    fused_attention: bool  # PyTorch's own attention kernel, or arithmetic for the compiler to fuse
    slots: int  # in the static cache

    def __str__(self) -> str:
        return f"{'SDPA' if self.fused_attention else 'compiled'} attention, {self.slots} slots"


@dataclass(frozen=True)
class StepTimes:
    eager: float
    compiled: float


class Trunk(torch.nn.Module):
    """GPT-2 up to its logits. A subclass supplies the attention."""

    def __init__(self, folder: Path) -> None:
        from transformers import GPT2LMHeadModel

        super().__init__()
        self.net = GPT2LMHeadModel.from_pretrained(folder).transformer.to("cuda", torch.bfloat16)
        self.heads = self.net.config.n_head
        self.vocabulary = self.net.config.vocab_size

        # cuBLAS is fastest with the depth contiguous, and with an even number of features.
        for block in self.net.h:
            for linear in (block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj):
                linear.weight = torch.nn.Parameter(linear.weight.T.contiguous())
        self.head = functional.pad(self.net.wte.weight, (0, 0, 0, -self.vocabulary % 64))

    def logits(self, x: Tensor, attend: Callable[[int, Tensor], Tensor]) -> Tensor:
        def apply(linear: Any, x: Tensor) -> Tensor:
            return functional.linear(x, linear.weight, linear.bias)

        for layer, block in enumerate(self.net.h):
            attended = attend(layer, apply(block.attn.c_attn, block.ln_1(x)))
            x = x + apply(block.attn.c_proj, attended.reshape(x.shape))
            hidden = functional.gelu(apply(block.mlp.c_fc, block.ln_2(x)), approximate="tanh")
            x = x + apply(block.mlp.c_proj, hidden)
        return functional.linear(self.net.ln_f(x), self.head)[..., : self.vocabulary]


class Scorer(Trunk):
    def attend(self, _: int, qkv: Tensor) -> Tensor:
        parts = qkv.view(*qkv.shape[:2], 3, self.heads, -1).transpose(1, 3).unbind(2)
        return functional.scaled_dot_product_attention(*parts, is_causal=True).transpose(1, 2)

    def forward(self, tokens: Tensor, following: Tensor) -> Tensor:
        logits = self.logits(self.net.wte(tokens) + self.net.wpe.weight, self.attend)
        return functional.cross_entropy(logits.flatten(0, 1).float(), following, reduction="none")


class Decoder(Trunk):
    def __init__(self, folder: Path, form: Form) -> None:
        super().__init__(folder)
        self.form = form
        shape = (form.batch, self.heads, form.slots, self.net.config.n_embd // self.heads)
        self.cache = [
            [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(2)]
            for _ in self.net.h
        ]

    def attend(self, layer: int, qkv: Tensor, position: Tensor) -> Tensor:
        query, key, value = qkv.view(len(qkv), 3, self.heads, 1, -1).unbind(1)
        keys, values = self.cache[layer]
        keys[:, :, position] = key
        values[:, :, position] = value
        visible = (torch.arange(self.form.slots, device="cuda") <= position)[None, None, None]
        if self.form.fused_attention:
            return functional.scaled_dot_product_attention(query, keys, values, visible)
        scores = (query.float() * keys).sum(-1)[:, :, None] * query.shape[-1] ** -0.5
        shares = torch.where(visible, scores, -torch.inf).softmax(-1)
        return (shares.transpose(2, 3) * values).sum(2).to(query.dtype)

    def forward(self, tokens: Tensor, position: Tensor) -> None:
        x = self.net.wte(tokens) + self.net.wpe(position)
        tokens.copy_(
            self.logits(x, lambda layer, qkv: self.attend(layer, qkv, position)).argmax(-1)
        )


def seconds_each(work: Callable[[], object], repeats: int = 4, replays: int = 10) -> float:
    """The median time of `work`, from replays of a graph that holds it several times."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            work()
    times = []
    for _ in range(10):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(replays):
            graph.replay()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / replays / repeats)
    return statistics.median(times[1:])


@torch.no_grad()
def _time_form(folder: Path, form: Form, turns: Turns) -> StepTimes:
    from torch._inductor import config

    config.coordinate_descent_tuning = True
    with turns.compiling():
        eager = Decoder(folder, form)
        step = torch.compile(eager, dynamic=False, fullgraph=True)
        tokens = torch.randint(step.vocabulary, (form.batch, 1), device="cuda")
        position = torch.tensor([POSITION], device="cuda")
        for _ in range(3):
            eager(tokens, position)
            step(tokens, position)
    with turns.gpu:
        return StepTimes(
            eager=seconds_each(lambda: eager(tokens, position), replays=2),
            compiled=seconds_each(lambda: step(tokens, position)),
        )


def time_forms(folder: Path, batches: Sequence[int]) -> dict[Form, StepTimes]:
    """Seconds a step, for every form."""
    slots = (POSITION + 1, PROMPT_TOKENS + REPLY_TOKENS)
    forms = [Form(*choice) for choice in itertools.product(batches, (True, False), slots)]
    return dict(zip(forms, in_processes(partial(_time_form, folder), forms), strict=True))


@torch.no_grad()
def scoring_rate(folder: Path, texts: int = 32) -> float:
    """Tokens a second, over batches of full contexts that are already on the GPU."""
    score = torch.compile(Scorer(folder), dynamic=False, fullgraph=True)
    tokens = torch.randint(score.vocabulary, (texts, score.net.config.n_positions), device="cuda")
    following = tokens.roll(-1, 1).flatten()
    times = []
    for _ in range(3 + 9):
        start = time.perf_counter()
        score(tokens, following)
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return tokens.numel() / statistics.median(times[3:])


def read_bandwidth() -> float:
    """Bytes a second that the GPU reads, from an array far larger than its cache."""
    values = torch.rand(1 << 29, device="cuda")
    return values.nbytes / min(seconds_each(reduce) for reduce in (values.sum, values.max))
