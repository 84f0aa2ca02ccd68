"""The shapes of the models that are timed with random weights, and what a step must read."""

import math
from dataclasses import dataclass
from typing import Any

Sizes = dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class Shape:
    model_type: str
    width: int
    mlp: int
    layers: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int
    tied: bool = True
    context: int = 8192

    def config(self) -> dict[str, Any]:
        architecture = {"gpt2": "GPT2LMHeadModel"}.get(self.model_type)
        common = {
            "model_type": self.model_type,
            "architectures": [architecture or f"{self.model_type.title()}ForCausalLM"],
            "torch_dtype": "bfloat16",
            "vocab_size": self.vocabulary,
            "tie_word_embeddings": self.tied,
            "bos_token_id": self.vocabulary - 1,
            "eos_token_id": self.vocabulary - 1,
        }
        if self.model_type == "gpt2":
            return common | {
                "n_embd": self.width,
                "n_head": self.heads,
                "n_layer": self.layers,
                "n_positions": self.context,
                "activation_function": "gelu_new",
                "layer_norm_epsilon": 1e-5,
            }
        return common | {
            "hidden_size": self.width,
            "intermediate_size": self.mlp,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "head_dim": self.head_size,
            "max_position_embeddings": self.context,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-6,
            "rope_theta": 1e6,
        }

    def tensors(self) -> Sizes:
        """By their stored names."""
        table = (self.vocabulary, self.width)
        if self.model_type == "gpt2":
            prefix, ends = "h", {"wte.weight": table, "wpe.weight": (self.context, self.width)}
            norm = {"ln_f.weight": (self.width,), "ln_f.bias": (self.width,)}
        else:
            prefix, ends = "model.layers", {"model.embed_tokens.weight": table}
            norm = {"model.norm.weight": (self.width,)}
        layers = {
            f"{prefix}.{layer}.{name}": size
            for layer in range(self.layers)
            for name, size in self._layer().items()
        }
        return {**ends, **layers, **norm, **({} if self.tied else {"lm_head.weight": table})}

    def _layer(self) -> Sizes:
        return self._gpt2_layer() if self.model_type == "gpt2" else self._llama_layer()

    def _gpt2_layer(self) -> Sizes:
        weights: Sizes = {
            "ln_1": (self.width,),
            "attn.c_attn": (self.width, 3 * self.width),
            "attn.c_proj": (self.width, self.width),
            "ln_2": (self.width,),
            "mlp.c_fc": (self.width, self.mlp),
            "mlp.c_proj": (self.mlp, self.width),
        }
        biases = {f"{name}.bias": size[-1:] for name, size in weights.items()}
        return {f"{name}.weight": size for name, size in weights.items()} | biases

    def _llama_layer(self) -> Sizes:
        queries, keys = self.heads * self.head_size, self.kv_heads * self.head_size
        sizes: Sizes = {
            "input_layernorm.weight": (self.width,),
            "self_attn.o_proj.weight": (self.width, queries),
            "post_attention_layernorm.weight": (self.width,),
            "mlp.gate_proj.weight": (self.mlp, self.width),
            "mlp.up_proj.weight": (self.mlp, self.width),
            "mlp.down_proj.weight": (self.width, self.mlp),
        }
        for part, rows in (("q", queries), ("k", keys), ("v", keys)):
            sizes[f"self_attn.{part}_proj.weight"] = (rows, self.width)
            if self.model_type == "qwen2":
                sizes[f"self_attn.{part}_proj.bias"] = (rows,)
            if self.model_type == "qwen3" and part != "v":
                sizes[f"self_attn.{part}_norm.weight"] = (self.head_size,)
        return sizes

    def _layer_parameters(self) -> int:
        return self.layers * sum(map(math.prod, self._layer().values()))

    def step_bytes(self, streams: int, position: int, quantize: str = "none") -> int:
        """The layers, the head, and the KV cache, which has 16 bits whatever the setting."""
        layer_bits, head_bits = {"none": (16, 16), "int8": (8.25, 8.25), "int4": (4.5, 8.25)}[
            quantize
        ]
        cache = 2 * self.layers * self.kv_heads * self.head_size * position * streams
        weights = layer_bits * self._layer_parameters() + head_bits * self.vocabulary * self.width
        return int(weights / 8) + 2 * cache

    def prompt_operations(self, tokens: int, scored: bool = False) -> int:
        """Multiplications and additions for one prompt. Unless it is scored, one row has logits."""
        attention = self.layers * self.heads * self.head_size * tokens * (tokens + 1)
        head = self.vocabulary * self.width * (tokens if scored else 1)
        return 2 * (self._layer_parameters() * tokens + attention + head)


def gpt2(width: int, layers: int, head_size: int = 64, context: int = 1024) -> Shape:
    heads = width // head_size
    return Shape("gpt2", width, 4 * width, layers, heads, heads, head_size, 50257, True, context)
