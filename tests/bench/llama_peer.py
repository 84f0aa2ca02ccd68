"""The other CPU peer: llama.cpp's own benchmark, on the same weights."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import load_file

from tests.bench.streams import PROMPT_TOKENS, REPLY_TOKENS

PROGRAM = shutil.which(os.environ.get("LLAMA_BENCH", "llama-bench"))

STORED = {
    "f32": (np.float32, gguf.GGMLQuantizationType.F32),
    "f16": (np.float16, gguf.GGMLQuantizationType.F16),
    "bf16": (ml_dtypes.bfloat16, gguf.GGMLQuantizationType.BF16),
}

Tensors = dict[str, np.ndarray]


def _describe_gpt2(writer: gguf.GGUFWriter, config: dict[str, Any], tensors: Tensors) -> Tensors:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    return {
        "transformer." + name.removeprefix("transformer."): values.T
        if ".h." in f".{name}"
        else values
        for name, values in tensors.items()
        if not name.endswith((".attn.bias", ".attn.masked_bias"))
    }


def _describe_llama(writer: gguf.GGUFWriter, config: dict[str, Any], tensors: Tensors) -> Tensors:
    """llama.cpp rotates neighbouring columns of a head, so its two halves are interleaved."""
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    for name, values in tensors.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            halves = values.reshape(-1, 2, head_size // 2, values.shape[1])
            tensors[name] = halves.swapaxes(1, 2).reshape(values.shape)
    return tensors


FAMILIES = {
    "gpt2": (gguf.MODEL_ARCH.GPT2, "n_layer", _describe_gpt2),
    "llama": (gguf.MODEL_ARCH.LLAMA, "num_hidden_layers", _describe_llama),
}


def write_gguf(path: Path, folder: Path, dtype: str) -> None:
    """Matrices are in `dtype`, and the rest in f32, as they are in tensord. It has no tokenizer."""
    config = json.loads((folder / "config.json").read_text())
    architecture, layers, describe = FAMILIES[config["model_type"]]
    writer = gguf.GGUFWriter(path, config["model_type"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])

    names = gguf.get_tensor_name_map(architecture, config[layers])
    for name, values in describe(writer, config, load_file(folder / "model.safetensors")).items():
        is_matrix = values.ndim == 2 and ".wpe." not in name
        stored, kind = STORED[dtype if is_matrix else "f32"]
        writer.add_tensor(
            names.get_name(name, (".weight", ".bias")),
            np.ascontiguousarray(values, stored),
            raw_dtype=kind,
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _runs(*options: object) -> list[dict[str, Any]]:
    """A list as an option's value gives a run for each of its items."""
    command = [PROGRAM, *options, "-ngl", 0, "-o", "json"]
    return json.loads(
        subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout
    )


class Peer:
    """One piece of work, with the model file and the settings that are fastest for it."""

    def __init__(self, models: list[Path], threads: int, batches: str, *work: object) -> None:
        self._options = ["-t", threads, *work]
        choices = "-m", ",".join(map(str, models)), "-fa", "0,1", "-ub", batches
        best = min(_runs(*self._options, *choices, "-r", 2), key=lambda run: min(run["samples_ns"]))
        model = Path(best["model_filename"])
        flash, batch = int(best["flash_attn"]), best["n_ubatch"]
        self.settings = f"{model.stem}, -fa {flash}, -ub {batch}"
        self._options += ["-m", model, "-fa", flash, "-ub", batch]

    def seconds(self) -> float:
        return _runs(*self._options, "-r", 1)[0]["samples_ns"][0] / 1e9


def for_reply(models: list[Path], threads: int) -> Peer:
    """It neither samples nor makes text."""
    return Peer(models, threads, "512", "-d", PROMPT_TOKENS, "-p", 0, "-n", REPLY_TOKENS)


def for_prompt(models: list[Path], threads: int, length: int) -> Peer:
    return Peer(models, threads, "128,256,512", "-p", length, "-n", 0)
