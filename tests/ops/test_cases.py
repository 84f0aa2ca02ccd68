"""Every case of every op, and the proof that no op or dtype goes without."""

import dataclasses

import pytest

from tests.ops.case import Case, groups
from tests.ops.harness import Refused
from tests.ops.tensors import ALL, Tensor, tensor

GROUPS = groups(with_gpu=True)


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group.name)
def test_group(op_runner, group, request):
    if group.huge and not request.config.getoption("--huge"):
        pytest.skip("more than 2^31 elements: needs --huge, and about 16 GB of memory")
    if group.gpu and op_runner.device == "cpu":
        pytest.skip("these sizes matter only to a GPU's kernels")
    op_runner.check_group(group)


def retyped(case, old, new):
    inputs = [
        tensor(each.values, new) if isinstance(each, Tensor) and each.dtype == old else each
        for each in case.inputs
    ]
    made = {} if case.inputs else {"dtype": new}
    return dataclasses.replace(case, inputs=inputs, attributes={**case.attributes, **made})


def gaps(runner, op, known):
    """What the op accepts, and no case among the `known` groups tries."""
    samples = {}
    for group in known:
        is_needed = group.op == op and not group.huge and group.dtype not in samples
        if is_needed and (case := next((each for each in group if isinstance(each, Case)), None)):
            samples[group.dtype] = case
    if not samples:
        return [f"{op} has no cases"]
    found = []
    old, sample = next(iter(samples.items()))
    for dtype in (dtype for dtype in ALL if dtype not in samples):
        try:
            runner.run(op, retyped(sample, old, dtype))
        except Refused as error:
            if error.code in ("invalid_argument", "unsupported"):
                continue
        found.append(f"{op} takes {dtype}, and has no cases of it")
    return found


def test_every_op_has_cases_in_every_dtype_that_it_takes(op_runner):
    assert [gap for op in op_runner.ops for gap in gaps(op_runner, op, GROUPS)] == []


def test_missing_cases_are_noticed(op_runner):
    assert gaps(op_runner, "exp", [g for g in GROUPS if g.op != "exp"]) == ["exp has no cases"]
    assert gaps(op_runner, "exp", [g for g in GROUPS if g.dtype != "bf16"]) == [
        "exp takes bf16, and has no cases of it"
    ]
