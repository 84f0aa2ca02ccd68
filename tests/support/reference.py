"""The models in numpy and float64: what the daemon's numbers are checked against."""

import copy
import json
import math
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors
from numpy.typing import ArrayLike, NDArray

from tests.support.decoders import Decoder

Array = NDArray[np.float64]


def _gelu_tanh(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


def _silu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(x / 2)))


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu_new": _gelu_tanh,
    "gelu_pytorch_tanh": _gelu_tanh,
    "gelu_fast": _gelu_tanh,
    "gelu": lambda x: x / 2 * (1 + np.vectorize(math.erf)(x / math.sqrt(2))),
    "relu": lambda x: np.maximum(x, 0),
    "silu": _silu,
    "swish": _silu,
}


def log_softmax(x: Array) -> Array:
    shifted: Array = x - x.max(-1, keepdims=True)
    normalizer: Array = np.log(np.exp(shifted).sum(-1, keepdims=True))
    return shifted - normalizer


def read_weights(
    folder: Path, prefix: str = r"(transformer|model|gpt_neox)\."
) -> dict[str, NDArray[Any]]:
    """The floating-point tensors, named without a prefix, in types that hold them exactly."""
    types = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
    weights = {}
    for path in folder.glob("*.safetensors"):
        tensors = safetensors.deserialize(path.read_bytes())  # type: ignore[no-untyped-call]
        for name, tensor in tensors:
            if tensor["dtype"] in types:
                values = np.frombuffer(tensor["data"], types[tensor["dtype"]])
                if tensor["dtype"] == "BF16":
                    values = (values.astype(np.uint32) << 16).view(np.float32)
                weights[re.sub(f"^{prefix}", "", name)] = values.reshape(tensor["shape"])
    return weights


