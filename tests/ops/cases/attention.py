"""attention: every head size's kernel, lengths around their tiles, and what the mask must hide."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from tests.ops.case import Case, Refusal, Tolerance, cases
from tests.ops.tensors import FLOATS, HALVES, Array, Draw, Tensor, tensor, zeros


def visible(queries: int, keys: int, causal: bool) -> Array:
    return np.tri(queries, keys, keys - queries if causal else keys, dtype=bool)


def scores_of(q: Array, k: Array, scale: float | None) -> Array:
    k = k.repeat(q.shape[1] // max(k.shape[1], 1), axis=1)
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    return np.asarray(q @ k.swapaxes(2, 3) * scale)


def reference(
    q: Array, k: Array, v: Array, scale: float | None = None, causal: bool = False
) -> Array:
    scores = np.where(visible(q.shape[2], k.shape[2], causal), scores_of(q, k, scale), -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    totals = shares.sum(-1, keepdims=True)
    v = v.repeat(q.shape[1] // max(v.shape[1], 1), axis=1)
    return np.asarray(shares @ v / np.where(totals == 0, 1, totals))


def peer(
    torch: Any, q: Any, k: Any, v: Any, scale: float | None = None, causal: bool = False
) -> Any:
    mask = torch.from_numpy(visible(q.shape[2], k.shape[2], causal)).to(q.device)
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(q, k, v, mask, scale=scale, enable_gqa=True)


def mean_size(q: Array, k: Array, v: Array, **attributes: Any) -> Array:
    return reference(q, k, abs(v), **attributes)


def size_with_scores(q: Array, k: Array, v: Array, **attributes: Any) -> Array:
    """An error in a score is a relative error in its share."""
    terms = abs(scores_of(abs(q), abs(k), attributes.get("scale")))
    largest = terms.max(-1, keepdims=True, initial=0, where=np.isfinite(terms))
    return np.asarray(mean_size(q, k, v, **attributes) * (1 + largest))


def case(inputs: list[Tensor], dtype: str, has_peer: bool = True, **attributes: Any) -> Case:
    """Tensor cores take the shares in 16 bits."""
    return Case(
        inputs,
        attributes,
        reference=reference,
        peer=peer if has_peer else None,
        dtypes=dtype,
        tolerance=Tolerance(1, mean_size, dtype)
        if dtype in HALVES
        else Tolerance(8, size_with_scores),
    )


def heads(
    draw: Draw, dtype: str, queries: int, keys: int, size: int, batch: tuple[int, int] = (2, 3)
) -> list[Tensor]:
    return [draw.normal((*batch, time, size), dtype) for time in (queries, keys, keys)]


@cases("attention", dtypes=FLOATS)
def sizes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for size in (64, 1, 7, 8, 40, 72, 128, 136, 256, 264):
        for causal in (False, True):
            yield case(heads(draw, dtype, 70, 70, size), dtype, causal=causal)
    for size, value_size in ((64, 16), (24, 128), (192, 128), (16, 5)):
        q, k, _ = heads(draw, dtype, 33, 90, size)
        yield case([q, k, draw.normal((2, 3, 90, value_size), dtype)], dtype)


@cases("attention", dtypes=FLOATS)
def lengths(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """With more queries than keys, the first causal ones see nothing, and give zeros."""
    square = [(time, time) for time in (1, 2, 16, 17, 63, 64, 65, 129)]
    for queries, keys in [*square, (1, 300), (5, 64), (70, 201), (200, 3), (600, 30), (530, 531)]:
        for size, causal in itertools.product((64, 12), (False, True)):
            yield case(heads(draw, dtype, queries, keys, size, (1, 2)), dtype, causal=causal)


@cases("attention", dtypes=HALVES)
def many_heads(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """More blocks than a GPU runs at once."""
    for queries, keys, causal in ((150, 150, True), (129, 70, False), (140, 203, True)):
        yield case(heads(draw, dtype, queries, keys, 8, (10, 30)), dtype, causal=causal)


@cases("attention", dtypes=["f32", "bf16"])
def long_keys(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """More scores than a GPU holds at once, and more keys than its cache."""
    queries, keys, size = (50, 70_001, 2) if dtype == "f32" else (2, 30_001, 64)
    yield case(heads(draw, dtype, queries, keys, size, (1, 5)), dtype, causal=True)


@cases("attention", dtypes=FLOATS)
def shared_heads(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for batch, size in itertools.product(((2, 2), (2, 1), (1, 6), (1, 3)), (32, 5)):
        _, k, v = heads(draw, dtype, 9, 20, size, batch)
        yield case([draw.normal((2, 6, 9, size), dtype), k, v], dtype, causal=True)


@cases("attention", dtypes=["f64", "f32"])
def one_query(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for group, sequences in ((3, 2), (11, 1)):
        _, k, v = heads(draw, dtype, 1, 83, 40, (sequences, 2))
        yield case([draw.normal((2, 2 * group, 1, 40), dtype), k, v], dtype, causal=True)


@cases("attention", dtypes=HALVES)
def few_queries(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A GPU takes the heads that share their keys together, and splits long keys."""
    sizes = ((64, 64), (40, 72), (128, 128), (256, 136))
    for (size, value_size), group, keys in itertools.product(sizes, (1, 7, 10), (1, 37, 1100)):
        queries = 1 + group % 2
        q = draw.normal((1, 2 * group, queries, size), dtype)
        k, v = (draw.normal((1, 2, keys, each), dtype) for each in (size, value_size))
        yield case([q, k, v], dtype, causal=True)


