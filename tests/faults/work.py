"""Scripts of calls that reach every method, and what it takes to check their answers."""

import contextlib
import os
from dataclasses import dataclass, field

import numpy as np

from tests.faults.web import Request, complete
from tests.support import unets
from tests.support.bpe import added_token
from tests.support.chats import HERMES, assistant, make_chat_checkpoint, tool, user
from tests.support.checkpoints import make_checkpoint
from tests.support.encoder_tokenizers import BERT, BERT_TOKENS
from tests.support.encoders import make_embedder, make_reranker
from tests.support.http import HTTP
from tests.support.kept import floats, node, packed, unpacked
from tests.support.tensor_wire import TensorWire, f32, memfd, noise, span, u8
from tests.support.wire import request

SMALL = {"n_embd": 64, "n_head": 1, "n_layer": 1, "n_positions": 128, "vocab_size": 300}
PROSE = "The cat sat on a doormat, a mat, and it's 42 °C there.<|endoftext|> "
LONG_TOKEN = SMALL["vocab_size"] + 1  # its text has 1,000 bytes
MANY_VALUES = 20_000  # a message with so many is parsed off the loop
MANY_TOKENS = 2100  # so many are detokenized off the loop
SCHEMA = {
    "$defs": {"kind": {"oneOf": [{"enum": ["a", [1]]}, {"type": "number", "minimum": 0.5}]}},
    "properties": {"kind": {"$ref": "#/$defs/kind"}, "day": {"format": "date"}},
    "additionalProperties": True,
}
TWO_WORDS = BERT | {
    "model": {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {token: id for id, token in enumerate([*BERT_TOKENS, "a", "cat"])},
    }
}
TOOLS = [tool("f", x={"const": 1})]
CALLED = [
    {"role": "developer", "content": [{"type": "text", "text": "a"}]},
    assistant(None, reasoning="b", tool_calls=[{"function": {"name": "f", "arguments": "{}"}}]),
    {"role": "tool", "content": "c"},
]
OVER_HTTP = {"http", "completions", "http_chats", "preemption"}  # the scripts that do not use RPC

PAGE = 32 * 2 * SMALL["n_embd"] * 4  # bytes: positions, keys and values, width, f32
POOL_PAGES = 24  # few enough that a crowd is preempted

# Its reply repeats one token, so drafts are made and accepted.
REPETITIVE = {"logit_bias": [[70, 100.0]], "seed": 1, "max_tokens": 24}