class Reference:
    """The GPT-2 in a checkpoint folder. Row i of each result predicts the token after ids[i]."""

    def __init__(self, folder: Path | str) -> None:
        self.config = json.loads((Path(folder) / "config.json").read_text("utf-8-sig"))
        self.weights = read_weights(Path(folder))
        self._added: dict[int, Array] = {}  # by hidden state
        self._attentions: list[Array] | None = None  # a list records them

    def steered(self, layer: int, vector: ArrayLike) -> Self:
        """The model with a vector added to a hidden state, before any final norm."""
        model = copy.copy(self)
        model._added = {layer: np.asarray(vector, np.float64)}
        return model

    def attentions(self, ids: Sequence[int]) -> list[Array]:
        """The weights of each layer, [heads, len(ids), len(ids)]."""
        model = copy.copy(self)
        model._attentions = []
        model._run([ids])
        return model._attentions

    def logprobs(self, ids: Sequence[int]) -> Array:
        """[len(ids), vocabulary], padding rows included."""
        return log_softmax(self.logits(ids))

    def token_logprobs(self, ids: Sequence[int]) -> Array:
        """The log-probability of each token but the first."""
        return self.token_logprobs_of([ids])[0]

    def token_logprobs_of(self, texts: Sequence[Sequence[int]]) -> list[Array]:
        """The same for each of many texts, in one pass over the weights."""
        logprobs = log_softmax(self._head(self._run([ids[:-1] for ids in texts])[-1]))
        following = [id for ids in texts for id in ids[1:]]
        ends = np.cumsum([len(ids) - 1 for ids in texts])
        return np.split(logprobs[np.arange(len(following)), following], ends[:-1])

    def greedy(self, ids: Sequence[int], count: int) -> list[int]:
        """The next `count` tokens, each the most likely, with no stop at the end token."""
        sequence = list(ids)
        for _ in range(count):
            sequence.append(int(self.logits(sequence)[-1].argmax()))
        return sequence[len(ids) :]

    def logits(self, ids: Sequence[int]) -> Array:
        """[len(ids), vocabulary], padding rows included."""
        return self._head(self.hidden_states(ids)[-1])

    def hidden_states(self, ids: Sequence[int]) -> list[Array]:
        """Each is [len(ids), width]: what each layer reads, and then what the head does."""
        return self._run([ids])

    def _run(self, texts: Sequence[Sequence[int]]) -> list[Array]:
        """The hidden states of the texts, one text's rows after another's."""
        states = []
        ends = np.cumsum([len(ids) for ids in texts])
        activation = ACTIVATIONS[self.config.get("activation_function", "gelu_new")]
        x = self.weights["wte.weight"][[id for ids in texts for id in ids]].astype(np.float64)
        x += self.weights["wpe.weight"][[place for ids in texts for place in range(len(ids))]]
        for layer in range(self.config["n_layer"]):
            x += self._added.get(layer, 0)
            states.append(x.copy())
            block = f"h.{layer}"
            qkv = self._linear(self._norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            mixed = [self._mix(rows, layer) for rows in np.split(qkv, ends[:-1])]
            x += self._linear(np.concatenate(mixed), f"{block}.attn.c_proj")
            inner = self._linear(self._norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            x += self._linear(activation(inner), f"{block}.mlp.c_proj")
        return [*states, self._norm(x + self._added.get(len(states), 0), "ln_f")]

    def _head(self, x: Array) -> Array:
        tied = self.config.get("tie_word_embeddings", True)
        return np.asarray(x @ self.weights["wte.weight" if tied else "lm_head.weight"].T)

    def _linear(self, x: Array, name: str) -> Array:
        return np.asarray(x @ self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"])

    def _norm(self, x: Array, name: str) -> Array:
        variance = x.var(-1, keepdims=True) + self.config.get("layer_norm_epsilon", 1e-5)
        normalized = (x - x.mean(-1, keepdims=True)) / np.sqrt(variance)
        gain, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        return np.asarray(normalized * gain + bias)

    def _mix(self, qkv: Array, layer: int) -> Array:
        time = len(qkv)
        q, k, v = qkv.reshape(time, 3, self.config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1)  # [heads, time, time]
        if self.config.get("scale_attn_weights", True):
            scores /= math.sqrt(q.shape[-1])
        if self.config.get("scale_attn_by_inverse_layer_idx", False):
            scores /= layer + 1
        return self._attend(scores, v)

    def _attend(self, scores: Array, values: Array, window: int | None = None) -> Array:
        """From [heads, time, time] and [heads, time, size] to [time, heads * size]."""
        time = scores.shape[-1]
        seen = np.tri(time, dtype=bool) & ~np.tri(time, k=-(window or time), dtype=bool)
        scores = np.where(seen, scores, -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares /= shares.sum(-1, keepdims=True)
        if self._attentions is not None:
            self._attentions.append(shares)
        mixed: Array = shares @ values
        return mixed.transpose(1, 0, 2).reshape(time, -1)


class DecoderReference(Reference):
    """The same for the other families."""

    def __init__(self, folder: Path | str) -> None:
        super().__init__(folder)
        self.net = Decoder(self.config)
        self.config = self.net.config

    def _run(self, texts: Sequence[Sequence[int]]) -> list[Array]:
        net = self.net
        ends = np.cumsum([len(ids) for ids in texts])
        x = self.weights[f"{net.tokens}.weight"][np.concatenate(texts)].astype(np.float64)
        x *= math.sqrt(net.width) if net.is_gemma else 1
        states = []
        for layer in range(net.layers):
            x = x + self._added.get(layer, 0)
            states.append(x)
            x = self._layer(x, layer, ends)
        return [*states, self._norm(x + self._added.get(net.layers, 0), net.final_norm)]

    def _layer(self, x: Array, layer: int, ends: NDArray[Any]) -> Array:
        net, at = self.net, f"layers.{layer}."
        heads = self._heads(self._norm(x, f"{at}input_layernorm"), at)
        texts = zip(*(np.split(each, ends[:-1]) for each in heads), strict=True)
        mixed = np.concatenate([self._mix_heads(q, k, v, layer) for q, k, v in texts])
        attended = self._linear(
            mixed, at + ("attention.dense" if net.is_neox else "self_attn.o_proj")
        )
        if net.is_gemma:
            x = x + self._norm(attended, f"{at}post_attention_layernorm")
            fed = self._mlp(self._norm(x, f"{at}pre_feedforward_layernorm"), at)
            return x + self._norm(fed, f"{at}post_feedforward_layernorm")
        source = x if self.config.get("use_parallel_residual") else x + attended
        return x + attended + self._mlp(self._norm(source, f"{at}post_attention_layernorm"), at)

    def _heads(self, x: Array, at: str) -> list[Array]:
        """The queries, keys and values, each [rows, heads, head size]."""
        size = self.net.head_size
        if self.net.is_neox:
            fused = self._linear(x, f"{at}attention.query_key_value")
            return list(fused.reshape(len(x), -1, 3, size).transpose(2, 0, 1, 3))
        heads = []
        for letter in "qkv":
            name = f"{at}self_attn.{letter}"
            own = self._linear(x, f"{name}_proj").reshape(len(x), -1, size)
            is_normed = f"{name}_norm.weight" in self.weights
            heads.append(self._norm(own, f"{name}_norm") if is_normed else own)
        return heads

    def _mix_heads(self, q: Array, k: Array, v: Array, layer: int) -> Array:
        net = self.net
        frequencies, scale = net.rotary(layer)
        pairs = len(frequencies)
        turns = scale * np.exp(1j * np.outer(np.arange(len(q)), frequencies))[:, None]

        def rotate(x: Array) -> Array:
            turned = (x[..., :pairs] + 1j * x[..., pairs : 2 * pairs]) * turns
            return np.concatenate([turned.real, turned.imag, x[..., 2 * pairs :]], -1)

        k, v = (np.repeat(each, net.heads // net.kv_heads, 1) for each in (rotate(k), v))
        q = rotate(q) / math.sqrt(self.config.get("query_pre_attn_scalar", net.head_size))
        scores = q.transpose(1, 0, 2) @ k.transpose(1, 2, 0)
        return self._attend(scores, v.transpose(1, 0, 2), net.window(layer))

    def _mlp(self, x: Array, at: str) -> Array:
        activation = ACTIVATIONS[self.config.get("hidden_activation") or self.config["hidden_act"]]
        if self.net.is_neox:
            hidden = activation(self._linear(x, f"{at}mlp.dense_h_to_4h"))
            return self._linear(hidden, f"{at}mlp.dense_4h_to_h")
        gate, up = (self._linear(x, f"{at}mlp.{name}_proj") for name in ("gate", "up"))
        return self._linear(activation(gate) * up, f"{at}mlp.down_proj")

    def _head(self, x: Array) -> Array:
        has_own = f"{self.net.head}.weight" in self.weights
        return self._linear(x, self.net.head if has_own else self.net.tokens)

    def _linear(self, x: Array, name: str) -> Array:
        return np.asarray(
            x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)
        )

    def _norm(self, x: Array, name: str) -> Array:
        net = self.net
        x = x - x.mean(-1, keepdims=True) if net.is_neox else x
        epsilon = self.config["layer_norm_eps" if net.is_neox else "rms_norm_eps"]
        gain = self.weights[f"{name}.weight"].astype(np.float64) + net.is_gemma
        normalized = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
        return np.asarray(normalized * gain + self.weights.get(f"{name}.bias", 0))
