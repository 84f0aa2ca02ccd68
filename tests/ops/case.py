"""The cases of every op, as data. Each module in cases/ adds groups of them:

    @cases("exp", dtypes=FLOATS)
    def widths(op, dtype, draw):
        for width in (1, 7, 1025):
            x = draw.normal((3, width), dtype)
            yield Case([x], reference=np.exp, peer=lambda torch, x: torch.exp(x), dtypes=dtype)
        yield Refusal([], message="input 0, x, is missing")

A group is one function with one op and one dtype. `groups()` lists them all.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from tests.ops.tensors import ALL, Array, Draw, Tensor

Input = Tensor | bool | int | float | None

# For ops that treat all elements alike: a tail, whole vectors, several threads' worth, and none.
SHAPES = [(3, 7), (), (1,), (4, 256), (3, 1031), (70_001,), (0,), (2, 0, 3)]
HUGE = (1 << 31) + 4099

# From about here a GPU gives each thread of an elementwise op several neighbours.
MANY = 160_003

TORCH_NAMES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "uint8", "bool")


def torch_dtype(torch: Any, dtype: str) -> Any:
    return getattr(torch, TORCH_NAMES[ALL.index(dtype)])


@dataclass(frozen=True)
class Tolerance:
    """How far the arithmetic may stray before its result is rounded, once, to the output's dtype.

    That is `steps` times the epsilon of `precision` times `scale`. Integers must be exact.
    """

    steps: float = 4

    # By default the size of the result itself. Where terms cancel it is the size of the terms:
    # an array, or a function that is called like the reference.
    scale: Array | float | Callable[..., Array | float] | None = None

    # By default what the output's dtype is computed in: f64 or f32.
    precision: str | None = None


EXACT = Tolerance(0)


@dataclass(frozen=True)
class Call:
    inputs: Sequence[Input]
    attributes: Mapping[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        return f"{list(self.inputs[:14])} {dict(self.attributes)}"


@dataclass(frozen=True)
class Case(Call):
    _: KW_ONLY

    # reference(*inputs, **attributes) gives an array, or a tuple with one for each output. Tensors
    # reach it as float64, int64 or bool arrays.
    reference: Callable[..., Any]

    # Of the output, or of each. So is the tolerance.
    dtypes: str | Sequence[str]
    tolerance: Tolerance | Sequence[Tolerance] = Tolerance()

    # peer(torch, *inputs, **attributes) is the same in PyTorch, or None where that differs on
    # purpose. It gives the values when its floats are float64, and the dtypes when they are not.
    peer: Callable[..., Any] | None = None
    peer_has_same_dtypes: bool = True

    # The reference gets tensors as they are stored, and gives the very bits of the outputs.
    bits: bool = False

    def apply(self, function: Callable[..., Any]) -> Any:
        arrays = [
            (each.raw if self.bits else each.values) if isinstance(each, Tensor) else each
            for each in self.inputs
        ]
        with np.errstate(all="ignore"):
            return function(*arrays, **self.attributes)

    def expected(self) -> list[Array]:
        result = self.apply(self.reference)
        return [np.asarray(each) for each in (result if isinstance(result, tuple) else [result])]


@dataclass(frozen=True)
class Refusal(Call):
    _: KW_ONLY
    message: str  # a part of it
    code: str = "invalid_argument"


Maker = Callable[[str, str, Draw], Iterable[Case | Refusal]]


@dataclass(frozen=True)
class Group:
    op: str
    dtype: str
    make: Maker
    huge: bool  # it has more than 2^31 elements, and runs only with --huge
    gpu: bool  # its sizes matter only to a GPU's kernels, so the CPU skips it

    @property
    def name(self) -> str:
        return f"{self.op}-{self.dtype}-{self.make.__name__}"

    def __iter__(self) -> Iterator[Case | Refusal]:
        return iter(self.make(self.op, self.dtype, Draw(self.name)))


_groups: list[Group] = []


def cases(
    *ops: str, dtypes: Sequence[str], huge: bool = False, gpu: bool = False
) -> Callable[[Maker], Maker]:
    def add(make: Maker) -> Maker:
        _groups.extend(Group(op, dtype, make, huge, gpu) for op in ops for dtype in dtypes)
        return make

    return add


def groups(with_gpu: bool = False) -> list[Group]:
    for path in sorted(Path(__file__).with_name("cases").glob("*.py")):
        importlib.import_module(f"tests.ops.cases.{path.stem}")
    return sorted(
        (each for each in _groups if with_gpu or not each.gpu), key=lambda group: group.name
    )
