"""Makes checkpoints with seeded random weights.

The weights are scaled so that mistakes show: attention is sharp, positions weigh as much as tokens,
no bias or gain is trivial, and the next-token distribution is peaked.
"""

import functools
import json
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.support.bpe import describe_tokenizer, write_json, write_tokenizer
from tests.support.decoders import DEFAULTS, Decoder

Tensors = dict[str, NDArray[Any]]

_PUBLISHED = {"n_positions": 1024, "vocab_size": 50257}
SHAPES = {
    "tiny": {"n_embd": 128, "n_head": 2, "n_layer": 2, "n_positions": 256, "vocab_size": 601},
    "distilgpt2": {"n_embd": 768, "n_head": 12, "n_layer": 6, **_PUBLISHED},
    "gpt2": {"n_embd": 768, "n_head": 12, "n_layer": 12, **_PUBLISHED},
    "gpt2-medium": {"n_embd": 1024, "n_head": 16, "n_layer": 24, **_PUBLISHED},
    "gpt2-large": {"n_embd": 1280, "n_head": 20, "n_layer": 36, **_PUBLISHED},
    "gpt2-xl": {"n_embd": 1600, "n_head": 25, "n_layer": 48, **_PUBLISHED},
}

LOGIT_DEVIATION = 3.0


def make_checkpoint(
    folder: Path | str,
    *,
    shape: str = "tiny",
    config: Mapping[str, Any] | None = None,
    seed: int = 0,
    dtype: str = "F32",
    prefix: str = "",
    tied: bool = True,
    masks: bool = False,
    padding: int = 0,
    shards: int = 1,
    misalign: int = 0,
    tokenizer: str | None = "pairs",
    edit_tensors: Callable[[Tensors], object] | None = None,
    edit_tokenizer: Callable[[dict[str, Any]], object] | None = None,
) -> Path:
    """Writes a checkpoint into `folder`, which is made if need be, and returns it.

    shape           a key of SHAPES
    config          keys of config.json to override. The weights and the tokenizer follow them.
                    With the model_type of another family, it is the whole config, and `shape`,
                    `prefix`, `tied` and `masks` do not apply
    dtype           "F32", "F16", "BF16" or "F64"
    prefix          before the name of every tensor but the head, such as "transformer."
    tied            False stores a separate lm_head.weight
    masks           stores the attn.bias and attn.masked_bias buffers of older checkpoints
    padding         embedding rows beyond the tokenizer's `vocab_size` tokens
    shards          more than 1 writes an index too
    misalign        the data starts this many bytes past a multiple of 8
    tokenizer       a form that write_tokenizer knows, or None for no tokenizer
    edit_tensors    changes the tensors, by their stored names, before they are written
    edit_tokenizer  changes the content of tokenizer.json before it is written
    """
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    is_decoder = (config or {}).get("model_type") in DEFAULTS
    gpt2 = {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "activation_function": "gelu_new",
        "layer_norm_epsilon": 1e-5,
        **SHAPES[shape],
        **({} if tied else {"tie_word_embeddings": False}),
    }
    settings: dict[str, Any] = {**({} if is_decoder else gpt2), **(config or {})}
    token_count = settings["vocab_size"]
    settings["vocab_size"] += padding
    settings.setdefault("eos_token_id", token_count - 1)
    settings.setdefault("bos_token_id", settings["eos_token_id"])
    write_json(folder / "config.json", settings)

    generator = np.random.default_rng(seed)
    if is_decoder:
        tensors = _decoder_tensors(Decoder(settings), generator)
    else:
        tensors = _gpt2_tensors(settings, generator, prefix, tied)
    if masks:
        tensors |= _mask_buffers(settings, prefix)
    if edit_tensors:
        edit_tensors(tensors)
    _write_shards(folder, tensors, dtype, shards, misalign)

    if tokenizer:
        end_id = settings["eos_token_id"]
        description = describe_tokenizer(
            token_count, end_id if end_id in range(token_count) else None
        )
        if edit_tokenizer:
            edit_tokenizer(description)
        write_tokenizer(folder, description, tokenizer)
    return folder


def _normal(generator: np.random.Generator, deviation: float, *shape: int) -> NDArray[np.float32]:
    return generator.standard_normal(shape, np.float32) * np.float32(deviation)


def _final_scale(generator: np.random.Generator, width: int) -> NDArray[np.float32]:
    """Without the random signs, a tied head would mostly predict the token that it was given."""
    return (generator.choice([-1, 1], width) * LOGIT_DEVIATION / width**0.5).astype(np.float32)


