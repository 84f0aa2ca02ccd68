"""unet with a client's weights. tests/e2e/test_unet.py has it with a model's."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tests.ops.case import Case, Refusal, Tolerance, cases
from tests.ops.tensors import FLOATS, HALVES, Array, Draw, Tensor, tensor, zeros
from tests.support.unets import Reference, random_weights


def peer(torch: Any, x: Any, *weights: Any, upsample: str = "", **corners: bool) -> Any:
    functional, rank = torch.nn.functional, x.ndim - 2
    conv, spread, pool = (
        getattr(functional, f"{op}{rank}d") for op in ("conv", "conv_transpose", "max_pool")
    )
    layers = zip(weights[::2], weights[1::2], strict=True)

    def block(x: Any) -> Any:
        return conv(conv(x, *next(layers), padding=1).relu(), *next(layers), padding=1).relu()

    skips = [block(x)]
    for _ in range((len(weights) // 2 - 3) // (4 if upsample else 5)):
        skips.append(block(pool(skips[-1], 2)))
    x = skips.pop()
    for skip in reversed(skips):
        if upsample:
            x = functional.interpolate(x, scale_factor=2, mode=upsample, **corners)
        else:
            x = spread(x, *next(layers), stride=2)
        ends = [side for size in skip.shape[:1:-1] for side in (0, size % 2)]
        x = block(torch.cat([skip, functional.pad(x, ends)], 1))
    return conv(x, *next(layers))


def network(x: Tensor, widths: tuple[int, ...], biases: bool = True, **attributes: Any) -> Case:
    """16-bit activations may be rounded after each layer. Else long sums round many more times."""
    made = random_weights(widths, rank=len(x.shape) - 2, transposed="upsample" not in attributes)
    weights = [tensor(each, x.dtype) if biases or each.ndim > 1 else None for each in made.values()]

    def reference(x: Array, *weights: Array, **settings: Any) -> Array:
        return Reference(dict(zip(made, weights, strict=True)), **settings)(x)

    def size(*inputs: Array, **settings: Any) -> float:
        return float(np.abs(reference(*inputs, **settings)).max(initial=0))

    return Case(
        [x, *weights],
        attributes,
        reference=reference,
        peer=peer,
        dtypes=x.dtype,
        tolerance=Tolerance(4 if x.dtype in HALVES else 32, size, x.dtype),
    )


@cases("unet", dtypes=FLOATS)
def networks(op: str, dtype: str, draw: Draw) -> Iterator[Case]:
    for shape, widths, settings in (
        ((2, 2, 16, 8), (4, 6, 9), {}),
        ((1, 2, 13, 23), (4, 6, 9, 40), {}),
        ((2, 2, 18, 21), (32, 64, 24), {}),
        ((1, 2, 1, 1), (5,), {}),
        ((2, 2, 11, 10), (4, 6, 9), {"upsample": "nearest"}),
        ((1, 2, 11, 10), (4, 6, 9), {"upsample": "bilinear"}),
        ((1, 2, 4, 7), (4, 6, 9), {"upsample": "bilinear", "align_corners": True}),
        ((3, 2, 37), (3, 5, 7), {"biases": False}),
        ((1, 2, 5, 4, 7), (3, 5), {}),
        ((1, 2, 5, 4, 7), (3, 5), {"upsample": "trilinear"}),
        ((0, 2, 4, 4), (3, 5), {}),
    ):
        yield network(draw.normal(shape, dtype), widths, **settings)


@cases("unet", dtypes=["f32"])
def refusals(op: str, dtype: str, draw: Draw) -> Iterator[Refusal]:
    x, *weights = network(zeros((1, 2, 4, 4), dtype), (4, 6, 9)).inputs

    def swapped(index: int, *shape: int) -> list[Any]:
        return [x, *weights[:index], zeros(shape, dtype) if shape else None, *weights[index + 1 :]]

    yield Refusal([x], message="give either model, or weights after x")
    yield Refusal([x, *weights[:-2]], message="for each of 5 * depth + 3 layers without upsample")
    yield Refusal([x, *weights], {"upsample": "nearest"}, message="4 * depth + 3 layers with")
    yield Refusal([x, *weights], {"align_corners": True}, message="goes only with linear")
    yield Refusal(swapped(2), message="down.0.conv2: weight is missing")
    yield Refusal(swapped(3, 1), message="down.0.conv2: bias has shape [1]")
    yield Refusal(swapped(4, 6, 5, 3, 3), message="expected the 4 channels that reach it")
    yield Refusal(swapped(4, 6, 4, 2, 3), message="expected a kernel of odd sizes")
    yield Refusal(swapped(12, 9, 6, 3, 3), message="up.0.upsample: weight has shape [9, 6, 3, 3]")
    yield Refusal([zeros((1, 3, 4, 4), dtype), *weights], message="the network takes [batch, 2]")
    yield Refusal([zeros((1, 2, 4, 3), dtype), *weights], message="spatial sizes of at least 4")
