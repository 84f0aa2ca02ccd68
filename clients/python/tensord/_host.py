"""Tensors in this process: from numpy and torch to the protocol's bytes, and back.

numpy is imported on first use, since a program that handles only text does not need it.
"""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A name of the protocol such as "f32", or a type of numpy or torch.
DType: TypeAlias = Any

NUMPY_NAMES = {
    "f64": "float64",
    "f32": "float32",
    "f16": "float16",
    "bf16": "bfloat16",
    "i64": "int64",
    "i32": "int32",
    "u8": "uint8",
    "bool": "bool",
}
WIRE_NAMES = {numpy_name: name for name, numpy_name in NUMPY_NAMES.items()}
ITEM_SIZES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2, "i64": 8, "i32": 4, "u8": 1, "bool": 1}
WIDENED = {"int8": "int32", "int16": "int32", "uint16": "int32", "uint32": "int64"}


class Layout(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    @classmethod
    def from_wire(cls, fields: dict[str, Any]) -> Layout:
        return cls(fields["dtype"], tuple(fields["shape"]))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * ITEM_SIZES[self.dtype]


class HostTensor(NamedTuple):
    layout: Layout
    data: memoryview  # of bytes, little-endian and row-major

    def to_wire(self, data: object) -> dict[str, Any]:
        return {"dtype": self.layout.dtype, "shape": self.layout.shape, "data": data}


def load_numpy() -> Any:
    try:
        import numpy
    except ImportError:
        raise ImportError("tensors need numpy: pip install numpy") from None
    return numpy


def _unsupported(name: object) -> TypeError:
    return TypeError(f"tensord has no dtype {name}; it has {', '.join(NUMPY_NAMES.values())}")


def dtype_name(dtype: DType) -> str:
    """The protocol's name. Its own come first, so "f16" and "u8" are not read as numpy would."""
    name = str(dtype).removeprefix("torch.")
    if name in NUMPY_NAMES:
        return name
    if name not in WIRE_NAMES and (isinstance(dtype, str) or name == str(dtype)):
        name = load_numpy().dtype(dtype).name
    if name not in WIRE_NAMES:
        raise _unsupported(name)
    return WIRE_NAMES[name]


def numpy_dtype(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any]
    if name != "bf16":
        dtype = load_numpy().dtype(NUMPY_NAMES[name]).newbyteorder("<")
        return load_numpy().dtype(NUMPY_NAMES[name]) if dtype.isnative else dtype
    try:
        import ml_dtypes
    except ImportError:
        raise ImportError(
            'numpy has no bfloat16: pip install ml_dtypes, or call astype("f32") first'
        ) from None
    dtype = load_numpy().dtype(ml_dtypes.bfloat16)
    return dtype


def as_number(value: object) -> bool | int | float | None:
    """`value` as a Python number, if it is one or is a numpy scalar."""
    numpy = sys.modules.get("numpy")
    if numpy is not None and isinstance(value, numpy.generic):
        value = value.item()
    return value if isinstance(value, (bool, int, float)) else None


def is_tensor(value: object) -> bool:
    """Whether it is a numpy array or a torch tensor. Neither library is imported to find out."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    return (numpy is not None and isinstance(value, numpy.ndarray)) or (
        torch is not None and isinstance(value, torch.Tensor)
    )


def _from_torch(tensor: Any, torch: Any) -> tuple[Any, str | None]:
    if tensor.device.type != "cpu":
        raise TypeError(f"the torch tensor is on {tensor.device}: call .cpu() first")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy(), "bf16"
    return tensor.numpy(), None


def to_numpy(value: object) -> NDArray[Any]:
    array: NDArray[Any] = load_numpy().asarray(value)
    return array


def to_host(value: Any, *, borrow: bool) -> HostTensor:
    """The bytes of an array, a torch tensor or nested lists. With `borrow` they may be its own."""
    numpy, torch, name = load_numpy(), sys.modules.get("torch"), None
    if torch is not None and isinstance(value, torch.Tensor):
        value, name = _from_torch(value, torch)
    if hasattr(value, "filled") and numpy.ma.is_masked(value):
        raise TypeError("tensord has no masked arrays: call .filled() first")

    array = numpy.asarray(value)
    dtype = array.dtype
    if name is None:
        numpy_name = dtype.type.__name__  # dtype.name is many times slower
        if numpy_name not in WIRE_NAMES:
            dtype = numpy.dtype(WIDENED.get(dtype.name, dtype))
            numpy_name = dtype.name
        if (name := WIRE_NAMES.get(numpy_name)) is None:
            raise _unsupported(numpy_name)
    if dtype.byteorder == ">" or sys.byteorder == "big":
        dtype = dtype.newbyteorder("<")
    array = array.astype(dtype, order="C", copy=not borrow)
    return HostTensor(Layout(name, array.shape), array.reshape(-1).view("u1").data)


def allocate(layout: Layout) -> HostTensor:
    return HostTensor(layout, load_numpy().empty(layout.nbytes, "u1").data)


def from_host(tensor: HostTensor) -> NDArray[Any]:
    dtype = numpy_dtype(tensor.layout.dtype)
    return to_numpy(tensor.data).view(dtype).reshape(tensor.layout.shape)
