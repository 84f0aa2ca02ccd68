"""Convolutions and the U-Net in PyTorch, with cudnn.benchmark and channels_last."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from tests.bench.compiling import Turns, in_processes
from tests.bench.op_timing import REPLAYS, Shape, Workload, replay_seconds, time_torch

CLASSES = 2


@dataclass(frozen=True)
class ConvTimes:
    eager: float  # conv2d and relu_
    fused: float  # torch.cudnn_convolution_relu
    fused_nchw: float  # the same, on tensors that come and go as a client's do


@torch.no_grad()
def time_conv(workload: Workload) -> ConvTimes:
    torch.backends.cudnn.benchmark = True
    stride, padding = ([workload.attributes[name]] * 2 for name in ("stride", "padding"))

    def eager(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return functional.conv2d(x, w, bias, stride, padding).relu_()

    def fused(x: Tensor, w: Tensor, bias: Tensor) -> Tensor:
        return torch.cudnn_convolution_relu(x, w, bias, stride, padding, [1, 1], 1)

    def time_channels_last(function: Any) -> float:
        x, (w, bias) = workload.inputs[0], workload.weights
        stored = replace(
            workload, inputs=[(x[0], *x[2:], x[1])], weights=[(w[0], *w[2:], w[1]), bias]
        )
        return time_torch(lambda x, w, b: function(x.movedim(3, 1), w.movedim(3, 1), b), stored)

    return ConvTimes(*map(time_channels_last, (eager, fused)), time_torch(fused, workload))


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, goes_up: bool = False) -> None:
        super().__init__()
        if goes_up:
            self.upsample = nn.ConvTranspose2d(inputs, width, 2, stride=2)
        self.conv1 = nn.Conv2d(inputs, width, 3, padding=1, bias=False)
        self.norm1: nn.Module = nn.BatchNorm2d(width)
        self.conv2 = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.norm2: nn.Module = nn.BatchNorm2d(width)
        for conv in (self.conv1, self.conv2):
            nn.init.kaiming_normal_(conv.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm1(self.conv1(x)).relu_()
        return self.norm2(self.conv2(x)).relu_()

    def fold(self) -> None:
        self.conv1, self.norm1 = fuse_conv_bn_eval(self.conv1, self.norm1), nn.Identity()
        self.conv2, self.norm2 = fuse_conv_bn_eval(self.conv2, self.norm2), nn.Identity()


class UNet(nn.Module):
    """For sizes that need no padding. Each width is twice the one before."""

    def __init__(self, channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(Block(*pair) for pair in pairwise([channels, *widths]))
        self.up = nn.ModuleList(Block(*pair, True) for pair in pairwise(reversed(widths)))
        self.head = nn.Conv2d(widths[0], CLASSES, 1)
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        skips = [self.down[0](x)]
        for block in self.down[1:]:
            skips.append(block(functional.max_pool2d(skips[-1], 2)))
        x = skips.pop()
        for block in self.up:
            x = block(torch.cat([skips.pop(), block.upsample(x)], 1))
        return self.head(x)

    def folded(self) -> "UNet":
        net = copy.deepcopy(self)
        for block in (*net.down, *net.up):
            block.fold()
        return net


def save_unet(path: Path, widths: Sequence[int], shape: Shape) -> tuple[Any, Any]:
    """Saves a random one. Returns an input, and the network's result for it in f32."""
    net, x = UNet(shape[1], widths), torch.randn(shape)
    save_file(net.state_dict(), path)
    return x.numpy(), net(x).numpy()


def time_passes(run: Any) -> float:
    def passes() -> None:
        for _ in range(REPLAYS):
            run()
        torch.cuda.synchronize()

    return replay_seconds(passes)


@torch.no_grad()
def _time_unet(widths: Sequence[int], shape: Shape, turns: Turns) -> tuple[float, float]:
    torch.backends.cudnn.benchmark = True
    form: Any = {"device": "cuda", "dtype": torch.bfloat16, "memory_format": torch.channels_last}
    net = UNet(shape[1], widths)
    nets = net.folded().to(**form), net.to(**form)
    x = torch.randn(shape).to(**form)
    with turns.compiling(threads=6):
        with turns.gpu:
            eager = min(time_passes(partial(each, x)) for each in nets)
        compiled = torch.compile(nets[0], dynamic=False, fullgraph=True)
        compiled(x)
    with turns.gpu:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            compiled(x)
        return eager, time_passes(graph.replay)


def time_unets(widths: Sequence[int], shapes: Sequence[Shape]) -> list[tuple[float, float]]:
    """Seconds for each shape: eager, with its norms folded or not, and compiled as a CUDA graph."""
    return in_processes(partial(_time_unet, widths), shapes)
