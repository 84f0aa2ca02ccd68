"""An array's identity: the value that it holds now and its views."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from ._host import Layout
from ._kept_tensor import KeptTensor
from ._session import Call
from ._views import NO_KEY, View, ViewGroup

if TYPE_CHECKING:
    from typing_extensions import Self

COMPARISONS = frozenset(["eq", "ne", "lt", "le", "gt", "ge"])
# The ops whose result is always of bools, or never.
DECIDED = COMPARISONS | {
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "topk",
    "floor_divide",
    "remainder",
}


class Owner(Protocol):
    """What an array needs of its client."""

    def _apply(
        self,
        op: str,
        inputs: Sequence[object],
        attrs: Mapping[str, Any],
        outputs: int = 1,
    ) -> list[Any]: ...

    def put(self, data: Any) -> Any: ...

    def _start_get(self, array: Variable) -> Call: ...

    def _start_describe(self, name: str) -> Call: ...

    def _wait(self, call: Call) -> Any:
        """Gives `call` once it has ended. In asyncio it is a coroutine."""


class Tracer(Protocol):
    """What arrays and ops tell the trace of the function that is running."""

    id: object
    reads_shapes: bool

    @property
    def client(self) -> object: ...

    def apply(
        self, op: str, inputs: Sequence[object], attrs: Mapping[str, Any], outputs: int
    ) -> list[Any]: ...

    def varies(self, kept: KeptTensor) -> bool: ...

    def read_values(self, array: Variable) -> None: ...

    def will_change(self, array: Variable) -> None: ...


active_trace: ContextVar[Tracer | None] = ContextVar("active_trace", default=None)


@contextmanager
def tracing(trace: Tracer | None) -> Iterator[None]:
    token = active_trace.set(trace)
    try:
        yield
    finally:
        active_trace.reset(token)


class Variable(ABC):
    _can_wait = True  # for a layout
    __slots__ = ("__weakref__", "_client", "_group", "_kept", "_made_in", "_view")

    def __init__(self, client: Owner, kept: KeptTensor) -> None:
        self._client = client
        self._kept = kept  # which may be out of date: see `_current`
        self._group: ViewGroup | None = None  # once it is a view, or has had one
        self._view: View | None = None
        trace = active_trace.get()
        self._made_in = trace and trace.id

    @abstractmethod
    def _await_layout(self, kept: KeptTensor) -> Layout:
        """Finds out a layout that has not arrived."""

    @abstractmethod
    def _confirm(self) -> None:
        """Raises the failure of the call that makes it, if this kind of array can wait for that."""

    @abstractmethod
    def _fetch_count(self) -> int:
        """Its one integer, which a shape depends on."""

    def _op(self, op: str, *inputs: object, **attrs: object) -> Self:
        result: Self = self._client._apply(op, inputs, attrs)[0]
        return result

    def _holding(self, kept: KeptTensor) -> Self:
        """Another array of the same client."""
        return type(self)(self._client, kept)

    @property
    def _trace(self) -> Tracer | None:
        trace = active_trace.get()
        return trace if trace is not None and trace.client is self._client else None

    # ---- Its value ----

    def _current(self) -> KeptTensor:
        view = self._view
        if view is None:
            self._kept = self._kept.effective()
        elif self._group and (whole := self._group.latest()) and whole.name != view.taken_from:
            self._take_again(view, whole)
        return self._kept

    def _layout_if_known(self) -> Layout | None:
        return self._current().layout_if_known()

    @property
    def _layout(self) -> Layout:
        # No change in place alters a layout, so that of an older value will do.
        kept = self._kept.effective()
        if (trace := self._trace) and trace.varies(kept):
            trace.reads_shapes = True
        return kept.layout_if_known() or self._await_layout(kept)

    @property
    def _is_known_mask(self) -> bool:
        kept = self._current()
        layout = kept.layout_if_known()
        return layout.dtype == "bool" if layout else kept.op in COMPARISONS

    @property
    def _is_mask(self) -> bool:
        """Whether it holds bools. It waits only if the op that makes it leaves that open."""
        kept = self._current()
        if kept.layout_if_known() is None and self._can_wait and kept.op not in DECIDED:
            self._await_layout(kept)
        return self._is_known_mask

    def _start_get(self) -> Call:
        if (trace := active_trace.get()) is not None:
            trace.read_values(self)
        return self._client._start_get(self)

    # ---- Views ----

    @property
    def _is_contiguous(self) -> bool:
        source = self._view or self._group
        return source is None or source.is_contiguous

    def _take_view(
        self,
        take: Callable[[Self], Self],
        is_contiguous: bool = True,
        integer_count: int | None = None,
        key: object = NO_KEY,
    ) -> Self:
        """`integer_count` is that of an index which has nothing else."""
        result, layout = take(self), self._kept.layout_if_known()
        may_be_element = integer_count is not None
        if may_be_element and layout and not self._trace:  # a graph serves every rank
            if len(layout.shape) == integer_count:
                return self._op("cast_like", self, self) if result is self else result
            may_be_element = False
        if result is self:
            return result

        if self._view is not None and self._group is not None and len(self._group.arrays) == 1:
            # It is all that is left of its array, and so becomes the whole.
            self._current()
            self._group, self._view = ViewGroup(self, self._is_contiguous), None
        group = result._group = self._group = self._group or ViewGroup(self)
        group.arrays[id(result)] = result
        parent = None if group.whole() is None else self._view  # else it never changes again
        latest = group.latest()
        is_contiguous = is_contiguous and self._is_contiguous
        taken_from = latest.name if latest else None
        result._view = View(parent, layout, take, key, is_contiguous, may_be_element, taken_from)
        return result

    def _is_element(self, view: View) -> bool:
        return view.may_be_element and not self._layout.shape

    def _leave_group(self) -> None:
        if self._group is not None:
            del self._group.arrays[id(self)]
        self._group = self._view = None

    def _take_again(self, view: View, whole: KeptTensor) -> None:
        if self._is_element(view):
            self._leave_group()
            return
        # A change that came before a trace is no part of its graph.
        trace = self._trace
        with tracing(trace if trace and trace.varies(whole) else None):
            array = self._holding(whole)
            for step in view.path():
                array._kept.known_layout = array._kept.known_layout or step.parent_layout
                array = step.take(array)
        self._kept, view.taken_from = array._kept, whole.name

    # ---- Changes in place ----

    def _require_own_memory(self) -> None:
        view, group = self._view, self._group
        if view and group and len(group.arrays) > 1 and not self._is_element(view):
            place = (
                "as an argument of a traced function"
                if group.whole() is not None
                else "once its array is gone"
            )
            raise TypeError(
                f"a view cannot be changed in place {place}, while that array or another view of "
                "it is in use. Change a copy(), or make a new array: x = x + y in place of x += y"
            )

    def _replace(self, kept: KeptTensor) -> None:
        kept.replace(self._current())
        self._set(kept)

    def _set(self, kept: KeptTensor) -> None:
        self._kept = kept
        if self._view is not None:
            self._leave_group()
        elif self._group is not None:
            self._group.changed_to = kept
