"""The decoders with rotary positions: what a config means, and the tensors that it implies."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

# What transformers assumes for a key that is absent. Configs here always give the sizes.
_LLAMA = {"hidden_act": "silu", "rms_norm_eps": 1e-6, "rope_theta": 1e4}
_QWEN = _LLAMA | {"sliding_window": 4096, "max_window_layers": 28}
DEFAULTS: dict[str, dict[str, Any]] = {
    "llama": _LLAMA,
    "mistral": _LLAMA | {"sliding_window": 4096},
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
    "gemma3_text": {
        "hidden_activation": "gelu_pytorch_tanh",
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
        "head_dim": 256,
        "query_pre_attn_scalar": 256,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "tie_word_embeddings": True,
    },
    "gpt_neox": {
        "hidden_act": "gelu",
        "layer_norm_eps": 1e-5,
        "rotary_emb_base": 1e4,
        "rotary_pct": 0.25,
        "attention_bias": True,
        "use_parallel_residual": True,
    },
}


class Decoder:
    """The settings of one model."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self.family = config["model_type"]
        self.config = config = DEFAULTS[self.family] | dict(config)
        self.is_neox = self.family == "gpt_neox"
        self.is_gemma = self.family == "gemma3_text"
        self.width: int = config["hidden_size"]
        self.layers: int = config["num_hidden_layers"]
        self.heads: int = config["num_attention_heads"]
        self.kv_heads: int = config.get("num_key_value_heads") or self.heads
        self.head_size: int = config.get("head_dim") or self.width // self.heads
        self.prefix = "gpt_neox." if self.is_neox else "model."
        self.tokens = "embed_in" if self.is_neox else "embed_tokens"
        self.final_norm = "final_layer_norm" if self.is_neox else "norm"
        self.head = "embed_out" if self.is_neox else "lm_head"
        self.is_tied: bool = config.get("tie_word_embeddings", False)

    def is_sliding(self, layer: int) -> bool:
        if "layer_types" in self.config:
            return bool(self.config["layer_types"][layer] == "sliding_attention")
        if self.is_gemma:
            return bool((layer + 1) % self.config["sliding_window_pattern"])
        return bool(layer >= self.config.get("max_window_layers", 0))

    def window(self, layer: int) -> int | None:
        is_on = self.family in ("mistral", "gemma3_text") or self.config.get("use_sliding_window")
        return self.config["sliding_window"] if is_on and self.is_sliding(layer) else None

    def _rotary_settings(self, layer: int) -> dict[str, Any]:
        config = self.config
        scaling, given = config.get("rope_scaling") or {}, config.get("rope_parameters") or {}
        if self.is_neox:
            own = {"rope_theta": config["rotary_emb_base"]}
            return own | {"partial_rotary_factor": config["rotary_pct"]} | (scaling or given)
        if not self.is_gemma:
            return {"rope_theta": config["rope_theta"], **(scaling or given)}
        if self.is_sliding(layer):
            return {
                "rope_theta": config["rope_local_base_freq"],
                **given.get("sliding_attention", {}),
            }
        return {"rope_theta": config["rope_theta"], **given.get("full_attention", {}), **scaling}

    def rotary(self, layer: int) -> tuple[NDArray[np.float64], float]:
        """The radians that each pair turns by at each position, and the scale of what turns."""
        given = self._rotary_settings(layer)
        rule, factor = given.get("rope_type", given.get("type")), given.get("factor", 1)
        columns = int(self.head_size * given.get("partial_rotary_factor", 1))
        pairs = np.arange((columns + 1) // 2)
        plain = given["rope_theta"] ** (-2.0 * pairs / max(columns, 1))
        context = given.get("original_max_position_embeddings")
        slowed, scale = np.full(len(pairs), float(rule == "linear")), 1.0
        if rule == "llama3":
            ends = [given["low_freq_factor"], given["high_freq_factor"]]
            slowed = np.interp(context * plain / math.tau, ends, [1, 0])
        elif rule == "yarn":
            first, last = (
                columns / 2 * math.log(context / math.tau / turns, given["rope_theta"])
                for turns in (given.get("beta_fast", 32), given.get("beta_slow", 1))
            )
            if given.get("truncate", True):
                first, last = math.floor(first), math.ceil(last)
            slowed = np.interp(pairs, [max(first, 0), min(last, columns - 1)], [0, 1])
            own, common = (
                1 + math.log(factor) / 10 * given.get(key, usual)
                for key, usual in (("mscale", 1), ("mscale_all_dim", 0))
            )
            scale = given.get("attention_factor", own / common)
        return plain * (1 - slowed + slowed / factor), scale

    def norms(self) -> dict[str, int]:
        """A layer's norms, with their sizes."""
        sizes = dict.fromkeys(["input_layernorm", "post_attention_layernorm"], self.width)
        if self.is_gemma:
            sizes |= {f"{side}_feedforward_layernorm": self.width for side in ("pre", "post")}
        if self.family in ("qwen3", "gemma3_text"):
            sizes |= dict.fromkeys(["self_attn.q_norm", "self_attn.k_norm"], self.head_size)
        return sizes

    def products(self) -> dict[str, tuple[int, int, bool]]:
        """A layer's linear modules: their outputs, their inputs, and whether they have a bias."""
        width, hidden = self.width, self.config["intermediate_size"]
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        biased, mlp_biased = self.config.get("attention_bias"), self.config.get("mlp_bias")
        qkv_biased = bool(biased) or self.family == "qwen2"
        if self.is_neox:
            return {
                "attention.query_key_value": (3 * width, width, qkv_biased),
                "attention.dense": (width, width, qkv_biased),
                "mlp.dense_h_to_4h": (hidden, width, True),
                "mlp.dense_4h_to_h": (width, hidden, True),
            }
        return {
            "self_attn.q_proj": (queries, width, qkv_biased),
            "self_attn.k_proj": (keys, width, qkv_biased),
            "self_attn.v_proj": (keys, width, qkv_biased),
            "self_attn.o_proj": (width, queries, bool(biased)),
            "mlp.gate_proj": (hidden, width, bool(mlp_biased)),
            "mlp.up_proj": (hidden, width, bool(mlp_biased)),
            "mlp.down_proj": (width, hidden, bool(mlp_biased)),
        }
