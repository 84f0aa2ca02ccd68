"""The namespace of the Python array API standard."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from types import ModuleType
from typing import Any
from weakref import WeakValueDictionary

from .._host import NUMPY_NAMES, numpy_dtype
from .._variable import Variable
from . import dtypes
from .common import X
from .names import BINARY, MAKERS, STANDARD

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")
MAX_RANK = 8
DTYPES = ("bool", "u8", "i32", "i64", "f32", "f64")

_namespaces: WeakValueDictionary[int, ModuleType] = WeakValueDictionary()  # by their client's id


def _differ_in_width(a: X, b: X) -> bool:
    are_arrays = isinstance(a, Variable) and isinstance(b, Variable)
    names = {a.dtype_name, b.dtype_name} if are_arrays else set()
    return len(names) == 2 and (names <= {"u8", "i32", "i64"} or names <= {"f16", "f32", "f64"})


def _promoting(function: Callable[..., X]) -> Callable[..., X]:
    """In an op, an array of rank 0 counts as a bare number. In the standard it counts in full."""

    @wraps(function)
    def promoted(*args: X) -> X:
        *before, a, b = args
        if _differ_in_width(a, b):
            a, b = (each.astype(dtypes.result_type(a, b)) for each in (a, b))
        return function(*before, a, b)

    return promoted


def _made_on(client: object, function: Callable[..., X]) -> Callable[..., X]:
    @wraps(function)
    def make(*args: Any, device: object = None, **options: Any) -> X:
        return function(*args, device=device or client, **options)

    return make


class Inspection:
    """What `__array_namespace_info__` gives."""

    def __init__(self, client: object) -> None:
        self._client = client

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> object:
        return self._client

    def devices(self) -> list[object]:
        return [self._client]

    def default_dtypes(self, *, device: object = None) -> dict[str, Any]:
        whole = numpy_dtype("i64")
        return {"real floating": numpy_dtype("f64"), "integral": whole, "indexing": whole}

    def dtypes(self, *, device: object = None, kind: Any = None) -> dict[str, Any]:
        found = {NUMPY_NAMES[name]: numpy_dtype(name) for name in DTYPES}
        return {
            name: each for name, each in found.items() if not kind or dtypes.isdtype(each, kind)
        }


def namespace_of(client: object, version: str | None) -> ModuleType:
    """Each client has one, which makes its arrays on that client."""
    if version is not None and version not in VERSIONS:
        raise ValueError(f"api_version is {version!r}, expected one of {', '.join(VERSIONS)}")
    if (namespace := _namespaces.get(id(client))) is None:
        namespace = _namespaces[id(client)] = ModuleType("tensord.array_api")
        vars(namespace).update(
            STANDARD
            | {name: _promoting(STANDARD[name]) for name in (*BINARY, "where")}
            | {name: _made_on(client, function) for name, function in MAKERS.items()}
            | {NUMPY_NAMES[name]: numpy_dtype(name) for name in (*DTYPES, "f16")},
            e=math.e,
            inf=math.inf,
            nan=math.nan,
            pi=math.pi,
            newaxis=None,
            __array_api_version__=VERSIONS[-1],
            __array_namespace_info__=partial(Inspection, client),
        )
    return namespace
