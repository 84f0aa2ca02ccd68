"""Writes checkpoints as GGUF files, laid out as llama.cpp's converter does it."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tests.support.decoders import Decoder
from tests.support.reference import DecoderReference, Reference

Type = gguf.GGMLQuantizationType

_ARCHITECTURES = {
    "gpt2": gguf.MODEL_ARCH.GPT2,
    "llama": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "gpt_neox": gguf.MODEL_ARCH.GPTNEOX,
}

# The gguf package cannot quantize to these, so their blocks are random, with a matrix's deviation.
# Each has the place of its f16 units in a block, and their ratio.
_RANDOM_BLOCKS = {"Q4_K": (0, [1, 7.5]), "Q5_K": (0, [1, 15.5]), "Q6_K": (208, [1])}


def _encode(values: NDArray[Any], kind: str) -> NDArray[Any]:
    if kind not in _RANDOM_BLOCKS:
        return gguf.quantize(np.ascontiguousarray(values), Type[kind])
    size, block_bytes = gguf.GGML_QUANT_SIZES[Type[kind]]
    generator = np.random.default_rng(values.view(np.uint32).flat[0])
    blocks = generator.integers(256, size=(values.size // size, block_bytes), dtype=np.uint8)
    start, units = _RANDOM_BLOCKS[kind]
    halves = blocks[:, start : start + 2 * len(units)].view("<f2")
    halves[:] = np.array(units) * generator.uniform(0.8, 1.2, (len(blocks), 1))
    halves[:] = halves * np.float64(values.std() / gguf.dequantize(blocks, Type[kind]).std())
    return blocks.reshape(len(values), -1)


def _settings(config: Mapping[str, Any]) -> dict[str, Any]:
    if config["model_type"] == "gpt2":
        return {
            "block_count": config["n_layer"],
            "context_length": config["n_positions"],
            "embedding_length": config["n_embd"],
            "feed_forward_length": 4 * config["n_embd"],
            "attention.head_count": config["n_head"],
            "attention.layer_norm_epsilon": config["layer_norm_epsilon"],
        }
    net = Decoder(config)
    config, scaling = net.config, config.get("rope_scaling") or {}
    rule = scaling.get("rope_type", scaling.get("type"))
    return {
        "block_count": net.layers,
        "context_length": config["max_position_embeddings"],
        "embedding_length": net.width,
        "feed_forward_length": config["intermediate_size"],
        "attention.head_count": net.heads,
        "attention.head_count_kv": config.get("num_key_value_heads"),
        "attention.key_length": None if net.is_neox else net.head_size,
        "attention.layer_norm_epsilon": config.get("layer_norm_eps"),
        "attention.layer_norm_rms_epsilon": config.get("rms_norm_eps"),
        "attention.sliding_window": config["sliding_window"] if net.is_gemma else None,
        "attention.sliding_window_pattern": config.get("sliding_window_pattern"),
        "use_parallel_residual": config.get("use_parallel_residual"),
        "rope.dimension_count": int(net.head_size * config.get("rotary_pct", 1)),
        "rope.freq_base": config.get("rope_parameters", config).get("rope_theta"),
        "rope.freq_base_swa": config.get("rope_local_base_freq"),
        "rope.scaling.type": None if rule == "llama3" else rule,
        "rope.scaling.factor": None if rule == "llama3" else scaling.get("factor"),
        "rope.scaling.original_context_length": scaling.get("original_max_position_embeddings"),
    }


def _tokenizer(folder: Path, config: Mapping[str, Any]) -> dict[str, Any]:
    if not (folder / "tokenizer.json").exists():
        return {}
    description = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    added = {token["content"]: token["id"] for token in description["added_tokens"]}
    by_id = {id: token for token, id in (description["model"]["vocab"] | added).items()}
    tokens = [by_id.get(id, f"[PAD{id}]") for id in range(config["vocab_size"])]
    merges = description["model"]["merges"]
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": tokens,
        "token_type": [
            3 if each in added else 1 if id in by_id else 5 for id, each in enumerate(tokens)
        ],
        "merges": [each if isinstance(each, str) else " ".join(each) for each in merges],
        "bos_token_id": config["bos_token_id"],
        "eos_token_id": config["eos_token_id"],
    }


def _row_order(name: str, rows: int, config: Mapping[str, Any]) -> NDArray[Any]:
    """The checkpoint's row for each of the file's."""
    order = np.arange(rows)
    if config["model_type"] == "llama" and ("q_proj" in name or "k_proj" in name):
        return order.reshape(-1, 2, Decoder(config).head_size // 2).swapaxes(1, 2).ravel()
    if "query_key_value" in name:
        return order.reshape(Decoder(config).heads, 3, -1).swapaxes(0, 1).ravel()
    return order


def write_gguf(
    path: Path,
    folder: Path,
    *,
    types: str | Callable[[str], str] = "F32",
    tensors_in_a_part: int = 0,
    metadata: Mapping[str, Any] | None = None,
    edit_tensors: Callable[[dict[str, Any]], object] | None = None,
) -> Reference:
    """Converts the checkpoint in `folder`. Returns the reference for the values that are stored.

    types         of the matrices, or a function from a matrix's name in the file to its type
    metadata      overrides keys; None leaves one out
    edit_tensors  changes the pairs of data and type, by name, before they are written
    """
    is_gpt2 = Reference(folder).config["model_type"] == "gpt2"
    reference = Reference(folder) if is_gpt2 else DecoderReference(folder)
    config, tensors = reference.config, {}
    architecture = _ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, 9)
    for name, values in reference.weights.items():
        prefixed = (
            names.get_name(each + name, [".weight", ".bias"])
            for each in ("model.", "gpt_neox.", "transformer.", "")
        )
        stored = next(filter(None, prefixed))
        stored = (
            stored.replace("ffn_norm", "post_attention_norm")
            if architecture == gguf.MODEL_ARCH.GEMMA3 and "post_attention" in name
            else stored
        )
        is_matrix = values.ndim == 2 and name != "wpe.weight"
        kind = "F32" if not is_matrix else types if isinstance(types, str) else types(stored)
        is_transposed = is_matrix and name.startswith("h.")
        values = values.T if is_transposed else values
        order = _row_order(name, len(values), config)
        one = int(architecture == gguf.MODEL_ARCH.GEMMA3 and not is_matrix)
        tensors[stored] = (_encode(values[order] + one, kind), Type[kind])
        values = gguf.dequantize(*tensors[stored])[np.argsort(order)] - one
        reference.weights[name] = values.T if is_transposed else values
    if (config.get("rope_scaling") or {}).get("rope_type") == "llama3":
        plain, scaled = (
            Decoder(each).rotary(0)[0] for each in (config | {"rope_scaling": None}, config)
        )
        tensors["rope_freqs.weight"] = ((plain / scaled).astype(np.float32), Type.F32)
    if edit_tensors:
        edit_tensors(tensors)

    word = gguf.MODEL_ARCH_NAMES[architecture]
    keys = {f"{word}.{key}": value for key, value in _settings(config).items()}
    keys |= {f"tokenizer.ggml.{key}": value for key, value in _tokenizer(folder, config).items()}
    keys |= metadata or {}
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(
        path, keys.pop("general.architecture", word), split_max_tensors=tensors_in_a_part
    )
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for name, (data, stored_type) in tensors.items():
        writer.add_tensor(name, data, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return reference
