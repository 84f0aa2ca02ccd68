"""Holds every op against PyTorch: its values in float64, and its result types."""

import dataclasses

import numpy as np
import pytest
import torch

from tests.ops.case import EXACT, Case, groups, torch_dtype
from tests.ops.compare import dtypes_of
from tests.ops.tensors import ALL, FLOATS, Tensor

NAMES = {torch_dtype(torch, name): name for name in ALL}
GROUPS = [group for group in groups() if not group.huge]

# No other library has their stream of numbers. tests/ops tests their distributions.
WITHOUT_PEER = {"rand", "randn"}


def to_torch(value, widen):
    if not isinstance(value, Tensor):
        return value
    if widen and value.dtype in FLOATS:
        return torch.from_numpy(np.array(value.values))
    if value.dtype == "bf16":
        return torch.from_numpy(np.array(value.raw).view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(np.array(value.values if value.dtype == "bool" else value.raw))


def run_peer(case, widen):
    """Widened, even what PyTorch makes of integers and bare numbers is float64."""
    inputs = [to_torch(each, widen) for each in case.inputs]
    torch.set_default_dtype(torch.float64 if widen else torch.float32)
    try:
        result = case.peer(torch, *inputs, **case.attributes)
    finally:
        torch.set_default_dtype(torch.float32)
    return list(result) if isinstance(result, tuple) else [result]


def to_numpy(result):
    return (result.double() if result.is_floating_point() else result).detach().numpy()


def with_peers(group):
    return (case for case in group if isinstance(case, Case) and case.peer)


def hold_to_pytorch(runner, op, case):
    expected = [to_numpy(each) for each in run_peer(case, widen=True)]
    if case.peer_has_same_dtypes:
        dtypes = [NAMES[each.dtype] for each in run_peer(case, widen=False)]
        assert dtypes_of(case, len(dtypes)) == dtypes, f"{op} {case}"
    if case.bits:
        # Widening keeps every value, but not the bits of a NaN.
        case = dataclasses.replace(case, bits=False, tolerance=EXACT)
    runner.check(op, case, expected, quick=True)


@pytest.mark.parametrize("op", sorted({group.op for group in GROUPS}))
def test_op_agrees_with_pytorch(op_runner, op):
    if op in WITHOUT_PEER:
        pytest.skip("PyTorch draws other numbers")
    count = 0
    for group in GROUPS:
        for case in with_peers(group) if group.op == op else ():
            hold_to_pytorch(op_runner, op, case)
            count += 1
    assert count > 0, f"no case of {op} has a peer"
