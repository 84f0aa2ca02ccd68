"""Makes embedders and rerankers with seeded random weights, as sentence-transformers saves them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.bpe import write_json
from tests.support.checkpoints import Tensors, write_safetensors
from tests.support.encoder_tokenizers import unigram, wordpiece

POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}


@dataclass(frozen=True)
class Family:
    """What transformers calls the parts of a network."""

    python_class: str
    prefix: str
    stack: str
    layer: str  # the query, key, value, output, norm, up, down and norm
    classifier: tuple[str, str]
    padding: int = -1  # positions start after it
    has_types: bool = False


_BERT_LAYER = (
    "attention.self.query attention.self.key attention.self.value attention.output.dense "
    "attention.output.LayerNorm intermediate.dense output.dense output.LayerNorm"
)
_DISTILBERT_LAYER = (
    "attention.q_lin attention.k_lin attention.v_lin attention.out_lin sa_layer_norm ffn.lin1 "
    "ffn.lin2 output_layer_norm"
)
_MPNET_LAYER = (
    "attention.attn.q attention.attn.k attention.attn.v attention.attn.o attention.LayerNorm "
    "intermediate.dense output.dense output.LayerNorm"
)
_ROBERTA_HEAD = ("classifier.dense", "classifier.out_proj")
FAMILIES = {
    "bert": Family(
        "Bert", "bert.", "encoder", _BERT_LAYER, ("bert.pooler.dense", "classifier"), -1, True
    ),
    "roberta": Family("Roberta", "roberta.", "encoder", _BERT_LAYER, _ROBERTA_HEAD, 1, True),
    "xlm-roberta": Family("XLMRoberta", "roberta.", "encoder", _BERT_LAYER, _ROBERTA_HEAD, 1, True),
    "distilbert": Family(
        "DistilBert",
        "distilbert.",
        "transformer",
        _DISTILBERT_LAYER,
        ("pre_classifier", "classifier"),
    ),
    "mpnet": Family("MPNet", "mpnet.", "encoder", _MPNET_LAYER, _ROBERTA_HEAD, 1),
}


def make_embedder(
    folder: Path | str, family: str = "bert", *, modules: Mapping[str, Any] = {}, **network: Any
) -> Path:
    """Mean pooling and normalization. `modules` are write_modules' options, and the rest are
    make_encoder's."""
    folder = make_encoder(folder, family, **network)
    return write_modules(folder, network.get("width", 64), **modules)


def make_reranker(folder: Path | str, family: str = "bert", **network: Any) -> Path:
    return make_encoder(folder, family, labels=1, **network)


def make_encoder(
    folder: Path | str,
    family: str = "bert",
    *,
    width: int = 64,
    heads: int = 2,
    layers: int = 2,
    hidden: int = 128,
    context: int = 512,
    labels: int = 0,
    config: Mapping[str, Any] = {},
    tokenizer: Mapping[str, Any] | None = None,
    seed: int = 0,
    dtype: str = "F32",
    edit_tensors: Callable[[Tensors], object] | None = None,
) -> Path:
    """A bare network, or with `labels` a sequence classifier. `tokenizer` is a tokenizer.json."""
    folder, names = Path(folder), FAMILIES[family]
    folder.mkdir(parents=True, exist_ok=True)
    keys = ["hidden_size", "num_attention_heads", "num_hidden_layers", "intermediate_size"]
    if family == "distilbert":
        keys = ["dim", "n_heads", "n_layers", "hidden_dim"]
    settings = {
        "model_type": family,
        "architectures": [
            names.python_class + ("ForSequenceClassification" if labels else "Model")
        ],
        **dict(zip(keys, [width, heads, layers, hidden], strict=True)),
        "max_position_embeddings": context + names.padding + 1,
        "vocab_size": 1510,
        **({"type_vocab_size": 2 if family == "bert" else 1} if names.has_types else {}),
        **({"id2label": {i: f"LABEL_{i}" for i in range(labels)}} if labels else {}),
        **config,
    }
    write_json(folder / "config.json", settings)
    is_unigram = "roberta" in family
    write_json(folder / "tokenizer.json", tokenizer or (unigram() if is_unigram else wordpiece()))
    inputs = ["input_ids", "attention_mask"] + ["token_type_ids"] * (family == "bert")
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "model_input_names": inputs,
            "pad_token": "<pad>" if is_unigram else "[PAD]",
            "sep_token": "</s>" if is_unigram else "[SEP]",
            "model_max_length": context,
        },
    )

    weights = _Weights(seed)
    prefix = names.prefix if labels else ""
    weights.add_tables(prefix, settings, width, heads)
    for layer in range(layers):
        weights.add_layer(f"{prefix}{names.stack}.layer.{layer}.", names, width, hidden)
    if labels:
        weights.add_linear(names.classifier[0], width, width)
        weights.add_linear(names.classifier[1], labels, width, 3)
    if edit_tensors:
        edit_tensors(weights.tensors)
    write_safetensors(folder / "model.safetensors", weights.tensors, dtype)
    return folder


