"""Runs cases through op_runner, which tests/ops/runner builds into the build folder."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tests.ops.case import Call, Case, Group, Input, Refusal
from tests.ops.compare import check_outputs
from tests.ops.tensors import STORAGE, Array, Tensor, tensor

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / os.environ.get("TENSORD_BUILD", "build") / "op_runner"


class Refused(AssertionError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.code = code
        self.message = message


def as_tensor(value: Tensor | bool | int | float) -> Tensor:
    if isinstance(value, Tensor):
        return value
    kind = "bool" if isinstance(value, bool) else "i64" if isinstance(value, int) else "f64"
    return tensor(value, kind)


def describe_input(value: Input) -> dict[str, Any] | None:
    if value is None:
        return None
    sent = as_tensor(value)
    return {"dtype": sent.dtype, "shape": sent.shape, "is_number": sent is not value}


def describe_attribute(value: Any) -> tuple[str, Any]:
    if isinstance(value, bool):
        return "bool", value
    if isinstance(value, int | np.integer):
        return "integer", str(value)
    if isinstance(value, float):
        return "real", value.hex()
    if isinstance(value, str):
        return "text", value
    if isinstance(value, dict):
        return "input", value["input"]
    if any(isinstance(each, float) for each in value):
        return "reals", [float(each).hex() for each in value]
    return "integers", [int(each) for each in value]


def bytes_of(array: Array) -> memoryview:
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def have_same_bits(these: Sequence[Tensor], those: Sequence[Tensor]) -> bool:
    return len(these) == len(those) and all(
        (a.dtype, a.shape) == (b.dtype, b.shape)
        and np.array_equal(bytes_of(a.raw), bytes_of(b.raw))
        for a, b in zip(these, those, strict=True)
    )


class Runner:
    """One op_runner. If an op crashes it, that case fails, and the next starts another."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.start()

    def start(self) -> None:
        assert PROGRAM.exists(), f"there is no {PROGRAM}; make test builds it"
        wrapper = shlex.split(os.environ.get("TENSORD_TEST_WRAPPER", ""))
        self.process = subprocess.Popen(
            [*wrapper, PROGRAM, self.device], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout
        greeting = self.read_line()
        self.ops: dict[str, Any] = greeting["ops"]
        self.variants: list[str] = greeting["variants"]

    def close(self) -> None:
        self.process.communicate()
        assert self.process.returncode == 0, f"op_runner ended with {self.process.returncode}"

    def read_line(self) -> Any:
        line = self.replies.readline()
        assert line, f"op_runner ended with {self.process.wait()}"
        return json.loads(line)

    def read_tensor(self, dtype: str, shape: Sequence[int]) -> Tensor:
        size = int(np.prod(shape)) * np.dtype(STORAGE[dtype]).itemsize
        return Tensor(dtype, np.frombuffer(self.replies.read(size), STORAGE[dtype]).reshape(shape))

    def run(self, op: str, call: Call, variant: int = 0, flaw: str | None = None) -> list[Tensor]:
        """The op's outputs. Raises Refused for its error, or for a rule that it broke."""
        if self.process.poll() is not None:
            self.start()
        request = {
            "op": op,
            "inputs": [describe_input(each) for each in call.inputs],
            "attributes": [
                (name, *describe_attribute(value))
                for name, value in call.attributes.items()
                if value is not None
            ],
            "variant": variant,
            "flaw": flaw,
        }
        self.requests.write(json.dumps(request).encode() + b"\n")
        for each in call.inputs:
            if each is not None:
                self.requests.write(bytes_of(as_tensor(each).raw))
        self.requests.flush()
        reply = self.read_line()
        if "code" in reply:
            raise Refused(**reply)
        return [self.read_tensor(**output) for output in reply["outputs"]]

    def check(
        self, op: str, case: Case, expected: Sequence[Array] | None = None, *, quick: bool = False
    ) -> None:
        """Holds every variant, or if `quick` the first, to the reference or to `expected`."""
        expected = case.expected() if expected is None else expected
        checked: list[Tensor] | None = None
        for variant, name in enumerate(self.variants[: 1 if quick else None]):
            try:
                outputs = self.run(op, case, variant)
                if checked is None or not have_same_bits(outputs, checked):
                    check_outputs(case, outputs, expected)
                checked = outputs
            except AssertionError as error:
                raise AssertionError(f"{op} {case} on {name}: {error}") from None

    def check_refusal(self, op: str, refusal: Refusal) -> None:
        try:
            self.run(op, refusal)
        except Refused as error:
            is_right = error.code == refusal.code and refusal.message in error.message
            assert is_right, f"{op} {refusal}: {error}; expected {refusal.code}: {refusal.message}"
            assert error.message.startswith(f"{op}: "), f"the op's name is not first: {error}"
        else:
            raise AssertionError(f"{op} {refusal} was not refused with: {refusal.message}")

    def check_group(self, group: Group) -> None:
        count = 0
        for case in group:
            count += 1
            if isinstance(case, Refusal):
                self.check_refusal(group.op, case)
            else:
                self.check(group.op, case, quick=group.huge)
        assert count > 0, f"{group.name} is empty"
