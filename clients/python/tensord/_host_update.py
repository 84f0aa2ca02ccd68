"""`host += remote`, where the host's array can move to the device.

Plain numpy code starts a parameter as `w = np.zeros(n)`, and then runs `w -= step`. Python binds
`w` to whatever the operator returns, so that can be a remote array. Nothing else sees the change,
which is therefore right only if nothing else refers to the host's array.
"""

from __future__ import annotations

import dis
import functools
import sys
from types import FrameType
from typing import Any

from ._host import load_numpy

# From 3.14, a variable may hold a reference that is not counted.
_COUNTS_ARE_EXACT = sys.implementation.name == "cpython" and sys.version_info < (3, 14)


def count_references(options: dict[str, Any]) -> int:
    """To the `out` of a ufunc. It must be the first thing that `__array_ufunc__` does."""
    return sys.getrefcount(options["out"][0]) if _COUNTS_ARE_EXACT and "out" in options else 0


class _Probe:
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: object, **options: Any) -> int:
        return count_references(options)


@functools.cache
def _references_with_one_name() -> Any:
    array = load_numpy().zeros(1)
    array += _Probe()
    return array


def may_move(out: Any, references: int, caller: FrameType) -> bool:
    """Whether `caller` is running an in-place operator on the only name of a host array."""
    instruction = dis.opname[caller.f_code.co_code[caller.f_lasti]]
    return (
        _COUNTS_ARE_EXACT
        and (instruction == "BINARY_OP" or instruction.startswith("INPLACE_"))
        and type(out) is load_numpy().ndarray
        and out.flags.owndata
        and out.flags.writeable
        and references == _references_with_one_name()
    )