def write_modules(
    folder: Path,
    width: int,
    *,
    pooling: Sequence[str] = ("mean",),
    include_prompt: bool = True,
    dense: Sequence[tuple[int, str, bool]] = (),
    normalize: bool = True,
    network: Mapping[str, Any] = {},
    settings: Mapping[str, Any] = {},
) -> Path:
    """`dense` has each module's outputs, its activation's class and whether it has a bias.
    `network` is sentence_bert_config.json, and `settings` config_sentence_transformers.json."""
    flags = {flag: mode in pooling for mode, flag in POOLING_FLAGS.items()}
    kinds = ["Transformer", "Pooling", *["Dense"] * len(dense), *["Normalize"] * normalize]
    paths = ["", *(f"{index}_{kind}" for index, kind in enumerate(kinds) if index)]
    write_json(
        folder / "modules.json",
        [
            {"idx": i, "name": str(i), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for i, (kind, path) in enumerate(zip(kinds, paths, strict=True))
        ],
    )
    write_json(folder / "sentence_bert_config.json", {"do_lower_case": False, **network})
    write_json(folder / "config_sentence_transformers.json", dict(settings))
    (folder / paths[1]).mkdir(exist_ok=True)
    write_json(
        folder / paths[1] / "config.json",
        {"word_embedding_dimension": width, **flags, "include_prompt": include_prompt},
    )

    inputs = width * len(pooling)
    for path, (outputs, activation, bias) in zip(paths[2:], dense, strict=False):
        weights = _Weights(outputs)
        weights.add_linear("linear", outputs, inputs, has_bias=bias)
        (folder / path).mkdir(exist_ok=True)
        write_safetensors(folder / path / "model.safetensors", weights.tensors, "F32")
        write_json(
            folder / path / "config.json",
            {
                "in_features": inputs,
                "out_features": outputs,
                "bias": bias,
                "activation_function": f"torch.nn.{activation}",
            },
        )
        inputs = outputs
    return folder


class _Weights:
    """Attention is sharp, positions and types weigh as much as tokens, and no gain is trivial."""

    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(seed)
        self.tensors: Tensors = {}

    def add(self, name: str, deviation: float, *shape: int) -> None:
        self.tensors[name] = self.generator.standard_normal(shape, np.float32) * deviation

    def add_linear(
        self, name: str, outputs: int, inputs: int, scale: float = 1, has_bias: bool = True
    ) -> None:
        self.add(f"{name}.weight", scale / math.sqrt(inputs), outputs, inputs)
        if has_bias:
            self.add(f"{name}.bias", 0.2, outputs)

    def add_norm(self, name: str, width: int) -> None:
        self.add(f"{name}.weight", 0.2, width)
        self.tensors[f"{name}.weight"] += 1
        self.add(f"{name}.bias", 0.2, width)

    def add_tables(self, prefix: str, config: Mapping[str, Any], width: int, heads: int) -> None:
        tables = {
            "word": "vocab_size",
            "position": "max_position_embeddings",
            "token_type": "type_vocab_size",
        }
        for table, key in tables.items():
            if key in config:
                self.add(f"{prefix}embeddings.{table}_embeddings.weight", 0.1, config[key], width)
        self.add_norm(f"{prefix}embeddings.LayerNorm", width)
        if config["model_type"] == "mpnet":
            self.add(f"{prefix}encoder.relative_attention_bias.weight", 2, 32, heads)

    def add_layer(self, at: str, names: Family, width: int, hidden: int) -> None:
        query, key, value, out, first_norm, up, down, second_norm = names.layer.split()
        for module, scale in {query: 1.5, key: 1.5, value: 1, out: 1}.items():
            self.add_linear(at + module, width, width, scale)
        self.add_linear(at + up, hidden, width)
        self.add_linear(at + down, width, hidden)
        self.add_norm(at + first_norm, width)
        self.add_norm(at + second_norm, width)
