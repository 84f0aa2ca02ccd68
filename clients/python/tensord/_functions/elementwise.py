"""The functions of one element at a time. Few need a layout, and so few wait."""

from __future__ import annotations

import math
from collections.abc import Callable

from .._host import as_number, load_numpy
from .common import X, alike, op, owner, real, truth


def _unary(name: str) -> Callable[[X], X]:
    return lambda x, /: op(name, x)


def _binary(name: str) -> Callable[[X, X], X]:
    return lambda x1, x2, /: op(name, x1, x2)


# ---- Those that are ops ----

abs, negative, sqrt = _unary("abs"), _unary("neg"), _unary("sqrt")
exp, expm1, log, log1p = _unary("exp"), _unary("expm1"), _unary("log"), _unary("log1p")
log2, log10, floor = _unary("log2"), _unary("log10"), _unary("floor")
sin, cos, tanh, atan2 = _unary("sin"), _unary("cos"), _unary("tanh"), _binary("atan2")
add, subtract, multiply, divide = _binary("add"), _binary("sub"), _binary("mul"), _binary("div")
floor_divide, remainder, pow = _binary("floor_divide"), _binary("remainder"), _binary("pow")
minimum, maximum = _binary("minimum"), _binary("maximum")
equal, less, greater = _binary("eq"), _binary("lt"), _binary("gt")
not_equal, less_equal, greater_equal = _binary("ne"), _binary("le"), _binary("ge")
bitwise_and, bitwise_or = _binary("bitwise_and"), _binary("bitwise_or")
bitwise_xor, bitwise_invert = _binary("bitwise_xor"), _unary("bitwise_not")


# ---- Choices and logic ----


def where(condition: X, x1: X, x2: X, /) -> X:
    first = owner([condition, x1, x2])
    if isinstance(as_number(x1), float) and as_number(x2) is not None:
        x1 = first._op("full", shape=[], value=x1, dtype="f64")  # two bare reals would give f32
    elif isinstance(as_number(x2), float) and as_number(x1) is not None:
        x2 = first._op("full", shape=[], value=x2, dtype="f64")
    return first._op("where", truth(condition), x1, x2)


def clip(x: X, /, min: X = None, max: X = None) -> X:
    if min is None and max is None:
        return x.copy()
    result = x if min is None else maximum(x, min)
    return result if max is None else minimum(result, max)


def logical_not(x: X, /) -> X:
    return x == 0


def logical_and(x1: X, x2: X, /) -> X:
    return bitwise_and(truth(x1), truth(x2))


def logical_or(x1: X, x2: X, /) -> X:
    return bitwise_or(truth(x1), truth(x2))


def logical_xor(x1: X, x2: X, /) -> X:
    return bitwise_xor(truth(x1), truth(x2))


def bitwise_left_shift(x1: X, x2: X, /) -> X:
    x1, x2 = alike(x1, x2)
    return (x1 | 0) * 2**x2  # the | refuses floats


