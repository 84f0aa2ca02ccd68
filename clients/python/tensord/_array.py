"""Tensors that are kept on the daemon's device, and the ways to wait for them."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any

from ._base_array import BaseArray
from ._host import Layout, from_host, load_numpy
from ._kept_tensor import KeptTensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Array(BaseArray):
    """A tensor on the device, which is freed when the last reference goes.

    Assignment and in-place operators change it, and wait until the daemon has checked them.

    Other ops do not wait. Its shape and dtype wait until the daemon has checked the op that makes
    it, and its values until that has run. Each raises `OpError` if an op that it needs has failed.
    """

    __slots__ = ()

    def numpy(self) -> NDArray[Any]:
        """Fetches the values, into an array of the caller's own."""
        return from_host(self._client._wait(self._start_get()).outcome())

    def item(self) -> Any:
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a remote array cannot become a numpy array without a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __index__(self) -> int:
        if self.shape or self.dtype_name not in ("i64", "i32", "u8"):
            raise TypeError(f"only an integer of rank 0 is an index, and not {self!r}")
        return int(self)

    def __round__(self, digits: int | None = None) -> Any:
        return round(self.item(), digits)

    def __format__(self, specification: str) -> str:
        if specification and self.shape:
            raise TypeError(f"only an array of rank 0 takes a format, and not {self!r}")
        return format(self._printable().item(), specification) if specification else str(self)

    def __str__(self) -> str:
        """The values, as numpy prints them. Of a large array, it fetches only those."""
        numpy = load_numpy()
        if (trace := self._trace) and trace.varies(self._current()):
            return repr(self)
        if self.size <= (options := numpy.get_printoptions())["threshold"]:
            return str(self._printable().numpy())
        corners, edge = self, options["edgeitems"]
        for axis, size in enumerate(self.shape):
            if size > 2 * edge:  # one more stands for those that are left out
                corners = self._op(
                    "gather", corners, [*range(edge), 0, *range(-edge, 0)], axis=axis
                )
        return str(numpy.array2string(corners._printable().numpy(), threshold=0))

    def _printable(self) -> Array:
        return self.astype("f32") if self.dtype_name == "bf16" else self

    def _fetch_count(self) -> int:
        return int(self)

    def _await_layout(self, kept: KeptTensor) -> Layout:
        call = kept.call or self._client._start_describe(kept.name)
        return kept.learn_layout(self._client._wait(call))

    def _confirm(self) -> None:
        self._await_layout(self._kept)


class AsyncArray(BaseArray):
    """An `Array` of an `AsyncClient`. Awaiting it gives it back once its shape is known."""

    __slots__ = ()
    _can_wait = False

    async def numpy(self) -> NDArray[Any]:
        """Fetches the values, into an array of the caller's own."""
        if self._view is not None and self._view.may_be_element:
            await self
        return from_host((await self._client._wait(self._start_get())).outcome())

    async def item(self) -> Any:
        return (await self.numpy()).item()

    async def tolist(self) -> Any:
        return (await self.numpy()).tolist()

    def __await__(self) -> Generator[Any, None, AsyncArray]:
        if self._view is not None and self._view.may_be_element:  # `_current` needs its layout
            yield from self._arrival(self._kept).__await__()
        yield from self._arrival(self._current()).__await__()
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        raise TypeError("the values of an AsyncArray come from 'await array.numpy()'")

    def __bool__(self) -> bool:
        raise TypeError("the value of an AsyncArray comes from 'await array.item()'")

    def _fetch_count(self) -> int:
        raise TypeError(
            "the values of an AsyncArray cannot decide a shape, as those of a mask would: "
            "use 'await array.numpy()'"
        )

    async def _arrival(self, kept: KeptTensor) -> None:
        if kept.call is not None or kept.known_layout is None:
            call = kept.call or self._client._start_describe(kept.name)
            kept.learn_layout(await self._client._wait(call))

    def _await_layout(self, kept: KeptTensor) -> Layout:
        if kept.call is not None and kept.call.done:
            kept.call.outcome()
        raise RuntimeError("the array's shape and dtype have not arrived: 'await array' first")

    def _confirm(self) -> None:
        """A failure is raised when the array is next read."""
