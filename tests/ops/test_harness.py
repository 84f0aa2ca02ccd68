"""The harness fails an op that is wrong."""

import dataclasses

import numpy as np
import pytest

from tests.ops.case import EXACT, Case, Group, Refusal, Tolerance
from tests.ops.cases.unary import unary
from tests.ops.compare import check_outputs
from tests.ops.tensors import FLOATS, HALVES, STORAGE, Draw, Tensor, rounded, tensor, zeros


def judge(got, expected, dtype="f32", **options):
    case = Case([], reference=lambda: np.asarray(expected), dtypes=dtype, **options)
    check_outputs(case, [got if isinstance(got, Tensor) else tensor(got, dtype)], case.expected())


@pytest.mark.parametrize("dtype", ["f32", "bf16", "i32", "u8"])
@pytest.mark.parametrize(
    ("flaw", "complaint"),
    [
        ("value", r"1 of 37 values are wrong. At \[36\]"),
        ("unwritten", "element 36 of output 0 differs between two runs"),
        ("overrun", "wrote past the end of output 0"),
        ("underrun", "wrote before output 0"),
        ("input", "wrote into input 0"),
    ],
)
def test_a_flawed_op_fails(op_runner, flaw, complaint, dtype):
    # The right result in an integer dtype has the very bits that outputs are first filled with.
    case = unary("neg", tensor(np.ones(37), dtype))
    check_outputs(case, op_runner.run("neg", case), case.expected())
    with pytest.raises(AssertionError, match=complaint):
        check_outputs(case, op_runner.run("neg", case, flaw=flaw), case.expected())


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(("op", "other"), [("gelu", "gelu_tanh"), ("gelu_tanh", "gelu")])
def test_one_gelu_fails_as_the_other(op_runner, op, other, dtype):
    case = unary(op, Draw("gelu").ordinary(256, dtype))
    op_runner.check(op, case)
    with pytest.raises(AssertionError, match="values are wrong"):
        op_runner.check(other, case)


@pytest.mark.parametrize("tolerance", [EXACT, Tolerance(), Tolerance(scale=np.inf)])
@pytest.mark.parametrize(
    ("got", "expected"),
    [(np.nan, 1), (1, np.nan), (np.inf, np.nan), (np.nan, np.inf), (np.inf, 1), (1e38, np.inf)],
)
def test_nan_and_infinity_match_only_themselves(got, expected, tolerance):
    judge([expected], [expected], tolerance=tolerance)
    with pytest.raises(AssertionError, match="values are wrong"):
        judge([got], [expected], tolerance=tolerance)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_16_bit_result_must_be_the_nearest(dtype):
    nearest = tensor([1.3], dtype)
    judge(nearest, [1.3], dtype)
    for step in (1, -1):
        bits = (nearest.raw.view(np.int16) + step).view(STORAGE[dtype])
        with pytest.raises(AssertionError, match="values are wrong"):
            judge(Tensor(dtype, bits), [1.3], dtype)


def test_the_rounding_of_the_reference():
    assert rounded([40_000, 257, 259, 3.4e38], "bf16").tolist() == [39_936, 256, 260, np.inf]
    assert rounded([2.0**-134, 1.1 * 2.0**-134], "bf16").tolist() == [0, 2.0**-133]


def test_a_wrong_shape_dtype_sign_or_bool_fails():
    with pytest.raises(AssertionError, match="shape is"):
        judge([1.0], 1.0)
    with pytest.raises(AssertionError, match="dtypes are"):
        judge(tensor([1], "f64"), [1.0])
    with pytest.raises(AssertionError, match="values are wrong"):
        judge([0.0], [-0.0], tolerance=EXACT)
    with pytest.raises(AssertionError, match="values are wrong"):
        judge(Tensor("bool", np.array([2], np.uint8).view(bool)), [True], "bool")


def test_a_refusal_must_come_with_its_code_and_message(op_runner):
    refusal = Refusal([zeros(1, "bool")], message="x is bool")
    op_runner.check_refusal("neg", refusal)
    for wrong in ({"message": "other"}, {"code": "too_large"}, {"inputs": [zeros(1, "f32")]}):
        with pytest.raises(AssertionError):
            op_runner.check_refusal("neg", dataclasses.replace(refusal, **wrong))


def test_an_empty_group_fails(op_runner):
    with pytest.raises(AssertionError, match="is empty"):
        op_runner.check_group(Group("neg", "f32", lambda *_: [], huge=False, gpu=False))
