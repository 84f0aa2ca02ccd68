"""Embedders and rerankers in float64, read from a checkpoint's own files."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from tests.support.encoders import FAMILIES, POOLING_FLAGS
from tests.support.reference import ACTIVATIONS, Array, DecoderReference, read_weights

_DENSE_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": ACTIVATIONS["relu"],
    "GELU": ACTIVATIONS["gelu"],
}


def _read(path: Path) -> Any:
    return json.loads(path.read_text())


def _pool(mode: str, rows: Array, skipped: int) -> Array:
    kept, weights = rows[skipped:], np.arange(skipped + 1, len(rows) + 1)
    pooled: Array = {
        "cls": kept[0],
        "max": kept.max(0),
        "mean": kept.mean(0),
        "mean_sqrt_len_tokens": kept.sum(0) / math.sqrt(len(kept)),
        "weightedmean": weights @ kept / weights.sum(),
        "lasttoken": kept[-1],
    }[mode]
    return pooled


class EncoderReference:
    """It takes a decoder that has modules too."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config = _read(folder / "config.json")
        self.tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.family = FAMILIES.get(self.config["model_type"])
        self.prefix = self.family.prefix if self.family else ""
        self.weights = read_weights(folder, self.prefix)

    def embed(self, texts: Sequence[str | Sequence[int]], skipped: int = 0) -> Array:
        """[texts, width]. The pooling leaves out each text's first `skipped` rows."""
        inputs = [self.tokenizer.encode(x).ids if isinstance(x, str) else x for x in texts]
        return np.array([self._run_modules(self.rows(ids), skipped) for ids in inputs])

    def logits(self, query: str, documents: Sequence[str]) -> Array:
        assert self.family
        hidden, output = (name.removeprefix(self.prefix) for name in self.family.classifier)
        activation = _DENSE_ACTIVATIONS["ReLU" if "dim" in self.config else "Tanh"]
        pairs = self.tokenizer.encode_batch([(query, document) for document in documents])
        first_rows = np.array([self.rows(pair.ids, pair.type_ids)[0] for pair in pairs])
        return self._linear(activation(self._linear(first_rows, hidden)), output)[:, 0]

    def rows(self, ids: Sequence[int], types: Sequence[int] = ()) -> Array:
        """The last hidden state."""
        if not self.family:
            return DecoderReference(self.folder).hidden_states(ids)[-1]
        counts = np.not_equal(ids, self.family.padding)
        positions = np.cumsum(counts) * counts + self.family.padding
        x = self.weights["embeddings.word_embeddings.weight"][list(ids)].astype(np.float64)
        x += self.weights["embeddings.position_embeddings.weight"][positions]
        if self.family.has_types:
            table = self.weights["embeddings.token_type_embeddings.weight"]
            x += table[list(types) if types and len(table) > 1 else 0]
        x = self._norm(x, "embeddings.LayerNorm")
        for layer in range(self.config.get("n_layers") or self.config["num_hidden_layers"]):
            at = f"{self.family.stack}.layer.{layer}."
            x = self._layer(x, [at + name for name in self.family.layer.split()])
        return x

    def _layer(self, x: Array, modules: Sequence[str]) -> Array:
        *qkv, out, first_norm, up, down, second_norm = modules
        heads = self.config.get("n_heads") or self.config["num_attention_heads"]
        q, k, v = (self._linear(x, name).reshape(len(x), heads, -1).swapaxes(0, 1) for name in qkv)
        scores = q @ k.swapaxes(1, 2) / math.sqrt(q.shape[-1]) + self._distance_bias(len(x))
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = (shares @ v / shares.sum(-1, keepdims=True)).swapaxes(0, 1).reshape(len(x), -1)
        x = self._norm(x + self._linear(mixed, out), first_norm)
        activation = self.config.get("hidden_act") or self.config.get("activation", "gelu")
        hidden = ACTIVATIONS[activation](self._linear(x, up))
        return self._norm(x + self._linear(hidden, down), second_norm)

    def _distance_bias(self, count: int) -> Array | int:
        table = self.weights.get("encoder.relative_attention_bias.weight")
        if table is None:
            return 0
        after = np.arange(count) - np.arange(count)[:, None]
        far = 8 + (2 * np.log2(np.maximum(abs(after), 8) / 8)).astype(int)
        buckets = np.where(abs(after) < 8, abs(after), np.minimum(far, 15)) + 16 * (after > 0)
        return np.asarray(table.T[:, buckets])

    def _run_modules(self, rows: Array, skipped: int) -> Array:
        listing = self.folder / "modules.json"
        vector: Array = rows.mean(0)
        for module in _read(listing)[1:] if listing.exists() else []:
            folder = self.folder / module["path"]
            if module["type"].endswith("Normalize"):
                return np.asarray(vector / np.linalg.norm(vector))
            config = _read(folder / "config.json")
            if module["type"].endswith("Pooling"):
                flagged = [mode for mode, flag in POOLING_FLAGS.items() if config.get(flag)]
                modes = config.get("pooling_mode", flagged)
                vector = np.concatenate([_pool(mode, rows, skipped) for mode in modes])
            else:
                weights = read_weights(folder)
                activation = _DENSE_ACTIVATIONS[config["activation_function"].split(".")[-1]]
                vector = activation(
                    weights["linear.weight"] @ vector + weights.get("linear.bias", 0)
                )
        return vector

    def _linear(self, x: Array, name: str) -> Array:
        return np.asarray(x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"])

    def _norm(self, x: Array, name: str) -> Array:
        x = x - x.mean(-1, keepdims=True)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + self.config.get("layer_norm_eps", 1e-12))
        return np.asarray(x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"])
