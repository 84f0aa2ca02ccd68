"""What the arrays of both clients share: numpy's operators and methods, as ops."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from ._assignment import Assignable
from ._functions import elementwise, ordering, products, shapes
from ._functions.from_numpy import call_function, call_ufunc
from ._functions.namespace import namespace_of
from ._host import ITEM_SIZES, DType, Layout, dtype_name, numpy_dtype, to_numpy
from ._host_update import count_references, may_move
from ._indexing import as_basic, index_array, normal_axes

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike
    from typing_extensions import Self

A = TypeVar("A", bound="BaseArray")

# A remote array, a number, a numpy array, a CPU torch tensor, nested lists, or a weight's name.
Operand: TypeAlias = "BaseArray | ArrayLike"
Axes: TypeAlias = int | Sequence[int] | None


def _operator(op: str) -> Callable[[A, Operand], A]:
    return lambda self, other: self._op(op, self, other)


def _reflected(op: str) -> Callable[[A, Operand], A]:
    return lambda self, other: self._op(op, other, self)


def _chained(function: Callable[[Any, Any], Any]) -> tuple[Callable[[A, Operand], A], ...]:
    return lambda self, other: function(self, other), lambda self, other: function(other, self)


def _in_place(plain: Callable[[Any, Any], Any]) -> Callable[[A, Operand], A]:
    return lambda self, other: self._update(lambda: plain(self, other))


def _integers(given: Sequence[Any]) -> list[int]:
    """Reads f(2, 3) and f((2, 3)) alike."""
    is_packed = len(given) == 1 and hasattr(given[0], "__iter__")
    return [operator.index(each) for each in (given[0] if is_packed else given)]


def _refuse_out(out: object) -> None:
    """numpy's functions pass `out` to an array's own method, even when it is None."""
    if out is not None:
        raise TypeError("a remote array's result cannot be written to `out`")


class BaseArray(Assignable):
    __slots__ = ()

    def copy(self) -> Self:
        return self._op("cast_like", self, self)

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: object) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a remote array cannot be pickled: pickle its numpy() instead")

    # ---- What it is ----

    @property
    def name(self) -> str:
        """What the daemon calls it until it is next changed in place, for use with `call`."""
        return self._current().name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._layout.dtype)

    @property
    def dtype_name(self) -> str:
        """As the protocol spells it, such as "bf16". It needs no ml_dtypes."""
        return self._layout.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._layout.nbytes

    @property
    def itemsize(self) -> int:
        return ITEM_SIZES[self.dtype_name]

    @property
    def device(self) -> Any:
        """Its client, which is what the array API standard calls a device."""
        return self._client

    def to_device(self, device: Any, /, *, stream: None = None) -> Self:
        """Itself, or a copy on another client, which passes through this process."""
        moved: Self = self if device is self._client else device.put(to_numpy(self))
        return moved

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array of rank 0 has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        """It never waits."""
        kept = self._kept.effective()
        if kept.call is not None and kept.call.error is not None:
            state = f"failed: {kept.call.error.message}"
        elif kept.call is not None and kept.call.transfers.epoch.loss is not None:
            state = "lost with its connection"
        elif layout := kept.layout_if_known():
            state = f"{layout.dtype} {list(layout.shape)}"
        else:
            state = "pending" if kept.call else kept.name
        return f"<tensord.{type(self).__name__} {state}>"

    # ---- Operators ----

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __pow__, __rpow__ = _operator("pow"), _reflected("pow")
    __floordiv__, __rfloordiv__ = _operator("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _operator("remainder"), _reflected("remainder")
    __and__, __rand__ = _operator("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _operator("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _operator("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _chained(elementwise.bitwise_left_shift)
    __rshift__, __rrshift__ = _chained(elementwise.bitwise_right_shift)
    __divmod__, __rdivmod__ = _chained(elementwise.divmod)
    __matmul__, __rmatmul__ = _operator("gemm"), _reflected("gemm")
    __lt__, __le__ = _operator("lt"), _operator("le")
    __gt__, __ge__ = _operator("gt"), _operator("ge")
    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)
    __ipow__, __imatmul__ = _in_place(operator.pow), _in_place(operator.matmul)
    __iand__, __ior__ = _in_place(operator.and_), _in_place(operator.or_)
    __ifloordiv__, __imod__ = _in_place(operator.floordiv), _in_place(operator.mod)
    __ilshift__, __irshift__ = _in_place(operator.lshift), _in_place(operator.rshift)
    __ixor__ = _in_place(operator.xor)

    def __eq__(self, other: Operand) -> Self:  # type: ignore[override]
        return NotImplemented if other is None else self._op("eq", self, other)

    def __ne__(self, other: Operand) -> Self:  # type: ignore[override]
        return NotImplemented if other is None else self._op("ne", self, other)

    def __neg__(self) -> Self:
        return self._op("neg", self)

    def __pos__(self) -> Self:
        return self.copy()

    def __abs__(self) -> Self:
        return self._op("abs", self)

    def __invert__(self) -> Self:
        return self._op("bitwise_not", self)

    # ---- Other libraries' functions ----

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: object, **options: Any) -> Any:
        references = count_references(options)
        if references and may_move(options["out"][0], references, sys._getframe(1)):
            options["out"] = (self._client.put(options["out"][0]),)
        return call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: object, args: Sequence[Any], options: Mapping[str, Any]
    ) -> Any:
        return call_function(self, function, args, options)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> ModuleType:
        return namespace_of(self._client, api_version)

    dot, trace = products.dot, products.trace
    take, diagonal = shapes.take, shapes.diagonal
    nonzero, repeat, searchsorted = ordering.nonzero, ordering.repeat, ordering.searchsorted
    round = elementwise.round

    def fill(self, value: Operand) -> None:
        self[...] = value

    def sort(self, axis: int = -1) -> None:
        """In place, as in numpy."""
        self._update(lambda: self._op("sort", self, axis=axis))

    # ---- Shapes and types ----

    def astype(self, dtype: DType, *, copy: bool = True) -> Self:
        if not copy and dtype_name(dtype) == self.dtype_name:
            return self
        return self._op("cast", self, dtype=dtype)

    def reshape(self, *shape: int | Sequence[int]) -> Self:
        dimensions = _integers(shape)
        if not self._is_contiguous:
            return self._op("reshape", self, shape=dimensions)
        return self._take_view(lambda x: x._op("reshape", x, shape=dimensions))

    def ravel(self) -> Self:
        return self.reshape(-1)

    def flatten(self) -> Self:
        return self._op("reshape", self, shape=[-1])

    def squeeze(self, axis: Axes = None) -> Self:
        shape = self.shape
        ones = [each for each, length in enumerate(shape) if length == 1]
        axes = ones if axis is None else normal_axes(axis, len(shape))
        if any(each not in ones for each in axes):
            raise ValueError(f"cannot squeeze axis {axis} of shape {shape}: its length is not 1")
        rest = [length for each, length in enumerate(shape) if each not in axes]
        return self._take_view(lambda x: x._op("reshape", x, shape=rest))

    def transpose(self, *axes: int | Sequence[int] | None) -> Self:
        order = None if not axes or axes[0] is None else _integers(axes)

        # The layout is worked out here, as asyncio could not wait for it in x.T[1:] += 1.
        def take(x: Self) -> Self:
            result, layout = x._op("transpose", x, axes=order), x._kept.layout_if_known()
            if layout and order is None and not x._trace:
                result._kept.known_layout = Layout(layout.dtype, layout.shape[::-1])
            return result

        return self._take_view(take, is_contiguous=False)

    def swapaxes(self, first: int, second: int) -> Self:
        order = list(range(self.ndim))
        (first,), (second,) = normal_axes(first, len(order)), normal_axes(second, len(order))
        order[first], order[second] = second, first
        return self.transpose(order)

    @property
    def T(self) -> Self:
        return self.transpose()

    @property
    def mT(self) -> Self:
        return self.swapaxes(-1, -2)

    def __getitem__(self, key: Any) -> Self:
        if (basic := as_basic(key)) is None:
            return index_array(self, key)
        return self._take_view(lambda x: index_array(x, key), *basic, key=key)

    def __iter__(self) -> Iterator[Self]:
        return (self[index] for index in range(len(self)))

    # ---- Reductions ----

    def _reduce(
        self,
        op: str,
        axis: Axes,
        keepdims: bool,
        dtype: DType | None = None,
        out: None = None,
        **attrs: object,
    ) -> Self:
        _refuse_out(out)
        if dtype is not None:
            return self.astype(dtype)._reduce(op, axis, keepdims, None, None, **attrs).astype(dtype)
        if not isinstance(axis, Sequence):
            return self._op(op, self, axis=axis, keepdims=keepdims, **attrs)

        # The daemon reduces one axis, so several become one.
        shape = self.shape
        reduced = normal_axes(axis, len(shape))
        kept = [each for each in range(len(shape)) if each not in reduced]
        merged = [*(shape[each] for each in kept), math.prod(shape[each] for each in reduced)]
        result = self._op(op, self.transpose(kept + reduced).reshape(merged), axis=-1, **attrs)
        if keepdims:
            return result.reshape([1 if at in reduced else size for at, size in enumerate(shape)])
        return result

    def sum(
        self,
        axis: Axes = None,
        *,
        dtype: DType | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Self:
        return self._reduce("sum", axis, keepdims, dtype, out)

    def prod(
        self,
        axis: Axes = None,
        *,
        dtype: DType | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Self:
        return self._reduce("prod", axis, keepdims, dtype, out)

    def mean(
        self,
        axis: Axes = None,
        *,
        dtype: DType | None = None,
        out: None = None,
        keepdims: bool = False,
    ) -> Self:
        return self._reduce("mean", axis, keepdims, dtype, out)

    def var(
        self,
        axis: Axes = None,
        *,
        dtype: DType | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Self:
        """As in numpy, it divides by n - ddof. The op `var` divides by n - 1 by default."""
        return self._reduce("var", axis, keepdims, dtype, out, correction=ddof)

    def std(
        self,
        axis: Axes = None,
        *,
        dtype: DType | None = None,
        out: None = None,
        ddof: float = 0,
        keepdims: bool = False,
    ) -> Self:
        return self._reduce("stddev", axis, keepdims, dtype, out, correction=ddof)

    def min(self, axis: Axes = None, *, out: None = None, keepdims: bool = False) -> Self:
        return self._reduce("min", axis, keepdims, out=out)

    def max(self, axis: Axes = None, *, out: None = None, keepdims: bool = False) -> Self:
        return self._reduce("max", axis, keepdims, out=out)

    def any(self, axis: Axes = None, *, out: None = None, keepdims: bool = False) -> Self:
        return self._op("ne", self, 0).sum(axis, out=out, keepdims=keepdims) > 0

    def all(self, axis: Axes = None, *, out: None = None, keepdims: bool = False) -> Self:
        return self._op("eq", self, 0).sum(axis, out=out, keepdims=keepdims) < 1

    def argmin(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        return self._reduce("argmin", axis, keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False) -> Self:
        return self._reduce("argmax", axis, keepdims)

    def cumsum(self, axis: int | None = None) -> Self:
        return self._op("cumsum", self, axis=axis)

    def cumprod(self, axis: int | None = None) -> Self:
        return self._op("cumprod", self, axis=axis)

    def argsort(self, axis: int | None = -1) -> Self:
        if axis is None:
            return self.flatten().argsort()
        return self._op("argsort", self, axis=axis)

    def clip(self, min: Operand | None = None, max: Operand | None = None) -> Self:
        clipped: Self = elementwise.clip(self, min, max)
        return clipped
