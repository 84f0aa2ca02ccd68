"""Recipes for products, attention, the transformer block and linear algebra."""

import math
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from tests.bench.matrix import block_weights
from tests.bench.sweep.draw import ON_GPU, PLACE, PRODUCTS, Case, Draw, recipe
from tests.ops.cases import block

LONGEST = 4096 if ON_GPU else 768  # side of a product


def product(draw: Draw, batch: list[int], rows: int, depth: int, columns: int) -> Case:
    trans_b, has_bias = draw.flag(), draw.flag() and not batch
    a = draw.normal([*batch, rows, depth], spread=depth**-0.5)
    b = draw.normal([*batch, columns, depth] if trans_b else [*batch, depth, columns])

    def peer(a: Tensor, b: Tensor, *bias: Tensor) -> Tensor:
        b = b.mT if trans_b else b
        return torch.addmm(*bias, a, b) if bias else a @ b

    return Case([a, b, *[draw.normal([columns])] * has_bias], {"trans_b": trans_b}, peer)


@recipe("gemm")
def any_sides(op: str, draw: Draw) -> Case:
    draw.among((*PRODUCTS, *PRODUCTS, "f64"))
    return product(draw, [], *(draw.size(draw.one_of(2, 64, 64), LONGEST) for _ in range(3)))


@recipe("gemm")
def few_rows(op: str, draw: Draw) -> Case:
    draw.among((*PRODUCTS, "bf16"))
    return product(draw, [], draw.one_of(1, 1, 2, 8), *(draw.size(256, 2 * LONGEST) for _ in "kn"))


@recipe("gemm")
def batched(op: str, draw: Draw) -> Case:
    draw.among(PRODUCTS)
    sides = [draw.size(2, 128) for _ in range(3)]
    return product(draw, [max(draw.elements() // max(sides) ** 2, 2)], *sides)


def attended(draw: Draw, queries: int, keys: int, group: int, size: int) -> Case:
    batch, heads = draw.size(1, 4 if ON_GPU else 1), draw.size(1, 8 if ON_GPU else 4)
    causal = queries == keys and draw.flag()
    q = draw.normal([batch, heads * group, queries, size], draw.among(PRODUCTS))
    k, v = (draw.normal([batch, heads, keys, size]) for _ in "kv")
    peer = partial(functional.scaled_dot_product_attention, is_causal=causal, enable_gqa=group > 1)
    return Case([q, k, v], {"causal": causal}, peer)


@recipe("attention")
def any_heads(op: str, draw: Draw) -> Case:
    keys = draw.size(16, LONGEST / 2)
    return attended(draw, draw.one_of(keys, draw.size(2, keys)), keys, 1, 8 * draw.size(2, 16))


@recipe("attention")
def one_query(op: str, draw: Draw) -> Case:
    keys = draw.size(256, 16384 if ON_GPU else 4096)
    return attended(draw, 1, keys, draw.one_of(1, 1, 2, 4), draw.one_of(64, 128))


@recipe("attention")
def grouped(op: str, draw: Draw) -> Case:
    time = draw.size(32, LONGEST / 2)
    return attended(draw, time, time, draw.one_of(2, 3, 4), 128)


@recipe("transformer_block")
def given_weights(op: str, draw: Draw) -> Case:
    heads = draw.size(1, 16 if ON_GPU else 6)
    x = draw.normal([draw.size(1, 4), draw.size(1, LONGEST / 8), 64 * heads], draw.among(PRODUCTS))
    weights = [draw.normal(shape, spread=shape[0] ** -0.5) for shape in block_weights(64 * heads)]
    return Case([x, *weights], {"heads": heads}, partial(block.peer, torch, heads=heads))


@recipe("cholesky", "solve_triangular", "cholesky_solve")
def systems(op: str, draw: Draw) -> Case:
    n = draw.size(4, LONGEST / 2)
    batch = draw.one_of(1, max(draw.elements() // (8 * n * n), 1))
    noise = draw.normal([batch, n, n], draw.among(("f32", "f64")), spread=0.5 / math.sqrt(n))
    lower = noise.tril(-1) + torch.eye(n, device=PLACE)
    if op == "cholesky":
        return Case([lower @ lower.mT], {}, torch.linalg.cholesky_ex, waits=True)
    b = draw.normal([batch, n, draw.size(1, n)])
    if op == "cholesky_solve":
        return Case([b, lower], {}, torch.cholesky_solve, waits=True)
    return Case([lower, b], {}, partial(torch.linalg.solve_triangular, upper=False), waits=True)
