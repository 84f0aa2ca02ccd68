"""numpy's views, over tensors that share no memory.

A view holds a copy of its elements, and knows how it was taken. When the whole array changes in
place, each view is taken again as it is next used. A change to a view is made to the whole array.
Views do not keep the whole array alive.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ._host import Layout
from ._kept_tensor import KeptTensor

NO_KEY = object()


class ViewGroup:
    """An array and its views, of those that are still in use."""

    __slots__ = ("arrays", "changed_to", "is_contiguous", "whole")

    def __init__(self, whole: object, is_contiguous: bool = True) -> None:
        self.is_contiguous = is_contiguous  # the whole, which may once have been a view itself
        self.whole = weakref.ref(whole)
        self.arrays = weakref.WeakValueDictionary({id(whole): whole})
        self.changed_to: KeptTensor | None = None  # the whole's value, once it has changed in place

    def latest(self) -> KeptTensor | None:
        return self.changed_to and self.changed_to.effective()


@dataclass(slots=True)
class View:
    """How one view was taken from its parent, which is the whole array or another view."""

    parent: View | None
    parent_layout: Layout | None
    take: Callable[[Any], Any]
    key: object  # the index that took it, or NO_KEY
    is_contiguous: bool  # so that numpy would reshape it without a copy
    may_be_element: bool  # numpy's x[i, j] is no view if that leaves no axis
    taken_from: str | None  # the name of the group's latest value at the time

    def path(self) -> list[View]:
        """From the view of the whole array down to this one."""
        path = [self]
        while path[-1].parent is not None:
            path.append(path[-1].parent)
        return path[::-1]
