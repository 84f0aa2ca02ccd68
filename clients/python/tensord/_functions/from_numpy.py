"""Runs a call of one of numpy's functions or ufuncs on the device, or refuses it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._variable import Variable
from .common import X
from .names import MAKERS, NUMPY, UFUNC_METHODS

# numpy's other names for some arguments.
_RENAMED = {"a_min": "min", "a_max": "max", "newshape": "shape", "M": "n_cols"}
# Values of numpy's arguments that ask for what happens anyway.
_IDLE: dict[str, tuple[object, ...]] = {
    "order": (None, "C", "K"),
    "kind": (None, "quicksort", "mergesort", "heapsort", "stable"),
    "subok": (False, True),
    "method": ("linear",),
    "dtype": (None,),
}


def _refusal(name: str, reason: str = "") -> TypeError:
    return TypeError(
        f"numpy.{name} does not run on a remote array{reason}. To run it on the host, "
        "fetch the values first with .numpy()"
    )


def _is_idle(name: str, value: object) -> bool:
    return isinstance(value, str | bool | None) and value in _IDLE.get(name, ())


def _run(
    name: str, function: Callable[..., X] | None, args: Sequence[Any], options: Mapping[str, Any]
) -> X:
    if function is None:
        raise _refusal(name)
    given = {
        _RENAMED.get(key, key): value for key, value in options.items() if not _is_idle(key, value)
    }
    out = given.pop("out", None)
    if out is not None and not isinstance(out, Variable):
        raise TypeError(
            f"numpy.{name} of a remote array cannot write to `out` on the host, as "
            "`host += remote` would. Start from client.put(host), or use remote.numpy()"
        )
    try:
        result = function(*args, **given)
    except NotImplementedError as error:
        raise _refusal(name, f" with {error}") from None
    except TypeError:
        try:
            inspect.signature(function).bind(*args, **given)
        except TypeError as error:
            raise _refusal(name, f" with these arguments ({error})") from None
        raise
    return result if out is None else out._update(lambda: result)  # type: ignore[attr-defined]


def call_function(array: X, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> X:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    if name in MAKERS:  # it was given like=array
        options = {**options, "device": array.device}
    return _run(name, NUMPY.get(name), args, options)


def call_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> X:
    given = dict(options)
    if len(outs := given.get("out", ())) == 1:
        given["out"] = outs[0]
    if method == "__call__":
        return _run(ufunc.__name__, NUMPY.get(ufunc.__name__), inputs, given)
    name = f"{ufunc.__name__}.{method}"
    return _run(name, UFUNC_METHODS.get(name), inputs, {"axis": 0, **given})
