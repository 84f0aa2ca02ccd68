"""What a daemon replies to fixed calls."""

import json
from typing import Any

import msgpack
import numpy as np

from tests.compat.facts import NEAR, Facts
from tests.compat.protocol import outline
from tests.ops.tensors import STORAGE, Tensor
from tests.support.conversations import CONVERSATIONS, REGION_BYTES, Call, call, i64, ramp
from tests.support.daemon import Daemon
from tests.support.tensor_wire import TensorWire, memfd

_HEADS = [ramp(1, 1, 2, 4, start=start) for start in (0, 9, 20)]
_IMAGE = ramp(1, 2, 4, start=3)
_POSITIVE = {"dtype": "f32", "shape": [2, 2], "data": np.array([4, 2, 2, 5], "<f4").tobytes()}

# Any other op is called with a [2, 3] tensor for each input that it needs.
OP_ARGUMENTS: dict[str, dict[str, Any]] = {
    "layer_norm": {"inputs": [ramp(2, 3), ramp(3, start=7), ramp(3, start=11)]},
    "add_rms_norm": {"inputs": [ramp(2, 3), ramp(2, 3, start=7), ramp(3)]},
    "rms_norm_add": {"inputs": [ramp(2, 3), ramp(3), ramp(2, 3, start=7)]},
    "qk_norm_rope": {"inputs": [*_HEADS[:2], ramp(4), ramp(4, start=3), ramp(2), ramp(2, start=5)]},
    "cast": {"attrs": {"dtype": "i32"}},
    "where": {"inputs": [{"dtype": "bool", "shape": [3], "data": b"\1\0\1"}, ramp(3), -1]},
    "gemm": {"inputs": [ramp(2, 3), ramp(3, 2, start=7), ramp(2)]},
    "attention": {"inputs": _HEADS, "attrs": {"causal": True}},
    "transformer_block": {"inputs": [ramp(1, 2, 8)], "attrs": {"model": "tiny", "layer": 0}},
    "reshape": {"attrs": {"shape": [3, -1]}},
    "slice": {"attrs": {"start": 1}},
    "concat": {"inputs": [ramp(1, 2), ramp(1, 2, start=7)]},
    "gather": {"inputs": [ramp(2, 3), i64(-1, 0)]},
    "scatter": {"inputs": [ramp(2, 3), i64(-1), ramp(1, 3, start=7)]},
    "bitwise_not": {"inputs": [i64(5, -3)]},
    **{f"bitwise_{op}": {"inputs": [i64(5, -3), i64(6, 7)]} for op in ("and", "or", "xor")},
    "topk": {"attrs": {"k": 2}},
    "full": {"attrs": {"shape": [2], "value": 3}},
    "arange": {"attrs": {"shape": [2, 2]}},
    "rand": {"attrs": {"shape": [4], "seed": 1}},
    "randn": {"attrs": {"shape": [4], "seed": 1}},
    "adamw": {"attrs": {"step": 2, "lr": 0.5}},
    "conv": {"inputs": [_IMAGE, ramp(3, 2, 2), ramp(3)], "attrs": {"padding": 1}},
    "conv_transpose": {"inputs": [_IMAGE, ramp(2, 1, 3)], "attrs": {"stride": 2}},
    "conv_grad_weight": {"inputs": [_IMAGE, ramp(1, 1, 3)], "attrs": {"kernel_size": 2}},
    "max_pool": {"inputs": [_IMAGE], "attrs": {"kernel_size": 2}},
    "avg_pool": {"inputs": [_IMAGE], "attrs": {"kernel_size": 2, "padding": 1}},
    "batch_norm": {"inputs": [_IMAGE, ramp(2), ramp(2, start=5)], "attrs": {"training": True}},
    "batch_norm_grad": {"attrs": {"training": True}},
    "group_norm": {"attrs": {"groups": 1}},
    "group_norm_grad": {"attrs": {"groups": 1}},
    "upsample": {"inputs": [_IMAGE], "attrs": {"size": 6, "mode": "linear"}},
    "unet": {"inputs": [_IMAGE, *[ramp(2, 2, 3), ramp(2)] * 3]},
    "cholesky": {"inputs": [_POSITIVE]},
    "solve_triangular": {"inputs": [_POSITIVE, ramp(2, 3)]},
    "cholesky_solve": {"inputs": [ramp(2, 3), _POSITIVE]},
}


def op_call(op: dict[str, Any]) -> Call:
    count = sum(each["required"] for each in op["inputs"])
    inputs = [ramp(2, 3, start=7 * index) for index in range(count)]
    return call("op", op=op["name"], **{"inputs": inputs} | OP_ARGUMENTS.get(op["name"], {}))


def _readable(value: Any, digits: int) -> Any:
    """A tensor's bytes become its values."""
    if isinstance(value, dict):
        if "dtype" in value and isinstance(value.get("data"), bytes):
            raw = np.frombuffer(value["data"], STORAGE[value["dtype"]])
            value = value | {"data": Tensor(value["dtype"], raw).values.tolist()}
        return {key: _readable(item, digits) for key, item in value.items()}
    if isinstance(value, list):
        return [_readable(item, digits) for item in value]
    if isinstance(value, float):
        return float(f"{value:.{digits}g}")
    return {"bin": value.hex()} if isinstance(value, bytes) else value


def _exchange(wire: TensorWire, method: str, args: dict[str, Any]) -> Facts:
    """An error's message may change, and so may where a stream is cut into chunks."""
    message = msgpack.packb([0, 1, method, [args]])
    if method == "region_define":
        with open(memfd(REGION_BYTES), "rb") as memory:
            wire.send_with(message, memory.fileno())
    else:
        wire.send(message)

    chunks: dict[str, Any] = {}
    while (reply := wire.receive())[0] == 2:
        for key, part in reply[2][0].items() if reply[1] == "chunk" else ():
            chunks[key] = chunks[key] + part if key in chunks and key != "id" else part

    facts = {"sent": f"{method} {json.dumps(_readable(args, 4), ensure_ascii=False)}"}
    if reply[2]:
        return facts | {"error": reply[2]["code"]}
    answer = {"result": reply[3], "chunks": chunks} if chunks else {"result": reply[3]}
    return facts | {NEAR: _readable(answer, 6)}


def call_facts(daemon: Daemon) -> Facts:
    facts: Facts = {}
    for name, calls in CONVERSATIONS.items():
        with TensorWire(daemon.address) as wire:
            facts[name] = {str(index): _exchange(wire, *each) for index, each in enumerate(calls)}
    with TensorWire(daemon.address) as wire:
        ops = wire.call("describe")["ops"]
        facts["ops"] = {op["name"]: _exchange(wire, *op_call(op)) for op in ops}
        facts["info"] = outline(wire.call("info"))
    return facts
