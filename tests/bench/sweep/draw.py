"""Random sizes and tensors, and the table of recipes. A recipe makes one case of an op:

@recipe("exp", "log")
def any_shape(op: str, draw: Draw) -> Case:
    return Case([draw.uniform(draw.shape())], {}, getattr(torch, op))
"""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from tests.bench.settings import DEVICE
from tests.ops.case import torch_dtype
from tests.ops.tensors import ALL

T = TypeVar("T")

ON_GPU = DEVICE != "cpu"
PLACE = torch.device("cuda:0" if DEVICE == "cuda" else DEVICE)
DTYPES = {name: torch_dtype(torch, name) for name in ALL}
NAMES = {dtype: name for name, dtype in DTYPES.items()}

# Each dtype is listed as often as it should be drawn.
FLOATS = ("f32", "f32", "f32", "bf16", "bf16", "f16", "f64")
NUMBERS = (*FLOATS, "i64", "i32")
INTEGERS = ("i64", "i32", "u8")

# On most processors PyTorch's 16-bit products are so slow that they would flatter the mean.
PRODUCTS = ("bf16", "bf16", "f16", "f32") if ON_GPU else ("f32",)

# The fewest and the most elements of a case's largest tensor.
FEWEST = 1 << 12
MOST = 1 << 25 if ON_GPU else 1 << 21


@dataclass(frozen=True)
class Case:
    inputs: Sequence[Tensor | float | None]
    attributes: dict[str, Any]
    peer: Callable[..., Any]  # of the inputs. Like the op, it gives dense tensors and no views
    checked: int | None = None  # the number of outputs to compare, if later ones may differ
    summary: Callable[[Tensor], Tensor] = lambda result: result  # what is compared of each
    waits: bool = False  # the peer may wait for the GPU, so no CUDA graph can hold it
    drifts: bool = False  # the peer's errors add up in f32, so the expected values come from f64

    def __str__(self) -> str:
        inputs = [
            f"{NAMES[each.dtype]}{list(each.shape)}" if isinstance(each, Tensor) else str(each)
            for each in self.inputs[:4]
        ]
        options = [f"{name}={value}" for name, value in self.attributes.items()]
        return "; ".join(inputs + options).replace(" ", "").replace(";", " ")


class Draw(random.Random):
    def __init__(self, seed: str) -> None:
        super().__init__(seed)
        self.generator = torch.Generator(PLACE).manual_seed(self.getrandbits(32))
        self.dtype = self.choice(FLOATS)  # of the tensors that name none

    def among(self, dtypes: Sequence[str]) -> str:
        self.dtype = self.choice(dtypes)
        return self.dtype

    def one_of(self, *choices: T) -> T:
        return self.choice(choices)

    def flag(self) -> bool:
        return self.random() < 0.5

    def size(self, least: float, most: float) -> int:
        """Every order of magnitude is as likely. Half are round numbers, as models have them."""
        size = round(least * (max(most, least) / least) ** self.random())
        unit = 64 if size >= 256 else 8 if size >= 16 else 1
        return max(size // unit * unit if self.flag() else size, math.ceil(least))

    def elements(self) -> int:
        return self.size(FEWEST, MOST)

    def shape(self, rank: int | None = None, elements: int | None = None) -> list[int]:
        """One in four ends in a tiny side."""
        rank, rest = rank or self.one_of(1, 2, 2, 3, 4), elements or self.elements()
        sides = []
        for later in range(rank - 1, 0, -1):
            sides.append(self.size(2, rest ** (2 / (later + 2))))
            rest = max(rest // sides[-1], 2)
        sides.append(rest)
        self.shuffle(sides)
        if rank > 1 and self.random() < 0.25:
            tiny = self.randint(2, 7)
            sides[0], sides[-1] = max(sides[0] * sides[-1] // tiny, 1), tiny
        return sides

    def rows(self, narrowest: int = 4, widest: int = 1 << 16) -> list[int]:
        width = self.size(narrowest, widest)
        return [max(self.elements() // width, 1), width]

    def normal(
        self, shape: Sequence[int], dtype: str | None = None, mean: float = 0, spread: float = 1
    ) -> Tensor:
        """Integers are from 1 to 99 instead, and half of the bools are true."""
        dtype = dtype or self.dtype
        if dtype not in FLOATS:
            return self.integers(shape, *(0, 2) if dtype == "bool" else (1, 100)).to(DTYPES[dtype])
        drawn = torch.float64 if dtype == "f64" else torch.float32
        values = torch.empty(tuple(shape), dtype=drawn, device=PLACE)
        return values.normal_(mean, spread, generator=self.generator).to(DTYPES[dtype])

    def positive(self, shape: Sequence[int]) -> Tensor:
        values = self.normal(shape)
        return values.abs() + 0.25 if values.is_floating_point() else values

    def integers(self, shape: Sequence[int], low: int, high: int) -> Tensor:
        return torch.randint(low, high, tuple(shape), device=PLACE, generator=self.generator)


Recipe = Callable[[str, Draw], Case]

RECIPES: dict[str, Recipe] = {}  # by op/name


def recipe(*ops: str) -> Callable[[Recipe], Recipe]:
    def add(make: Recipe) -> Recipe:
        RECIPES.update({f"{op}/{make.__name__}": make for op in ops})
        return make

    return add


def draw_case(name: str, seed: int) -> Case:
    """It depends on nothing but these two and the kind of device."""
    op, kind, _ = name.split("/")
    return RECIPES[f"{op}/{kind}"](op, Draw(f"{seed}/{name}"))
