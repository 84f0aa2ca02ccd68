"""The functions about dtypes, which are numpy's."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .._host import DType, load_numpy
from .._variable import Variable
from .common import X

KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _dtype_of(value: Any) -> Any:
    return value.dtype if isinstance(value, Variable) else value  # type: ignore[attr-defined]


def astype(x: X, dtype: DType, /, *, copy: bool = True, device: Any = None) -> X:
    return x.to_device(device or x.device).astype(dtype, copy=copy)


def result_type(*arrays_and_dtypes: Any) -> Any:
    return load_numpy().result_type(*map(_dtype_of, arrays_and_dtypes))


def can_cast(from_: Any, to: DType, /) -> bool:
    return bool(load_numpy().can_cast(_dtype_of(from_), to))


def isdtype(dtype: DType, kind: Any) -> bool:
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in KINDS:
        raise ValueError(f"kind is {kind!r}, expected a dtype or one of {', '.join(KINDS)}")
    own = load_numpy().dtype(dtype)
    return bool(own.kind in KINDS[kind] if isinstance(kind, str) else own == kind)


def finfo(type: Any, /) -> SimpleNamespace:
    facts = load_numpy().finfo(_dtype_of(type))
    reals = {name: float(getattr(facts, name)) for name in ("eps", "max", "min", "smallest_normal")}
    return SimpleNamespace(bits=facts.bits, dtype=facts.dtype, **reals)


def iinfo(type: Any, /) -> Any:
    return load_numpy().iinfo(_dtype_of(type))
