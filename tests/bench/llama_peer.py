"""The other CPU peer: llama.cpp's own benchmark, on the same weights."""

import json
import os
import shutil
import statistics
import subprocess
from pathlib import Path

import gguf
import numpy as np
from safetensors.numpy import load_file

from tests.bench.streams import PROMPT_TOKENS, REPLY_TOKENS

PROGRAM = shutil.which(os.environ.get("LLAMA_BENCH", "llama-bench"))


def write_gguf(path: Path, folder: Path, dtype: str) -> None:
    """Matrices are in `dtype`, and the rest in f32, as they are in tensord. It has no tokenizer."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, values in load_file(folder / "model.safetensors").items():
        if name.endswith((".attn.bias", ".attn.masked_bias")):
            continue
        full_name = "transformer." + name.removeprefix("transformer.")
        is_matrix = values.ndim == 2 and ".wpe." not in full_name
        stored = np.float16 if is_matrix and dtype == "f16" else np.float32
        writer.add_tensor(
            names.get_name(full_name, (".weight", ".bias")),
            np.ascontiguousarray(values.T if ".h." in full_name else values, stored),
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _seconds(model: Path, threads: int, *work: object) -> float:
    """With the faster of its two kinds of attention."""
    options = ["-m", model, "-t", threads, "-fa", "0,1", "-r", 1]
    printed = subprocess.run(
        list(map(str, [PROGRAM, *options, "-ngl", 0, "-o", "json", *work])),
        check=True,
        capture_output=True,
    ).stdout
    return min(statistics.median(run["samples_ns"]) for run in json.loads(printed)) / 1e9


def time_step(model: Path, threads: int) -> float:
    """It neither samples nor makes text."""
    work = "-d", PROMPT_TOKENS, "-p", 0, "-n", REPLY_TOKENS
    return _seconds(model, threads, *work) / REPLY_TOKENS


def time_prompt(model: Path, threads: int, length: int) -> float:
    return _seconds(model, threads, "-p", length, "-n", 0)
