"""GPT-2 in numpy and float64: what the daemon's numbers are checked against."""

import json
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
from numpy.typing import NDArray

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


def _read_weights(folder: Path) -> dict[str, NDArray[Any]]:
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
                weights[name.removeprefix("transformer.")] = values.reshape(tensor["shape"])
    return weights


class Reference:
    """The model in a checkpoint folder. Row i of each result predicts the token after ids[i]."""

    def __init__(self, folder: Path | str) -> None:
        self.config = json.loads((Path(folder) / "config.json").read_text("utf-8-sig"))
        self.weights = _read_weights(Path(folder))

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
            states.append(x.copy())
            block = f"h.{layer}"
            qkv = self._linear(self._norm(x, f"{block}.ln_1"), f"{block}.attn.c_attn")
            mixed = [self._attend(rows, layer) for rows in np.split(qkv, ends[:-1])]
            x += self._linear(np.concatenate(mixed), f"{block}.attn.c_proj")
            inner = self._linear(self._norm(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
            x += self._linear(activation(inner), f"{block}.mlp.c_proj")
        return [*states, self._norm(x, "ln_f")]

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

    def _attend(self, qkv: Array, layer: int) -> Array:
        time = len(qkv)
        q, k, v = qkv.reshape(time, 3, self.config["n_head"], -1).transpose(1, 2, 0, 3)
        scores = q @ k.transpose(0, 2, 1)  # [heads, time, time]
        if self.config.get("scale_attn_weights", True):
            scores /= math.sqrt(q.shape[-1])
        if self.config.get("scale_attn_by_inverse_layer_idx", False):
            scores /= layer + 1
        shares = np.exp(log_softmax(np.where(np.tri(time, dtype=bool), scores, -np.inf)))
        mixed: Array = shares @ v
        return mixed.transpose(1, 0, 2).reshape(time, -1)
