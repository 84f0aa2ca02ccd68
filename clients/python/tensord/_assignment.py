"""Changes in place: operators, assignment to elements, and both of those through a view."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from ._host import Layout, as_number, is_tensor, to_numpy
from ._indexing import index_items, only_axis, read_key
from ._traced_number import TracedNumber
from ._variable import Variable
from ._views import NO_KEY, View

if TYPE_CHECKING:
    from typing_extensions import Self

S = TypeVar("S", bound=Variable)


def _as_elements(value: Any, array: S) -> S:
    """With the array's dtype. numpy passes over leading axes of 1, which a broadcast restores."""
    if not isinstance(value, Variable | TracedNumber) and as_number(value) is None:
        value = value if is_tensor(value) else to_numpy(value)
    result = array._op("cast", value, dtype=array._layout.dtype)
    if isinstance(value, Variable):
        value = value._layout if value._can_wait else value._layout_if_known()
    shape = list(getattr(value, "shape", ()))
    if shape[:1] != [1]:
        return result
    while shape[:1] == [1]:
        del shape[0]
    return array._op("reshape", result, shape=shape)


def _scattered(array: S, indices: object, value: Variable, axis: int = 0) -> S:
    values = array._op("where", True, value, array._op("gather", array, indices, axis=axis))
    return array._op("scatter", array, indices, values, axis=axis)


def _places(array: S) -> S:
    """The number of each element, in row-major order."""
    places = array._op("arange", shape=array._layout.shape)
    places._kept.known_layout = Layout("i64", array._layout.shape)
    return places


def _put(array: S, places: S, value: Variable) -> S:
    flat = _scattered(array._op("reshape", array, shape=[-1]), places, value)
    return array._op("reshape", flat, shape=array._layout.shape)


def _masked(array: S, mask: Variable, value: S, value_rank: int) -> S | None:
    """Without counting the mask, if each of the places that it picks gets the same."""
    shape, picked = array._layout.shape, mask._layout.shape
    if shape[: len(picked)] != picked or len(picked) + value_rank > len(shape):
        return None
    spread = array._op("reshape", mask, shape=picked + (1,) * (len(shape) - len(picked)))
    return array._op("where", spread, value, array)


def assigned(array: S, key: Any, given: object) -> S:
    """A new array: what `array` would be after `array[key] = given`."""
    value = _as_elements(given, array)
    if isinstance(key, Variable) and key._is_mask:
        is_number = isinstance(given, TracedNumber) or as_number(given) is not None
        rank = 0 if is_number else len(value._layout.shape)
        if (result := _masked(array, key, value, rank)) is not None:
            return result

    items = read_key(key)
    if (found := only_axis(array, items)) is not None:
        axis, indices = found
        return _scattered(array, indices, value, axis)
    return _put(array, index_items(_places(array), items), value)


class Assignable(Variable):
    __slots__ = ()

    def __setitem__(self, key: Any, value: object) -> None:
        if not self._has_part(key, value):
            self._update(lambda: assigned(self, key, value))

    def _has_part(self, key: Any, value: object) -> bool:
        """Python ends `x[key] += y` with an assignment, after the operator has changed x itself."""
        if value is self:
            return self[key] is self  # type: ignore[index]
        if not isinstance(value, Variable) or (view := value._view) is None:
            return False
        is_own = value._group is self._group and view.parent is self._view
        return is_own and view.key is key and not value._is_element(view)

    def _update(self, compute: Callable[[], Self]) -> Self:
        """Gives the array a new value. If that fails, it keeps the one that it has."""
        view, whole = self._view, self._group and self._group.whole()
        is_shared = view is not None and whole is not None and not self._is_element(view)
        if not is_shared:
            self._require_own_memory()

        result, trace = compute(), self._trace
        result._confirm()
        layout = result._layout_if_known()
        if trace or layout is None or layout != self._layout_if_known():
            result = self._op("cast_like", result, self)
            result._confirm()
        if is_shared:
            assert view is not None and isinstance(whole, Assignable)
            whole._update(lambda: _through(whole, view, result))
            return self
        if trace:
            trace.will_change(self)
        self._replace(result._kept)
        return self


def _through(whole: S, view: View, value: Variable) -> S:
    """The whole array, with `value` as the elements of its view."""
    if view.parent is None and view.key is not NO_KEY:
        return assigned(whole, view.key, value)
    places = _places(whole)
    for step in view.path():
        if step.parent_layout is not None:
            places._kept.known_layout = Layout("i64", step.parent_layout.shape)
        places = step.take(places)
    return _put(whole, places, value)
