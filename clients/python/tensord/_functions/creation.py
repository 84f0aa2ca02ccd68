"""The functions that make arrays. A `device` is a client."""

from __future__ import annotations

import math
from typing import Any, Literal

from .._host import DType, as_number, dtype_name, load_numpy, numpy_dtype
from .._variable import Variable
from . import shapes
from .common import Shape, X, arrays, dimensions, op, reshaped


def _holds_remote(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_holds_remote, value))
    return isinstance(value, Variable)


def asarray(obj: Any, /, dtype: DType = None, *, device: Any, copy: bool | None = None) -> X:
    is_here = isinstance(obj, Variable) and obj._client is device
    if is_here and not copy and (dtype is None or dtype_name(dtype) == obj.dtype_name):
        return obj
    if copy is False:
        raise ValueError("that array cannot be made without a copy")
    if isinstance(obj, Variable):
        moved = obj.to_device(device)  # type: ignore[attr-defined]
        return moved.copy() if dtype is None else moved.astype(dtype)
    if _holds_remote(obj):
        return shapes.stack(asarray(each, dtype, device=device) for each in obj)
    if dtype is not None:
        obj = load_numpy().asarray(obj, numpy_dtype(dtype_name(dtype)))
    return device.put(obj)


def from_dlpack(x: Any, /, *, device: Any, copy: bool | None = None) -> X:
    source = x if isinstance(x, Variable) else load_numpy().from_dlpack(x)
    return asarray(source, device=device, copy=copy)


def full(shape: Shape, fill_value: X, dtype: DType = None, *, device: Any) -> X:
    if (number := as_number(fill_value)) is None:
        return shapes.broadcast_to(asarray(fill_value, dtype, device=device), shape)
    name = dtype_name(type(number) if dtype is None else dtype)
    return device.full(dimensions(shape), int(number) if name[0] in "iu" else number, name)


def zeros(shape: Shape, dtype: DType = None, *, device: Any) -> X:
    return full(shape, 0.0, dtype, device=device)


def ones(shape: Shape, dtype: DType = None, *, device: Any) -> X:
    return full(shape, 1.0, dtype, device=device)


def full_like(
    x: X, /, fill_value: X, dtype: DType = None, *, shape: Shape | None = None, device: Any = None
) -> X:
    own_dtype = x.dtype_name if dtype is None else dtype
    return full(
        x.shape if shape is None else shape, fill_value, own_dtype, device=device or x.device
    )


def zeros_like(
    x: X, /, dtype: DType = None, *, shape: Shape | None = None, device: Any = None
) -> X:
    return full_like(x, 0, dtype, shape=shape, device=device)


def ones_like(x: X, /, dtype: DType = None, *, shape: Shape | None = None, device: Any = None) -> X:
    return full_like(x, 1, dtype, shape=shape, device=device)


empty, empty_like = zeros, zeros_like


def arange(
    start: float, /, stop: float | None = None, step: float = 1, dtype: DType = None, *, device: Any
) -> X:
    if stop is None:
        start, stop = 0, start
    are_whole = all(isinstance(as_number(each), int) for each in (start, stop, step))
    count = -((start - stop) // step) if are_whole else math.ceil((stop - start) / step)
    values = device.arange([max(count, 0)], "i64" if are_whole else "f64") * step + start
    return values if dtype is None else values.astype(dtype)


def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DType = None,
    device: Any,
) -> X:
    places, steps = device.arange([num], "f64"), max(num - endpoint, 1)
    values = places * ((stop - start) / steps) + start
    values = op("where", places == steps, stop, values)  # exactly
    return values if dtype is None else values.astype(dtype)


def eye(
    n_rows: int, n_cols: int | None = None, k: int = 0, dtype: DType = None, *, device: Any
) -> X:
    columns = device.arange([n_rows if n_cols is None else n_cols])
    return (columns - device.arange([n_rows, 1]) == k).astype("f64" if dtype is None else dtype)


def meshgrid(*given: X, indexing: Literal["xy", "ij"] = "xy") -> list[X]:
    axes = list(range(len(given)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    lines = [
        reshaped(each, [each.size if other == axis else 1 for other in range(len(axes))])
        for each, axis in zip(arrays(*given) if given else [], axes, strict=True)
    ]
    return shapes.broadcast_arrays(*lines)
