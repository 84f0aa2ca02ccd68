"""What --quantize makes of a checkpoint's matrices, value for value."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.reference import DecoderReference, Reference

BITS_AND_GROUP = {"int8": (8, 64), "int4": (4, 32)}
_FRACTION = 14


def _nearest(numbers: NDArray[Any], fraction: int, zero: int) -> NDArray[Any]:
    return np.clip((numbers + (1 << fraction - 1)) >> fraction, -zero, zero - 1)


def quantized(matrix: NDArray[Any], setting: str) -> NDArray[np.float32]:
    """For a matrix of [outputs, inputs] in which no group is all zeros."""
    bits, size = BITS_AND_GROUP[setting]
    zero, one = 1 << bits - 1, np.float32(1 << _FRACTION)
    rows, columns = matrix.shape
    groups = np.pad(matrix.astype(np.float32), [(0, 0), (0, -columns % size)]).reshape(-1, size)
    least, most = groups.min(1, keepdims=True), groups.max(1, keepdims=True)
    unit = one / np.where(most > -least, most, least)
    shares = (groups * unit).astype(np.int32)

    places = (-32 * zero + 36 - 9 * np.arange(8, dtype=np.int32))[:, None, None]
    trials = _nearest(shares * places, _FRACTION + 5, zero)
    products = (trials * shares).sum(2).astype(np.float32)
    scales = products / (trials * trials).sum(2).astype(np.float32)
    best = np.take_along_axis(scales, (scales * products).argmax(0)[None], 0).T

    scale = (best / unit).astype(np.float16).astype(np.float32)
    levels = _nearest((groups * (one / scale)).astype(np.int32), _FRACTION, zero)
    values: NDArray[np.float32] = (scale * levels).astype(np.float32)
    return values.reshape(rows, -1)[:, :columns]


def quantized_reference(folder: Path, setting: str) -> Reference:
    is_gpt2 = Reference(folder).config["model_type"] == "gpt2"
    reference = Reference(folder) if is_gpt2 else DecoderReference(folder)
    weights, config = reference.weights, reference.config
    last = config.get("n_layer", config.get("num_hidden_layers")) - 1
    heads = ["lm_head", "embed_out", "wte", "embed_tokens", "embed_in"]
    head = next(name for name in heads if f"{name}.weight" in weights)
    downs = [f".{last}.mlp.{name}.weight" for name in ("c_proj", "down_proj", "dense_4h_to_h")]
    for name, values in weights.items():
        own = "int8" if name.endswith((f"{head}.weight", *downs)) else setting
        if values.ndim == 2 and name != "wpe.weight":
            is_transposed = name.startswith("h.")
            weights[name] = quantized(values.T, own).T if is_transposed else quantized(values, own)
    return reference