@cases("attention", dtypes=HALVES, gpu=True)
def split_keys(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A cluster merges up to eight splits, and a second kernel more. The first query may use one
    split less than the second."""
    for size, group, keys in ((256, 8, 448), (256, 7, 4097), (128, 3, 5215), (64, 10, 16_385)):
        q = draw.normal((1, group, 2, size), dtype)
        k, v = (draw.normal((1, 1, keys, size), dtype) for _ in "kv")
        yield case([q, k, v], dtype, causal=True)


@cases("attention", dtypes=HALVES, gpu=True)
def laps(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Keys go several times round a block's ring of stages, in blocks of one group and of more."""
    for size, batch in itertools.product((64, 128, 256), ((1, 2), (3, 12))):
        for queries, causal in ((200, True), (330, False)):
            yield case(heads(draw, dtype, queries, 901, size, batch), dtype, causal=causal)


@cases("attention", dtypes=HALVES, gpu=True)
def few_strips(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """A cluster splits the keys. Some of its blocks may have none, or none that a query sees."""
    for size, (queries, keys) in itertools.product((40, 128), ((3, 2100), (700, 650), (70, 513))):
        for causal in (False, True):
            yield case(heads(draw, dtype, queries, keys, size, (1, 2)), dtype, causal=causal)


@cases("attention", dtypes=["f32", "bf16"], gpu=True)
def many_strips(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """Enough queries for flash attention in f32, in strips of each size, and for blocks of three
    groups in 16 bits."""
    sizes = ((12, 64), (64, 36), (128, 128), (72, 4))
    for (size, value_size), kv_heads in itertools.product(sizes, (6, 18, 30)):
        q = draw.normal((1, 3 * kv_heads, 333, size), dtype)
        k, v = (draw.normal((1, kv_heads, 131, each), dtype) for each in (size, value_size))
        yield case([q, k, v], dtype, causal=size == 64 or kv_heads == 6)


@cases("attention", dtypes=HALVES)
def rising_scores(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """From span to span they rise by less than makes a GPU rescale its sums, and by more."""
    q, k, v = draw.rng.uniform(0.5, 1, (3, 1, 1, 400, 8))
    q[..., 0] = np.linspace(0, 0.5, 400)
    k[..., 0] = np.arange(400) // 2
    yield case([tensor(each, dtype) for each in (q[:, :, ::10], k, v)], dtype, scale=1.0)


@cases("attention", dtypes=FLOATS)
def scales(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    """At 8, scores reach hundreds, and one key takes nearly all."""
    for scale, size in itertools.product((8.0, 1.0, 0.0, -0.5), (64, 10)):
        yield case(heads(draw, dtype, 80, 80, size), dtype, scale=scale, causal=True)


@cases("attention", dtypes=FLOATS)
def not_finite(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for size in (64, 10):
        q, k, v = draw.rng.uniform(0.5, 1, (3, 1, 5, 70, size))
        q[0, 0, 3, 1] = np.nan  # spoils one query
        k[0, 1, 40, 0] = np.nan  # spoils only the queries that see it
        k[0, 2, 40, 0] = np.inf
        k[0, 3, 1:66, 0] = -np.inf  # keys that get no share
        yield case([tensor(each, dtype) for each in (q, k, v)], dtype, False, causal=True)


@cases("attention", dtypes=FLOATS)
def empty(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for size in (64, 3):
        for queries, keys, batch in (
            (0, 4, (2, 3)),
            (4, 0, (2, 3)),
            (4, 4, (0, 3)),
            (4, 4, (2, 0)),
        ):
            yield case(heads(draw, dtype, queries, keys, size, batch), dtype, False)
        q, k, _ = heads(draw, dtype, 4, 5, 0)
        yield case([q, k, draw.normal((2, 3, 5, size), dtype)], dtype, False)


@cases("attention", dtypes=["f32"])
def mixed_dtypes(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for *given, result in (("f16", "bf16", "f16", "f32"), ("f32", "f16", "f64", "f64")):
        inputs = [draw.normal((2, 3, 20, 64), each) for each in given]
        yield case(inputs, result, False, causal=True)


@cases("attention", dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x = zeros((2, 4, 5, 8), dtype)
    yield Refusal([zeros((4, 5, 8), dtype), x, x], message="expected [batch, heads, time, size]")
    yield Refusal([x, zeros(x.shape, "i32"), x], message="k is i32")
    yield Refusal([x, zeros((2, 4, 5, 7), dtype), x], message="expected [2, 4, 5, 8]")
    yield Refusal([x, zeros((3, 4, 5, 8), dtype), x], message="k has shape [3, 4, 5, 8]")
    yield Refusal([x, x, zeros((2, 4, 6, 8), dtype)], message="v has shape [2, 4, 6, 8]")
    for count in (3, 0):
        few = zeros((2, count, 5, 8), dtype)
        yield Refusal([x, few, few], message=f"q has 4 heads, expected a multiple of the {count}")