def make_models(root):
    """The model "small" is served from the start. "sharded", for `load`, is in other forms."""

    def add_words(description):
        description["added_tokens"] += [
            added_token("mat", SMALL["vocab_size"], single_word=True, special=False),
            added_token("~" * 1000, LONG_TOKEN, special=False),
        ]

    make_checkpoint(root / "small", config=SMALL, padding=2, edit_tokenizer=add_words)
    (root / "small/chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    make_checkpoint(root / "sharded", config=SMALL, shards=2, tokenizer="files", dtype="F16")
    make_chat_checkpoint(root / "talker")
    encoder = {"layers": 1, "context": 16, "tokenizer": TWO_WORDS, "config": {"vocab_size": 8}}
    modules = {"dense": [(8, "Tanh", True)], "settings": {"prompts": {"query": "a "}}}
    make_embedder(
        root / "embedder", "mpnet", modules=modules | {"include_prompt": False}, **encoder
    )
    make_reranker(root / "reranker", **encoder)
    unets.save(unets.random_weights((3, 4), norm=True), root / "unet.safetensors")
    return root


def flags(models):
    return [
        *("--model", models / "small", "--allow-load", models, *HTTP),
        *("--threads", 1, "--dtype", "f32", "--kv-memory", POOL_PAGES * PAGE),
    ]


@dataclass
class Call:
    method: str
    args: dict = field(default_factory=dict)

    @staticmethod
    def connect(daemon):
        return TensorWire(daemon.address)

    def send(self, wire, id):
        message = request(id, self.method, **self.args)
        if self.method == "region_define":
            descriptor = memfd(1 << 16)
            try:
                wire.send_with(message, descriptor)
            finally:
                os.close(descriptor)
        else:
            wire.send(message)

    def answer(self, wire, id):
        """The error and the result of the one open call, or None if the connection ends instead."""
        streamed = []
        while (message := wire.receive()) is not None and message[0] == 2:
            streamed += message[2][0]["tokens"]
        if message is None:
            return None
        _, answered, error, result = message
        assert answered == id or (answered is None and error), message
        assert error or not streamed or streamed == result["tokens"]
        return error, result

    def undo_failure(self, wire):
        """Restores the tensors that it has marked. False if the connection has ended."""
        names = [self.args["name"]] if self.method == "put" else self.args.get("keep", [])
        names = [names] if isinstance(names, str) else names
        return attempt(wire, call("restore", names=list(filter(None, names)))) == (None, None)


def call(method, /, **args):
    return Call(method, args)


def scripts(models):
    """Each runs on a connection of its own, and leaves the daemon as it was."""
    x = packed(floats(4, 64))
    sampling = {"seed": 1, "max_tokens": 4, "ignore_eos": True}
    calling = {"tools": TOOLS, "tool_choice": "required", "seed": 1, "max_tokens": 60}
    network = [
        node("gemm", ["x", "small:h.0.mlp.c_fc.weight"], "h"),
        node("add", ["h", f32(*range(256))], "shifted"),
        node("mul", ["shifted", "scale"], "scaled"),
        node("topk", ["scaled"], "y", None, k=3),
    ]
    steering = {"layer": 1, "vector": [0.5] * 64}
    asked = [{"role": "user", "content": "A cat"}]
    uneven = [node("arange", [], "large", shape=[100_000]), node("sum", ["large"], "small")]
    return {
        "control": [
            call("ping"),
            call("auth", token="any"),
            call("describe"),
            call("cancel", id=99),
        ],
        "text": [
            call("tokenize", text=PROSE),
            call("tokenize", text=PROSE * 400 + "a" * 3000),
            call("detokenize", tokens=[1, 2, 3], timeout_ms=600_000),
            call("detokenize", tokens=[70] * MANY_VALUES),
        ],
        "generate": [
            call("generate", prompt=PROSE, **sampling),
            call("generate", prompt=[1, 2], stop=["zz"], logit_bias=[[3, 1.0]], **sampling),
            call("generate", prompt=PROSE * 50, truncate="left", **sampling),
            call("generate", prompt="A", stream=True, top_logprobs=3, **sampling),
        ],
        "constrained": [
            call("generate", prompt="A", json_schema=SCHEMA, **sampling),
            call("generate", prompt="A", regex=r"(\D|[^a]b){9}", **sampling),
            call("generate", prompt="A", choice=["yes", "no"], **sampling),
        ],
        "speculation": [
            call("generate", prompt=[1], stream=True, top_logprobs=1, **REPETITIVE),
            call("generate", prompt=[1], regex=".{12}b.{9}", **REPETITIVE),
        ],
        "preemption": [complete(prompt=[[id] * 60 for id in range(12)], max_tokens=40)],
        "chat": [
            call("tokenize", messages=CALLED, tools=TOOLS),
            call("chat", messages=[user("A")], stream=True, **sampling),
            call("load", source=str(models / "talker"), chat_template=HERMES),
            call("score", model="talker", messages=CALLED),
            call("chat", model="talker", messages=[user("A")], **calling),
            call("unload", name="talker"),
        ],
        "score": [
            call("score", prompt=PROSE, context=PROSE, stats=["entropy"], top_logprobs=2),
            call("score", prompt=list(range(300)), stride=128),
        ],
        "forward": [
            call("forward", prompt=PROSE, layers=[0, -1], logits="last", keep=["h", None, None]),
            call("op", op="mean", inputs=["h"], attrs={"axis": 1}),
            call("forward", prompts=["A cat", [1]], layers=[1], attentions=[0], steering=steering),
        ],
        "tensors": [
            call("put", name="a", tensor=f32(1, 2, 3)),
            call("put", name="a", offset=4, data=f32(5)["data"]),
            call("get", name="a"),
            call("put", name="large", tensor=u8(noise(700_000))),
            call("get", name="large"),
            call("put", name="zeros", tensor={"dtype": "f32", "shape": [9]}),
            call("free", names=["a", "large"]),
            call("sync"),
        ],
        "op": [
            call("op", op="gemm", inputs=[x, x], attrs={"trans_b": True}, keep=["y"]),
            call("op", op="add", inputs=["y", 1.5], keep=["y"]),
            call("op", op="sort", inputs=["y"]),
            call("op", op="gather", inputs=["y", packed(np.array([1, 0]))]),
            call("op", op="topk", inputs=[packed(floats(100_000))], attrs={"k": 100_000}),
            call(
                "op",
                op="transformer_block",
                inputs=[packed(floats(1, 4, 64))],
                attrs={"model": "small", "layer": 0},
            ),
        ],
        "graph": [
            call("put", name="scale", tensor=f32(0.5)),
            call("graph_define", name="g", inputs=["x"], nodes=network, outputs=["y"]),
            *[call("graph_run", name="g", inputs=[x])] * 3,
            call("graph_run", name="g", inputs=[packed(floats(2, 64))], keep=["y"]),
            call("get", name="y"),
            call("graph_define", name="g", inputs=[], nodes=uneven, outputs=["large", "small"]),
            call("graph_run", name="g", inputs=[]),
            call("graph_free", name="g"),
        ],
        "regions": [
            call("region_define", name="r"),
            call("op", op="add", inputs=[f32(1, 2), 1], into=[span(0, 8)]),
            call("put", name="a", tensor={"dtype": "f32", "shape": [2], "data": span(0, 8)}),
            call("region_free", name="r"),
            call("get", name="a"),
        ],
        "load": [
            call("load", source=str(models / "sharded")),
            call("tokenize", model="sharded", text=PROSE),
            call("score", model="sharded", prompt=PROSE),
            call("unload", name="sharded"),
        ],
        "vectors": [
            call("load", source=str(models / "embedder")),
            call("embed", inputs=["a cat", [5, 6]], keep="v"),
            call("get", name="v"),
            call("embed", inputs=[PROSE * 40] * 2, prompt_name="query", truncate=True),
            call("unload", name="embedder"),
            call("load", source=str(models / "reranker")),
            call("rerank", query="a", documents=["cat"]),
            call("unload", name="reranker"),
        ],
        "http": [
            *map(Request, ["/health", "/metrics", "/v1/models", "/v1/models/small"]),
            Request("/tokenizer_info"),
            Request("/tokenize", {"prompt": PROSE * 400}),
            Request("/detokenize", {"tokens": [LONG_TOKEN] * 40 + [70] * MANY_TOKENS}),
        ],
        "completions": [
            complete(prompt=[PROSE, [1, 2]], n=2, stop=["zz"], logit_bias={"3": 1.0}),
            complete(prompt=PROSE, n=3, echo=True, logprobs=20),
            complete(prompt=[[1], [2] * 120], echo=True, logprobs=20),
            complete(prompt="A", n=2, logprobs=1, stream=True),
            complete(prompt=[[1], [2] * 120], echo=True, logprobs=20, stream=True),
        ],
        "http_chats": [
            Request(
                "/v1/chat/completions",
                {
                    "messages": asked,
                    "n": 2,
                    "logprobs": True,
                    "reasoning_effort": "none",
                    **sampling,
                },
            ),
            Request(
                "/v1/responses",
                {
                    "input": asked,
                    "tools": [{"type": "function", "name": "f", "parameters": {}}],
                    "tool_choice": "none",
                    "text": {"format": {"type": "json_schema", "schema": {"const": 1}}},
                },
            ),
        ],
    }


def unet_script(models):
    return [
        call("load", source=str(models / "unet.safetensors")),
        call("op", op="unet", inputs=[packed(floats(1, 2, 5, 4))], attrs={"model": "unet"}),
        call("unload", name="unet"),
    ]


def encoder_flags(models):
    """Their names leave those of their folders free."""
    return ["--model", f"vectors={models}/embedder", "--model", f"ranks={models}/reranker"]


def encoder_requests():
    texts = ["a cat", "cat"]
    return [
        Request("/v1/embeddings", {"input": texts}),
        Request("/embed", {"inputs": [PROSE * 40] * 2, "truncate": True}),
        Request("/v2/rerank", {"query": "a", "documents": texts}),
    ]


def attempt(connection, call, id=0):
    """The error and the result, or None if the connection ends instead."""
    with contextlib.suppress(ConnectionError):
        call.send(connection, id)
    return call.answer(connection, id)


def record(daemon, script):
    """The results of a script that nothing disturbs."""
    results = []
    with script[0].connect(daemon) as connection:
        for id, each in enumerate(script):
            error, result = attempt(connection, each, id)
            assert error is None, (each.method, error)
            results.append(result)
    return results


def unload_the_rest(daemon):
    """Leaves the models that it started with."""
    with daemon.client() as client:
        for model in client.info().models[daemon.process.args.count("--model") :]:
            client.unload(model["name"])


def assert_same(actual, expected, place="the result"):
    """Equal, but for the last bits of f32, which vary with what else is in a step."""
    if type(actual) is type(expected) and actual == expected:
        return
    difference = f"{place} is {actual!r:.300}, expected {expected!r:.300}"
    assert type(actual) is type(expected), difference
    if isinstance(expected, float):
        assert abs(actual - expected) <= 1e-4 * max(1, abs(expected)), difference
    elif isinstance(expected, dict) and expected.get("dtype") == "f32" and "data" in expected:
        assert actual | {"data": None} == expected | {"data": None}, difference
        assert np.allclose(unpacked(actual), unpacked(expected), 1e-4, 1e-4), difference
    elif isinstance(expected, dict):
        assert actual.keys() == expected.keys(), difference
        for key in expected.keys() - {"cached_tokens"}:  # which a repeat has more of
            assert_same(actual[key], expected[key], f"{place}[{key!r}]")
    else:
        assert isinstance(expected, list | tuple) and len(actual) == len(expected), difference
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_same(*pair, f"{place}[{index}]")
