"""GGUF files that are mostly header, and some with the smallest matrices of each type."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.support.checkpoints import make_checkpoint
from tests.support.families import FLAGGED
from tests.support.gguf_files import write_gguf

_TOKENS = ["<unk>", "<s>", "</s>", "<0x0A>", "▁", "a", "b", "ab", "▁a", "<u>", "[PAD]"]
_BOTH = {
    "tokenizer.ggml.tokens": _TOKENS,
    "tokenizer.ggml.token_type": [2, 3, 3, 6, 1, 1, 1, 1, 1, 4, 5],
    "tokenizer.ggml.eos_token_id": 2,
    "tokenizer.chat_template": "{{ messages[0].content }}",
    "general.sampling.temp": 0.5,
}
_TOKENIZERS: list[dict[str, Any]] = [
    {"tokenizer.ggml.model": "llama", "tokenizer.ggml.scores": [-1.0 * i for i in range(11)]},
    {
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "qwen2",
        "tokenizer.ggml.merges": ["a b"],
    },
]


def _file(config: dict[str, Any], number: int, down: str = "F16", others: str = "F16") -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        write_gguf(
            path := Path(folder, "model.gguf"),
            make_checkpoint(folder, config=config | {"vocab_size": len(_TOKENS)}, tokenizer=None),
            types=lambda name: down if "ffn_down" in name else others,
            metadata=_BOTH | _TOKENIZERS[number % 2],
        )
        return path.read_bytes()


def gguf() -> Iterator[bytes]:
    sizes = {"hidden_size": 8, "intermediate_size": 3, "num_attention_heads": 2, "head_dim": 4}
    sizes |= {"num_key_value_heads": 2, "num_hidden_layers": 1, "max_position_embeddings": 7}
    for number, name in enumerate(["llama3", "qwen2", "qwen3", "gemma3", "neox_serial"]):
        yield _file(FLAGGED[name] | sizes, number)
    yield _file({"n_embd": 4, "n_head": 2, "n_layer": 1, "n_positions": 7}, 0)
    for kind in ("Q8_0", "Q4_1", "Q5_0", "Q5_1"):
        yield _file(FLAGGED["llama"] | sizes | {"intermediate_size": 32}, 0, kind)
    for kind in ("Q4_K", "Q5_K", "Q6_K"):
        yield _file(
            FLAGGED["llama"] | sizes | {"intermediate_size": 256, "hidden_size": 2}, 1, kind
        )
    square = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16}
    yield _file(FLAGGED["llama"] | sizes | square, 0, "Q4_0", "Q4_0")
