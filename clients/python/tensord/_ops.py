"""The daemon's ops as methods, but for those on images. docs/ops.md has their rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic

from ._base_array import A, Operand
from ._host import DType


def _dimensions(shape: int | Sequence[int]) -> list[Any]:
    return list(shape) if isinstance(shape, Iterable) else [shape]


class Ops(ABC, Generic[A]):
    @abstractmethod
    def _apply(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, Any], outputs: int = 1
    ) -> list[A]: ...

    def _one(self, op: str, *inputs: object, **attrs: object) -> A:
        return self._apply(op, inputs, attrs)[0]

    # ---- Rows ----

    def layer_norm(
        self,
        x: Operand,
        gamma: Operand | None = None,
        beta: Operand | None = None,
        *,
        eps: float = 1e-5,
    ) -> A:
        """Normalizes the last axis to mean 0 and variance 1, then scales and shifts it."""
        return self._one("layer_norm", x, gamma, beta, eps=eps)

    def rms_norm(self, x: Operand, weight: Operand | None = None, *, eps: float | None = None) -> A:
        """Divides the last axis by its root mean square, then scales it."""
        return self._one("rms_norm", x, weight, eps=eps)

    def softmax(
        self, x: Operand, mask: Operand | None = None, *, scale: float = 1, causal: bool = False
    ) -> A:
        """Softmax of x * scale over the last axis, after the mask."""
        return self._one("softmax", x, mask, scale=scale, causal=causal)

    def log_softmax(self, x: Operand) -> A:
        """The logarithm of softmax over the last axis."""
        return self._one("log_softmax", x)

    # ---- Fused ----

    def add_rms_norm(
        self, x: Operand, residual: Operand, weight: Operand, *, eps: float | None = None
    ) -> tuple[A, A]:
        """rms_norm(x + residual), and that sum."""
        y, total = self._apply("add_rms_norm", [x, residual, weight], {"eps": eps}, 2)
        return y, total

    def rms_norm_add(
        self, x: Operand, weight: Operand, residual: Operand, *, eps: float | None = None
    ) -> A:
        """rms_norm(x) + residual."""
        return self._one("rms_norm_add", x, weight, residual, eps=eps)

    def qk_norm_rope(
        self,
        q: Operand,
        k: Operand,
        q_weight: Operand,
        k_weight: Operand,
        cos: Operand,
        sin: Operand,
        *,
        eps: float | None = None,
    ) -> tuple[A, A]:
        """rms_norm of each head of q and k, then a rotation of its halves."""
        new_q, new_k = self._apply(
            "qk_norm_rope", [q, k, q_weight, k_weight, cos, sin], {"eps": eps}, 2
        )
        return new_q, new_k

    # ---- Unary ----

    def gelu(self, x: Operand) -> A:
        """GELU, with the error function."""
        return self._one("gelu", x)

    def gelu_tanh(self, x: Operand) -> A:
        """GELU, in its tanh approximation."""
        return self._one("gelu_tanh", x)

    def relu(self, x: Operand) -> A:
        """max(x, 0)."""
        return self._one("relu", x)

    def silu(self, x: Operand) -> A:
        """x * sigmoid(x)."""
        return self._one("silu", x)

    def sigmoid(self, x: Operand) -> A:
        """1 / (1 + exp(-x))."""
        return self._one("sigmoid", x)

    def tanh(self, x: Operand) -> A:
        """Hyperbolic tangent."""
        return self._one("tanh", x)

    def exp(self, x: Operand) -> A:
        """e to the power x."""
        return self._one("exp", x)

    def log(self, x: Operand) -> A:
        """Natural logarithm."""
        return self._one("log", x)

    def expm1(self, x: Operand) -> A:
        """exp(x) - 1, accurate near 0."""
        return self._one("expm1", x)

    def log1p(self, x: Operand) -> A:
        """log(1 + x), accurate near 0."""
        return self._one("log1p", x)

    def log2(self, x: Operand) -> A:
        """Logarithm to the base 2."""
        return self._one("log2", x)

    def log10(self, x: Operand) -> A:
        """Logarithm to the base 10."""
        return self._one("log10", x)

    def sqrt(self, x: Operand) -> A:
        """Square root."""
        return self._one("sqrt", x)

    def erf(self, x: Operand) -> A:
        """The error function."""
        return self._one("erf", x)

    def sin(self, x: Operand) -> A:
        """Sine, of radians."""
        return self._one("sin", x)

    def cos(self, x: Operand) -> A:
        """Cosine, of radians."""
        return self._one("cos", x)

    def abs(self, x: Operand) -> A:
        """Absolute value."""
        return self._one("abs", x)

    def neg(self, x: Operand) -> A:
        """-x."""
        return self._one("neg", x)

    def floor(self, x: Operand) -> A:
        """The greatest whole number that is not above x."""
        return self._one("floor", x)

    def round(self, x: Operand) -> A:
        """The nearest whole number, and of two the even one."""
        return self._one("round", x)

    def bitwise_not(self, x: Operand) -> A:
        """~x, of integers or bools."""
        return self._one("bitwise_not", x)

    def cast(self, x: Operand, dtype: DType) -> A:
        """Converts to another dtype."""
        return self._one("cast", x, dtype=dtype)

    def cast_like(self, x: Operand, like: Operand) -> A:
        """Converts x to take the place of like, as an in-place operator does."""
        return self._one("cast_like", x, like)

    # ---- Broadcasting ----

    def add(self, a: Operand, b: Operand) -> A:
        """a + b."""
        return self._one("add", a, b)

    def sub(self, a: Operand, b: Operand) -> A:
        """a - b."""
        return self._one("sub", a, b)

    def mul(self, a: Operand, b: Operand) -> A:
        """a * b."""
        return self._one("mul", a, b)

    def div(self, a: Operand, b: Operand) -> A:
        """a / b, in floating point."""
        return self._one("div", a, b)

    def floor_divide(self, a: Operand, b: Operand) -> A:
        """a / b, rounded down."""
        return self._one("floor_divide", a, b)

    def remainder(self, a: Operand, b: Operand) -> A:
        """What floor_divide leaves over, with the sign of b."""
        return self._one("remainder", a, b)

    def pow(self, a: Operand, b: Operand) -> A:
        """a to the power b."""
        return self._one("pow", a, b)

    def atan2(self, a: Operand, b: Operand) -> A:
        """The angle of the point (b, a), in radians."""
        return self._one("atan2", a, b)

    def bitwise_and(self, a: Operand, b: Operand) -> A:
        """a & b, of integers or bools."""
        return self._one("bitwise_and", a, b)

    def bitwise_or(self, a: Operand, b: Operand) -> A:
        """The bits that a or b has, of integers or bools."""
        return self._one("bitwise_or", a, b)

    def bitwise_xor(self, a: Operand, b: Operand) -> A:
        """a ^ b, of integers or bools."""
        return self._one("bitwise_xor", a, b)

    def minimum(self, a: Operand, b: Operand) -> A:
        """The lesser, or NaN if either is."""
        return self._one("minimum", a, b)

    def maximum(self, a: Operand, b: Operand) -> A:
        """The greater, or NaN if either is."""
        return self._one("maximum", a, b)

    def eq(self, a: Operand, b: Operand) -> A:
        """a == b."""
        return self._one("eq", a, b)

    def ne(self, a: Operand, b: Operand) -> A:
        """a != b."""
        return self._one("ne", a, b)

    def lt(self, a: Operand, b: Operand) -> A:
        """a < b."""
        return self._one("lt", a, b)

    def le(self, a: Operand, b: Operand) -> A:
        """a <= b."""
        return self._one("le", a, b)

    def gt(self, a: Operand, b: Operand) -> A:
        """a > b."""
        return self._one("gt", a, b)

    def ge(self, a: Operand, b: Operand) -> A:
        """a >= b."""
        return self._one("ge", a, b)

    def where(self, condition: Operand, a: Operand, b: Operand) -> A:
        """a where the condition is true, and b elsewhere."""
        return self._one("where", condition, a, b)

    # ---- Matrix ----

    def gemm(
        self,
        a: Operand,
        b: Operand,
        bias: Operand | None = None,
        *,
        trans_a: bool = False,
        trans_b: bool = False,
        activation: str | None = None,
        out_dtype: DType | None = None,
        tf32: bool = False,
    ) -> A:
        """activation(a @ b + bias), batched over leading axes."""
        return self._one(
            "gemm",
            a,
            b,
            bias,
            trans_a=trans_a,
            trans_b=trans_b,
            activation=activation,
            out_dtype=out_dtype,
            tf32=tf32,
        )

    def attention(
        self,
        q: Operand,
        k: Operand,
        v: Operand,
        *,
        scale: float | None = None,
        causal: bool = False,
    ) -> A:
        """Scaled dot-product attention over [batch, heads, time, size]."""
        return self._one("attention", q, k, v, scale=scale, causal=causal)

    # ---- Block ----

    def transformer_block(
        self,
        x: Operand,
        *weights: Operand,
        model: str | None = None,
        layer: int | None = None,
        heads: int | None = None,
        eps: float | None = None,
    ) -> A:
        """A model's layer, or a GPT-2 block of twelve weights, over [batch, time, width]."""
        return self._one(
            "transformer_block", x, *weights, model=model, layer=layer, heads=heads, eps=eps
        )

    # ---- Movement ----

    def transpose(self, x: Operand, axes: Sequence[int] | None = None) -> A:
        """Permutes the axes; by default, reverses them."""
        return self._one("transpose", x, axes=axes)

    def reshape(self, x: Operand, shape: int | Sequence[int]) -> A:
        """The same elements in another shape. One dimension may be -1."""
        return self._one("reshape", x, shape=_dimensions(shape))

    def slice(
        self,
        x: Operand,
        axis: int = -1,
        start: int | None = None,
        stop: int | None = None,
        step: int = 1,
    ) -> A:
        """A range along one axis, as Python's slices give it."""
        return self._one("slice", x, axis=axis, start=start, stop=stop, step=step)

    def concat(self, xs: Sequence[Operand], axis: int = 0) -> A:
        """Joins tensors along an axis."""
        return self._one("concat", *xs, axis=axis)

    def gather(self, x: Operand, indices: Operand, axis: int = 0) -> A:
        """Takes entries along an axis, as NumPy's take does."""
        return self._one("gather", x, indices, axis=axis)

    def scatter(self, x: Operand, indices: Operand, values: Operand, axis: int = 0) -> A:
        """x, with the values in place of the entries that gather would take."""
        return self._one("scatter", x, indices, values, axis=axis)

    # ---- Reductions ----

    def sum(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """Sum."""
        return self._one("sum", x, axis=axis, keepdims=keepdims)

    def prod(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """Product."""
        return self._one("prod", x, axis=axis, keepdims=keepdims)

    def mean(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """Mean."""
        return self._one("mean", x, axis=axis, keepdims=keepdims)

    def var(
        self, x: Operand, axis: int | None = None, *, keepdims: bool = False, correction: float = 1
    ) -> A:
        """Variance."""
        return self._one("var", x, axis=axis, keepdims=keepdims, correction=correction)

    def stddev(
        self, x: Operand, axis: int | None = None, *, keepdims: bool = False, correction: float = 1
    ) -> A:
        """Standard deviation."""
        return self._one("stddev", x, axis=axis, keepdims=keepdims, correction=correction)

    def rms(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """Root mean square."""
        return self._one("rms", x, axis=axis, keepdims=keepdims)

    def min(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """The least value."""
        return self._one("min", x, axis=axis, keepdims=keepdims)

    def max(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """The greatest value."""
        return self._one("max", x, axis=axis, keepdims=keepdims)

    def argmin(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """The index of the first least value."""
        return self._one("argmin", x, axis=axis, keepdims=keepdims)

    def argmax(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """The index of the first greatest value."""
        return self._one("argmax", x, axis=axis, keepdims=keepdims)

    def mulsum(
        self, x: Operand, y: Operand, axis: int | None = None, *, keepdims: bool = False
    ) -> A:
        """The sum of x * y."""
        return self._one("mulsum", x, y, axis=axis, keepdims=keepdims)

    def median(self, x: Operand, axis: int | None = None, *, keepdims: bool = False) -> A:
        """The middle value, or the mean of the middle two."""
        return self._one("median", x, axis=axis, keepdims=keepdims)

    def cumsum(self, x: Operand, axis: int | None = None) -> A:
        """Running sums."""
        return self._one("cumsum", x, axis=axis)

    def cumprod(self, x: Operand, axis: int | None = None) -> A:
        """Running products."""
        return self._one("cumprod", x, axis=axis)

    # ---- Order ----

    def sort(self, x: Operand, axis: int = -1) -> A:
        """Sorts upwards, stably, with every NaN last."""
        return self._one("sort", x, axis=axis)

    def argsort(self, x: Operand, axis: int = -1) -> A:
        """The indices that sort puts in each place."""
        return self._one("argsort", x, axis=axis)

    def topk(self, x: Operand, k: int, axis: int = -1) -> tuple[A, A]:
        """The k greatest values, greatest first, and their indices."""
        values, indices = self._apply("topk", [x], {"k": k, "axis": axis}, 2)
        return values, indices

    # ---- Making ----

    def full(self, shape: int | Sequence[int], value: float, dtype: DType | None = None) -> A:
        """A tensor of one value."""
        return self._one("full", shape=_dimensions(shape), value=value, dtype=dtype)

    def arange(self, shape: int | Sequence[int], dtype: DType = "i64") -> A:
        """0, 1, 2 and so on, in row-major order."""
        return self._one("arange", shape=_dimensions(shape), dtype=dtype)

    def rand(
        self, shape: int | Sequence[int], dtype: DType = "f32", *, seed: int | None = None
    ) -> A:
        """Uniform values in [0, 1)."""
        return self._one("rand", shape=_dimensions(shape), dtype=dtype, seed=seed)

    def randn(
        self, shape: int | Sequence[int], dtype: DType = "f32", *, seed: int | None = None
    ) -> A:
        """Standard normal values."""
        return self._one("randn", shape=_dimensions(shape), dtype=dtype, seed=seed)

    # ---- Optimizer ----

    def adamw(
        self,
        param: Operand,
        grad: Operand,
        m: Operand,
        v: Operand,
        *,
        step: int,
        lr: float = 1e-3,
        beta1: float = 0.9,
        beta2: float = 0.999,
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
    ) -> tuple[A, A, A]:
        """One step of AdamW. Steps count from 1."""
        attrs = {
            "step": step,
            "lr": lr,
            "beta1": beta1,
            "beta2": beta2,
            "eps": eps,
            "weight_decay": weight_decay,
        }
        new_param, new_m, new_v = self._apply("adamw", [param, grad, m, v], attrs, 3)
        return new_param, new_m, new_v

    # ---- Linear algebra ----

    def cholesky(self, a: Operand, *, tf32: bool = False) -> tuple[A, A]:
        """The lower triangle L with L @ L.T = a, and 0 for each matrix that has one."""
        factor, info = self._apply("cholesky", [a], {"tf32": tf32}, 2)
        return factor, info

    def solve_triangular(
        self, a: Operand, b: Operand, *, upper: bool = False, trans: bool = False
    ) -> A:
        """The x with a @ x = b, or with a.T @ x = b, from one triangle of a."""
        return self._one("solve_triangular", a, b, upper=upper, trans=trans)

    def cholesky_solve(self, b: Operand, L: Operand) -> A:
        """The x with L @ L.T @ x = b."""
        return self._one("cholesky_solve", b, L)