def _gpt2_tensors(
    config: Mapping[str, Any], generator: np.random.Generator, prefix: str, tied: bool
) -> Tensors:
    width = config["n_embd"]
    inner = config.get("n_inner") or 4 * width
    tensors: Tensors = {}
    normal = functools.partial(_normal, generator)

    def add_norm(name: str) -> None:
        tensors[f"{name}.weight"] = 1 + normal(0.2, width)
        tensors[f"{name}.bias"] = normal(0.2, width)

    def add_linear(name: str, inputs: int, outputs: int, gain: float) -> None:
        tensors[f"{name}.weight"] = normal(gain / inputs**0.5, inputs, outputs)
        tensors[f"{name}.bias"] = normal(0.2, outputs)

    tensors["wte.weight"] = normal(1, config["vocab_size"], width)
    tensors["wpe.weight"] = normal(1, config["n_positions"], width)
    for layer in range(config["n_layer"]):
        add_norm(f"h.{layer}.ln_1")
        add_linear(f"h.{layer}.attn.c_attn", width, 3 * width, 1.5)
        add_linear(f"h.{layer}.attn.c_proj", width, width, 1)
        add_norm(f"h.{layer}.ln_2")
        add_linear(f"h.{layer}.mlp.c_fc", width, inner, 1)
        add_linear(f"h.{layer}.mlp.c_proj", inner, width, 1)

    add_norm("ln_f")
    scale = _final_scale(generator, width)
    tensors["ln_f.weight"] *= scale
    tensors["ln_f.bias"] *= scale

    head = {} if tied else {"lm_head.weight": normal(1, config["vocab_size"], width)}
    return {prefix + name: tensor for name, tensor in tensors.items()} | head


def _decoder_tensors(net: Decoder, generator: np.random.Generator) -> Tensors:
    tensors: Tensors = {}
    normal = functools.partial(_normal, generator)

    def add_norm(name: str, size: int, scale: NDArray[np.float32] | float = 1) -> None:
        tensors[f"{name}.weight"] = (1 + normal(0.2, size)) * scale - int(net.is_gemma)
        if net.is_neox:
            tensors[f"{name}.bias"] = normal(0.2, size) * scale

    # Gemma multiplies its embedding by the square root of the width.
    size = net.width**-0.5 if net.is_gemma else 1
    tensors[f"{net.tokens}.weight"] = normal(size, net.config["vocab_size"], net.width)
    for layer in range(net.layers):
        for name, columns in net.norms().items():
            add_norm(f"layers.{layer}.{name}", columns, 1.3 if "self_attn" in name else 1)
        for name, (outputs, inputs, has_bias) in net.products().items():
            gain = 1.3 if name.endswith(("q_proj", "k_proj", "query_key_value")) else 1
            tensors[f"layers.{layer}.{name}.weight"] = normal(gain / inputs**0.5, outputs, inputs)
            if has_bias:
                tensors[f"layers.{layer}.{name}.bias"] = normal(0.2, outputs)
    add_norm(net.final_norm, net.width, _final_scale(generator, net.width) / np.float32(size))

    tensors = {net.prefix + name: tensor for name, tensor in tensors.items()}
    if not net.is_tied:
        tensors[f"{net.head}.weight"] = normal(size, net.config["vocab_size"], net.width)
    return tensors


def _mask_buffers(config: Mapping[str, Any], prefix: str) -> Tensors:
    mask = np.tri(config["n_positions"], dtype=bool)[None, None]
    buffers: Tensors = {}
    for layer in range(config["n_layer"]):
        buffers[f"{prefix}h.{layer}.attn.bias"] = mask
        buffers[f"{prefix}h.{layer}.attn.masked_bias"] = np.array(-1e4, np.float32)
    return buffers


def _encode(tensor: NDArray[Any], dtype: str) -> tuple[str, NDArray[Any]]:
    """The stored type and elements. `dtype` applies only to f32 tensors."""
    if tensor.dtype != np.float32:
        names = {"bool": "BOOL", "uint8": "U8", "int8": "I8", "int64": "I64", "float16": "F16"}
        return names[tensor.dtype.name], tensor
    if dtype == "BF16":
        bits = tensor.view(np.uint32)
        return dtype, np.asarray((bits + 0x7FFF + (bits >> 16 & 1)) >> 16, np.uint16)
    return dtype, np.asarray(tensor, {"F64": "<f8", "F32": "<f4", "F16": "<f2"}[dtype])


def write_safetensors(path: Path, tensors: Tensors, dtype: str, misalign: int = 0) -> None:
    # The safetensors package can neither take bf16 from numpy nor leave data unaligned.
    encoded = {name: _encode(tensor, dtype) for name, tensor in tensors.items()}
    entries: dict[str, Any] = {"__metadata__": {"format": "pt"}}
    offset = 0
    for name, (stored, elements) in encoded.items():
        span = [offset, offset + elements.nbytes]
        entries[name] = {"dtype": stored, "shape": elements.shape, "data_offsets": span}
        offset += elements.nbytes
    header = json.dumps(entries).encode()
    header += b" " * ((misalign - len(header)) % 8)
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header)
        for _, elements in encoded.values():
            file.write(elements.tobytes())


def _write_shards(folder: Path, tensors: Tensors, dtype: str, shards: int, misalign: int) -> None:
    if shards == 1:
        write_safetensors(folder / "model.safetensors", tensors, dtype, misalign)
        return
    weight_map: dict[str, str] = {}
    for shard in range(shards):
        file = f"model-{shard + 1:05}-of-{shards:05}.safetensors"
        part = dict(list(tensors.items())[shard::shards])
        write_safetensors(folder / file, part, dtype, misalign)
        weight_map |= dict.fromkeys(part, file)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})
