"""The suites of conv and unet, in bf16, beside PyTorch with cudnn.benchmark and channels_last."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.bench.op_timing import REPLAYS, Shape, Workload, replay_seconds, time_ours
from tests.bench.report import Report
from tests.support.daemon import Daemon
from tests.support.tensor_wire import TensorWire
from tests.support.wire import request


@dataclass(frozen=True)
class Layer:
    network: str
    batch: int
    side: int
    inputs: int
    outputs: int
    taps: int = 3
    stride: int = 1

    @property
    def workload(self) -> Workload:
        return Workload(
            "conv",
            [(self.batch, self.inputs, self.side, self.side)],
            [(self.outputs, self.inputs, self.taps, self.taps), (self.outputs,)],
            {"stride": self.stride, "padding": self.taps // 2, "activation": "relu"},
        )


LAYERS = (
    Layer("resnet", 32, 224, 3, 64, taps=7, stride=2),
    Layer("resnet", 32, 56, 64, 64),
    Layer("resnet", 32, 56, 64, 256, taps=1),
    Layer("resnet", 32, 56, 256, 64, taps=1),
    Layer("resnet", 32, 56, 128, 128, stride=2),
    Layer("resnet", 32, 28, 128, 128),
    Layer("resnet", 32, 14, 256, 256),
    Layer("resnet", 32, 14, 1024, 256, taps=1),
    Layer("resnet", 32, 7, 512, 512),
    Layer("unet", 8, 512, 3, 64),
    Layer("unet", 8, 512, 64, 64),
    Layer("unet", 8, 256, 256, 128),
    Layer("unet", 8, 128, 256, 256),
    Layer("unet", 8, 64, 1024, 512),
    Layer("unet", 8, 32, 1024, 1024),
    Layer("unet", 1, 256, 64, 64),
)

# The widths of the original U-Net, on colour pictures.
WIDTHS = (64, 128, 256, 512, 1024)
PICTURES = ((1, 3, 256, 256), (8, 3, 512, 512))


def conv(_model: Path, report: Report) -> None:
    from tests.bench.images_peer import time_conv

    with Daemon(device="cuda:0") as daemon, daemon.client() as client:
        report.note(device=client.info().devices[0]["description"], dtype="bf16")
        for layer in LAYERS:
            ours, peer = time_ours(daemon, layer.workload), time_conv(layer.workload)
            report.row(
                network=layer.network,
                x="{:>14}".format("x".join(map(str, layer.workload.inputs[0]))),
                w=f"{layer.outputs}x{layer.taps}x{layer.taps}/{layer.stride}",
                us=ours * 1e6,
                eager_us=peer.eager * 1e6,
                speedup=peer.eager / ours,
                fused_us=peer.fused * 1e6,
                over_fused=peer.fused / ours,
                fused_nchw_us=peer.fused_nchw * 1e6,
            )


def time_unet(daemon: Daemon, shape: Shape) -> float:
    """Seconds for a pass, as plain calls of the op on a kept tensor."""
    call = {"op": "unet", "inputs": ["x"], "attrs": {"model": "net"}, "keep": ["y"]}
    calls = b"".join(request(id, "op", **call) for id in range(REPLAYS))

    with TensorWire(daemon.address) as wire:
        wire.call("op", op="randn", inputs=[], attrs={"shape": shape, "dtype": "bf16"}, keep=["x"])

        def run() -> None:
            wire.send(calls + request(REPLAYS, "sync"))
            for error, _ in wire.responses(REPLAYS + 1).values():
                assert error is None, error

        return replay_seconds(run)


def unet(_model: Path, report: Report) -> None:
    from tests.bench import images_peer

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "net.safetensors")
        x, expected = images_peer.save_unet(path, WIDTHS, PICTURES[0])
        with (
            Daemon("--model", path, "--dtype", "bf16", device="cuda:0") as daemon,
            daemon.client() as client,
        ):
            report.describe(daemon)
            errors = client.unet(x, model="net").numpy() - expected
            report.note(relative_error=f"{np.linalg.norm(errors) / np.linalg.norm(expected):.1e}")
            ours = [time_unet(daemon, shape) for shape in PICTURES]

    peers = images_peer.time_unets(WIDTHS, PICTURES)
    for shape, seconds, (eager, compiled) in zip(PICTURES, ours, peers, strict=True):
        report.row(
            x="{:>11}".format("x".join(map(str, shape))),
            us=seconds * 1e6,
            eager_us=eager * 1e6,
            over_eager=eager / seconds,
            compiled_us=compiled * 1e6,
            over_compiled=compiled / seconds,
        )


SUITES = {"conv": conv, "unet": unet}