def bitwise_right_shift(x1: X, x2: X, /) -> X:
    x1, x2 = alike(x1, x2)
    bits = x2.astype("i64")
    first = minimum(bits, 62)  # 2^63 is no i64
    return ((x1 | 0) // 2**first // 2 ** minimum(bits - first, 1)).astype(x1.dtype_name)


# ---- Kinds of numbers ----


def isnan(x: X, /) -> X:
    return x != x


def isinf(x: X, /) -> X:
    return (x == math.inf) | (x == -math.inf)


def isfinite(x: X, /) -> X:
    return (x < math.inf) & (x > -math.inf)


def isclose(a: X, b: X, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> X:
    a, b = map(real, alike(a, b))
    close = (abs(a - b) <= atol + rtol * abs(b)) & isfinite(b) | (a == b)
    return close | isnan(a) & isnan(b) if equal_nan else close


def nan_to_num(x: X, *, nan: float = 0, posinf: X = None, neginf: X = None) -> X:
    if not x.dtype_name.startswith(("f", "bf")):
        return x.copy()
    most = 3.3895e38 if x.dtype_name == "bf16" else float(load_numpy().finfo(x.dtype).max)
    result = where(x == math.inf, most if posinf is None else posinf, x)
    result = where(x == -math.inf, -most if neginf is None else neginf, result)
    return where(isnan(x), nan, result)


def fmin(x1: X, x2: X, /) -> X:
    x1, x2 = alike(x1, x2)
    return where((x1 < x2) | isnan(x2), x1, x2)


def fmax(x1: X, x2: X, /) -> X:
    x1, x2 = alike(x1, x2)
    return where((x1 > x2) | isnan(x2), x1, x2)


# ---- Signs and rounding ----


def positive(x: X, /) -> X:
    return x.copy()


def sign(x: X, /) -> X:
    return where(x > 0, 1, where(x < 0, -1, x))


def signbit(x: X, /) -> X:
    return atan2(x, -1) < 0  # which tells -0 from 0


def copysign(x1: X, x2: X, /) -> X:
    x1, x2 = alike(x1, x2)
    size = abs(real(x1))
    return where(signbit(x2), -size, size)


def ceil(x: X, /) -> X:
    return -floor(-x)


def trunc(x: X, /) -> X:
    return where(x < 0, ceil(x), floor(x))


def round(x: X, /, decimals: int = 0) -> X:
    if decimals == 0 or (decimals > 0 and not x.dtype_name.startswith(("f", "bf"))):
        return op("round", x)
    if decimals > 0:
        return op("round", x * 10.0**decimals) / 10.0**decimals
    unit = 10.0**-decimals
    return (op("round", x.astype("f64") / unit) * unit).astype(x.dtype_name)


def fmod(x1: X, x2: X, /) -> X:
    x1, x2 = alike(x1, x2)
    rest = abs(x1) % abs(x2)
    return where(x1 < 0, -rest, rest)


def divmod(x1: X, x2: X, /) -> tuple[X, X]:
    return floor_divide(x1, x2), remainder(x1, x2)


# ---- Powers and angles ----


def square(x: X, /) -> X:
    return x * x


def reciprocal(x: X, /) -> X:
    return 1 / x


def exp2(x: X, /) -> X:
    return 2.0**x


def logaddexp(x1: X, x2: X, /) -> X:
    x1, x2 = map(real, alike(x1, x2))
    gap = where(x1 == x2, 0, abs(x1 - x2))  # of two infinities too
    return maximum(x1, x2) + log1p(exp(-gap))


def hypot(x1: X, x2: X, /) -> X:
    a, b = (abs(real(each)) for each in alike(x1, x2))
    greater = maximum(a, b)
    ratio = where(a == b, 1, minimum(a, b) / greater)  # the squares themselves could overflow
    return where((a == math.inf) | (b == math.inf), math.inf, greater * sqrt(1 + ratio * ratio))


def deg2rad(x: X, /) -> X:
    return x * (math.pi / 180)


def rad2deg(x: X, /) -> X:
    return x * (180 / math.pi)


def tan(x: X, /) -> X:
    return sin(x) / cos(x)


def asin(x: X, /) -> X:
    return atan2(x, sqrt((1.0 - x) * (1.0 + x)))


def acos(x: X, /) -> X:
    return atan2(sqrt((1.0 - x) * (1.0 + x)), x)


def atan(x: X, /) -> X:
    return atan2(x, 1)


def cosh(x: X, /) -> X:
    root = exp(abs(x * 0.5))  # exp(x) itself would overflow before the result does
    return root * (root * 0.5) + 0.5 / (root * root)


def sinh(x: X, /) -> X:
    return tanh(x) * cosh(x)


def asinh(x: X, /) -> X:
    size = abs(real(x))
    inverse = 1 / size
    root = sqrt(1 + inverse * inverse)
    small = log1p(size + size / (inverse + root))
    return copysign(where(size > 1, log(size) + log1p(root), small), x)


def acosh(x: X, /) -> X:
    inverse = 1 / x
    below_one = where(x > 2, 1 - inverse, (x - 1.0) * inverse)
    return log(x) + log1p(sqrt(below_one * (1 + inverse)))


def atanh(x: X, /) -> X:
    return (log1p(x) - log1p(-real(x))) * 0.5
