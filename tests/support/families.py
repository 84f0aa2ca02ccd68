"""Configs of tiny decoders. Between them, FLAGGED turn every flag that a family has."""

from pathlib import Path
from typing import Any

from tests.support.checkpoints import make_checkpoint

Config = dict[str, Any]

FULL, SLIDING = "full_attention", "sliding_attention"
ORIGINAL = "original_max_position_embeddings"


def decoder(
    family: str, width: int, heads: int, kv_heads: int | None = None, **more: Any
) -> Config:
    return {
        "model_type": family,
        "hidden_size": width,
        "intermediate_size": 192,
        "num_hidden_layers": 2,
        "num_attention_heads": heads,
        "max_position_embeddings": 160,
        "vocab_size": 601,
        **({"num_key_value_heads": kv_heads} if kv_heads else {}),
        **more,
    }


_LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
_YARN = {"rope_type": "yarn", "factor": 2.5, ORIGINAL: 64}

FLAGGED: dict[str, Config] = {
    "llama": decoder("llama", 128, 4, 2, tie_word_embeddings=True, rope_scaling=None),
    "llama3": decoder(
        "llama",
        70,
        7,
        1,
        head_dim=20,
        intermediate_size=101,
        attention_bias=True,
        mlp_bias=True,
        rms_norm_eps=0.05,
        rope_theta=500.0,
        rope_scaling=_LLAMA3 | {ORIGINAL: 64},
    ),
    "llama_linear": decoder(
        "llama", 160, 2, hidden_act="gelu", rope_scaling={"type": "linear", "factor": 3.0}
    ),
    "mistral": decoder("mistral", 192, 3, 1, sliding_window=20, rope_theta=1e6),
    "mistral_unwindowed": decoder("mistral", 64, 4, 2, head_dim=22, sliding_window=None),
    "mistral_typed": decoder(
        "mistral", 64, 2, 2, head_dim=32, sliding_window=1, layer_types=[FULL, SLIDING]
    ),
    "qwen2": decoder(
        "qwen2",
        112,
        7,
        1,
        use_sliding_window=False,
        sliding_window=8,
        max_window_layers=0,
        rope_scaling={"type": "yarn", "factor": 2.5, ORIGINAL: 64},
    ),
    "qwen2_windowed": decoder(
        "qwen2",
        64,
        2,
        2,
        use_sliding_window=True,
        sliding_window=40,
        max_window_layers=1,
        tie_word_embeddings=True,
        rope_parameters=_YARN | {"rope_theta": 300.0, "mscale": 2.0, "mscale_all_dim": 0.5},
    ),
    "qwen3": decoder(
        "qwen3",
        64,
        2,
        1,
        tie_word_embeddings=True,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    ),
    "qwen3_typed": decoder(
        "qwen3",
        80,
        10,
        1,
        head_dim=32,
        attention_bias=True,
        rms_norm_eps=0.05,
        use_sliding_window=True,
        sliding_window=33,
        layer_types=[SLIDING, FULL],
        rope_parameters=_YARN
        | {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False, "attention_factor": 0.9},
    ),
    "gemma3": decoder(
        "gemma3_text",
        72,
        2,
        1,
        num_hidden_layers=3,
        query_pre_attn_scalar=600,  # or three layers of sharp attention multiply every rounding
        sliding_window=24,
        sliding_window_pattern=2,
        rope_local_base_freq=200.0,
        rope_scaling={"rope_type": "linear", "factor": 8.0},
    ),
    "gemma3_typed": decoder(
        "gemma3_text",
        64,
        4,
        2,
        head_dim=32,
        query_pre_attn_scalar=20,
        attention_bias=True,
        hidden_activation="relu",
        rms_norm_eps=0.05,
        tie_word_embeddings=False,
        sliding_window=32,
        layer_types=[FULL, SLIDING],
        rope_parameters={
            FULL: _YARN | {"rope_theta": 5000.0},
            SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        },
    ),
    "neox": decoder("gpt_neox", 128, 2),
    "neox_serial": decoder(
        "gpt_neox",
        60,
        3,
        intermediate_size=101,
        use_parallel_residual=False,
        attention_bias=False,
        tie_word_embeddings=True,
        hidden_act="gelu_new",
        layer_norm_eps=0.05,
        rotary_emb_base=100,
        rotary_pct=0.35,
    ),
    "neox_linear": decoder(
        "gpt_neox",
        64,
        2,
        rope_parameters={
            "rope_type": "linear",
            "factor": 2.0,
            "rope_theta": 900.0,
            "partial_rotary_factor": 1.0,
        },
    ),
    "neox_unrotated": decoder("gpt_neox", 64, 2, rotary_pct=0.0),
}

# One of each family.
PLAIN = ["llama", "mistral", "qwen2", "qwen3", "gemma3", "neox"]


def make_flagged(root: Path) -> Path:
    """Writes each into a folder of its name."""
    for name, config in FLAGGED.items():
        make_checkpoint(root / name, config=config)
    return root
