"""The methods for tensors that both clients share. Nothing here waits for a result."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ._base_array import A, Operand
from ._dispatch import Dispatcher
from ._graph import TracedFunction
from ._host import dtype_name
from ._image_ops import ImageOps
from ._kept_tensor import KeptTensor
from ._variable import active_trace

P = ParamSpec("P")
R = TypeVar("R")


class Tensors(Dispatcher[A], ImageOps[A]):
    def weight(self, name: str) -> A:
        """A loaded model's weight, such as "gpt2:wte.weight", as its checkpoint lays it out."""
        if ":" not in name:
            raise ValueError(f"a weight's name starts with its model's, as in 'gpt2:{name}'")
        return self._array(KeptTensor(name, None))

    def op(self, name: str, /, *inputs: Operand | None, outputs: int = 1, **attrs: Any) -> list[A]:
        """Runs any op by its name, even one that is newer than this package."""
        return self._apply(name, inputs, attrs, outputs)

    def graph(self, function: Callable[P, R]) -> Callable[P, R]:
        """A decorator. The first call records the function's ops; later ones are one message.

        Arrays and numbers among the arguments are the graph's inputs. Other arguments, and any
        shape or number that the function looks at, are fixed: it is recorded for each of those.
        """
        traced = TracedFunction(self, function)

        @wraps(function)
        def run(*args: P.args, **kwargs: P.kwargs) -> R:
            result: R = traced(args, kwargs)
            return result

        return run

    def _apply(
        self,
        op: str,
        inputs: Sequence[object],
        attrs: Mapping[str, Any],
        outputs: int = 1,
    ) -> list[A]:
        given = {name: value for name, value in attrs.items() if value is not None}
        for name in ("dtype", "out_dtype"):
            if name in given:
                given[name] = dtype_name(given[name])

        trace = active_trace.get()
        if trace is not None and trace.client is self:
            return trace.apply(op, inputs, given, outputs)
        return self._launch_op(op, inputs, given, outputs)

    @staticmethod
    def _is_op(name: str) -> bool:
        return hasattr(ImageOps, name)
