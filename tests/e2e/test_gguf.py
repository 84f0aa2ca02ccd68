"""GGUF files: every family and type against the reference, their tokenizers, and their faults."""

import shutil
import struct

import numpy as np
import pytest

from tests.support.accuracy import assert_close, assert_close_with_rotation, random_ids
from tests.support.checkpoints import make_checkpoint
from tests.support.corpus import tensorctl
from tests.support.daemon import Daemon
from tests.support.families import FLAGGED, decoder
from tests.support.gguf_files import Type, write_gguf
from tests.support.kept import refusal

IDS = random_ids(0, 70)
TEXT = "The end of  the 12345 naïve\n\nwords<|endoftext|> it's"

FAMILIES = {
    **{name: FLAGGED[name] for name in ("llama", "llama3", "qwen2", "qwen3", "neox")},
    "gemma3": FLAGGED["gemma3"] | {"head_dim": 32, "query_pre_attn_scalar": 32},
    "neox_serial": decoder("gpt_neox", 60, 3, use_parallel_residual=False, rotary_pct=0.3),
    "gpt2": {},
}

# Beside one type for all, those that llama.cpp mixes in the matrices that one product joins.
TYPES = [
    *("F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"),
    *("Q4_K+Q6_K", "Q4_0+Q4_K", "Q5_0+Q8_0", "Q4_0+F16"),
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("gguf")
    make_checkpoint(
        root / "small", config=decoder("llama", 96, 2, 1, num_hidden_layers=1), padding=3
    )
    wide = decoder("llama", 256, 4, 2, intermediate_size=256, num_hidden_layers=1)
    make_checkpoint(root / "wide", config=wide)
    return root


@pytest.fixture(scope="module")
def served(root, device):
    flags = ["--dtype", "f32" if device == "cpu" else "f16", "--max-batch", 2, "--max-models", 99]
    with Daemon("--model", root / "small", "--allow-load", root, *flags, device=device) as daemon:
        yield daemon


@pytest.fixture
def client(served):
    with served.client() as client:
        yield client
        for model in client.info().models[1:]:
            client.unload(model["name"])


@pytest.fixture
def write(root, request):
    """Writes a model as m.gguf, in a folder of the test's own."""

    def write(model="small", name="m.gguf", **options):
        write.reference = write_gguf(write.folder / name, root / model, **options)
        return write.folder / name

    write.folder = root / f"files-{id(request)}"
    yield write
    shutil.rmtree(write.folder, ignore_errors=True)


def described(client, name="m"):
    return next(model for model in client.info().models if model["name"] == name)


def scores(client, name="m"):
    return client.score(IDS, model=name).logprobs[1:]


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family(client, root, write, family):
    make_checkpoint(root / family, config=FAMILIES[family])
    client.load(write(family))
    expected = write.reference.token_logprobs(IDS)
    assert_close_with_rotation(scores(client), expected, described(client)["dtype"])


# Scales are rounded to f16, and on the CPU inputs to 16-bit integers.
@pytest.mark.parametrize("types", TYPES)
def test_each_type(client, write, types):
    usual, *others = types.split("+")
    is_other = lambda name: others and ("attn_v" in name or "ffn_up" in name)  # noqa: E731
    client.load(write("wide", types=lambda name: others[0] if is_other(name) else usual))
    assert_close(scores(client), write.reference.token_logprobs(IDS), "f16")
    if not others:
        assert described(client)["quantization"] == (usual if usual[0] == "Q" else "none")


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q5_0", "Q4_K", "Q6_K"])
def test_no_value_moves_by_more_than_16_bit_rounding(client, write, kind):
    client.load(write("wide", types=kind))
    got = np.asarray(client.forward(IDS, model="m", layers=[0]).hidden_states[0])[0]
    stored = write.reference.weights["embed_tokens.weight"][IDS]
    is_exact = kind.endswith("_0") and described(client)["dtype"] == "f32"
    assert np.abs(got - stored).max() <= (0 if is_exact else 2.0**-10 * np.abs(stored).max())


def test_rows_that_end_within_a_padded_group_or_span_several_pieces(client, root, write):
    deep = decoder("llama", 32, 2, intermediate_size=16672, num_hidden_layers=1)
    make_checkpoint(root / "deep", config=deep)
    client.load(write("deep", types="Q8_0"))
    assert_close(scores(client), write.reference.token_logprobs(IDS), "f16")


def test_quantizing_a_file_only_ever_takes_bits_away(client, write):
    def load(name, types, setting):
        client.load(write(name=f"{name}.gguf", types=types), quantize=setting)
        return described(client, name)["quantization"], scores(client, name)

    assert load("a", "Q4_0", "int8") == load("b", "Q4_0", "none")
    spared = ("output.weight", "blk.0.ffn_down.weight")  # which would keep their 8-bit codes
    quantization, again = load("c", lambda name: "F32" if name in spared else "Q8_0", "int4")
    values = dict(write.reference.weights)
    make_checkpoint(
        write.folder / "values",
        config=write.reference.config,
        edit_tensors=lambda tensors: tensors.update(
            {name: values[name.removeprefix("model.")] for name in tensors}
        ),
    )
    client.load(write.folder / "values", quantize="int4")
    assert (quantization, again) == ("int4", scores(client, "values"))


def test_parts_are_the_same_model_as_the_whole(client, write):
    client.load(write(types="Q4_0"))
    write(name="parts/p.gguf", types="Q4_0", tensors_in_a_part=5)
    client.load(write.folder / "parts/p-00002-of-00003.gguf")
    client.load(write.folder / "parts")
    for name in ("p", "parts"):
        assert scores(client, name) == scores(client)
        assert described(client, name)["fingerprint"] == described(client)["fingerprint"]

    last = write.folder / "parts/p-00003-of-00003.gguf"
    last.rename(write.folder / "alone.gguf")
    assert last.name in refusal("not_found", client.load, last.parent, name="x")
    message = refusal("invalid_argument", client.load, write.folder / "alone.gguf")
    assert "is part 3 of 3, which its name does not say" in message
    assert "several GGUF models" in refusal("invalid_argument", client.load, write.folder)


def test_the_fingerprint_follows_the_metadata_and_the_weights(client, write):
    client.load(write())
    client.load(write(name="a.gguf", metadata={"llama.rope.freq_base": 50.0}))
    client.load(write(name="b.gguf", types="Q8_0"))
    assert len({described(client, name)["fingerprint"] for name in "mab"}) == 3


def test_tensorctl_loads_a_file_from_its_own_folder(served, client, write):
    tensorctl(served.address, "load", "m.gguf", cwd=write().parent)
    assert described(client)["architecture"] == "llama"


# ---- Text ----


def test_a_byte_level_tokenizer_and_its_template(client, write):
    template = "{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    client.load(write(metadata={"tokenizer.chat_template": template, "general.sampling.top_k": 1}))
    (write.folder / "chat_template.jinja").write_text("another model's")
    ids = client.call("tokenize", text=TEXT, model="m")["tokens"]
    assert ids == client.call("tokenize", text=TEXT, model="small")["tokens"]
    assert client.call("detokenize", tokens=ids, model="m")["text"] == TEXT

    messages = [{"role": "user", "content": "The end"}]
    prompt = client.call("tokenize", messages=messages, model="m")["tokens"]
    assert prompt == client.call("tokenize", text="The end<|endoftext|>", model="m")["tokens"]
    reply = client.call("chat", messages=messages, model="m", max_tokens=5, ignore_eos=True)
    assert (
        reply["tokens"]
        == client.generate(
            prompt, model="small", max_tokens=5, temperature=0, ignore_eos=True
        ).tokens
    )


@pytest.mark.parametrize("has_prefix", [True, False])
def test_a_tokenizer_with_scores(client, write, has_prefix):
    pieces = {"▁": -9, "a": -9, "b": -9, "c": -9, "ab": -3, "bc": -2, "▁a": -4, "▁▁": -5, "▁▁▁": -5}
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *pieces]
    types = [2, 3, 3] + [6] * 256 + [1] * len(pieces)
    unused = 604 - len(tokens)
    keys = dict.fromkeys(["pre", "merges", "bos_token_id", "eos_token_id"]) | {
        "model": "llama",
        "tokens": tokens + [f"[PAD{id}]" for id in range(unused)],
        "token_type": types + [5] * unused,
        "scores": [0.0] * 259 + [float(score) for score in pieces.values()] + [0.0] * unused,
        "add_space_prefix": None if has_prefix else False,
    }
    client.load(write(metadata={f"tokenizer.ggml.{key}": value for key, value in keys.items()}))

    text, first = "abc    é</s>ab", ["▁"] if has_prefix else []
    ids = client.call("tokenize", text=text, model="m")["tokens"]
    start = ["<s>", "▁a" if has_prefix else "a", "bc"]
    assert [tokens[id] for id in ids] == [
        *start,
        "▁▁▁",
        "▁",
        "<0xC3>",
        "<0xA9>",
        "</s>",
        *first,
        "ab",
    ]
    assert client.call("detokenize", tokens=ids[1:7], model="m")["text"] == "abc    é"
    assert (described(client)["bos_token"], described(client)["eos_token"]) == (1, 2)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("pre", "jais-2", "tokenizer.ggml.pre 'jais-2' is not supported"),
        ("pre", None, "it has no tokenizer.ggml.pre"),
        ("model", "rwkv", "tokenizer.ggml.model 'rwkv' is not supported"),
    ],
)
def test_another_tokenizer_leaves_a_model_that_takes_ids(client, write, key, value, message):
    client.load(write(metadata={f"tokenizer.ggml.{key}": value}))
    assert message in described(client)["text_refusal"]
    assert scores(client) == scores(client, "small")


# ---- Faults ----


@pytest.mark.parametrize(
    ("metadata", "code", "message"),
    [
        ({"general.architecture": "mamba"}, "unsupported", "architecture 'mamba' is not supported"),
        ({"general.type": "adapter"}, "unsupported", "general.type is 'adapter'"),
        ({"llama.expert_count": 8}, "unsupported", "llama.expert_count is not supported"),
        ({"llama.rope.dimension_count": 8}, "unsupported", "rope.dimension_count is not supported"),
        ({"llama.rope.scaling.type": "longrope"}, "unsupported", "'longrope' is not supported"),
        ({"llama.block_count": None}, "invalid_argument", "llama.block_count is missing"),
        ({"llama.block_count": "one"}, "invalid_argument", "llama.block_count is not valid"),
        ({"llama.block_count": 2}, "invalid_argument", "no tensor layers.1."),
        ({"llama.attention.head_count": 5}, "invalid_argument", "not the pairs of 5 heads"),
        ({"llama.feed_forward_length": 64}, "invalid_argument", "but GGUF metadata implies"),
        ({"llama.rope.freq_base": np.nan}, "invalid_argument", "freq_base is not a finite number"),
        ({"tokenizer.ggml.token_type": [1]}, "invalid_argument", "604 tokens, but 1 types"),
        ({"general.alignment": 48}, "invalid_argument", "alignment is 48, expected a power of two"),
    ],
)
def test_a_fault_in_the_metadata(client, write, metadata, code, message):
    assert message in refusal(code, client.load, write(metadata=metadata))


UP = "blk.0.ffn_up.weight"


@pytest.mark.parametrize(
    ("name", "data", "kind", "code", "message"),
    [
        (
            UP,
            np.zeros((192, 54), np.uint8),
            "IQ4_NL",
            "unsupported",
            "type IQ4_NL is not supported",
        ),
        (UP, np.full((192, 54), 255, np.uint8), "Q4_0", "invalid_argument", f"{UP} holds NaN"),
        ("output_norm.weight", np.zeros(54, np.uint8), "Q4_0", "unsupported", "only a matrix may"),
        (
            "blk.0.ssm_a",
            np.ones(4, np.float32),
            "F32",
            "unsupported",
            "blk.0.ssm_a is not supported",
        ),
        (
            "blk.0.attn_q_norm.weight",
            np.ones(48, np.float32),
            "F32",
            "unsupported",
            "no such weight",
        ),
        ("rope_freqs.weight", np.zeros(24, np.float32), "F32", "invalid_argument", "holds 0"),
    ],
)
def test_a_fault_in_a_tensor(client, write, name, data, kind, code, message):
    path = write(edit_tensors=lambda tensors: tensors.update({name: (data, Type[kind])}))
    assert message in refusal(code, client.load, path)


def test_a_file_that_is_cut_or_is_something_else(client, write):
    path = write()
    whole = path.read_bytes()
    for content, code, message in [
        (whole[:-1], "invalid_argument", "is cut short: its"),
        (whole[:3000], "invalid_argument", "tokenizer.ggml.tokens: the file is cut short"),
        (whole[:10], "invalid_argument", "cut short"),
        (b"<html>", "invalid_argument", "not a GGUF file"),
        (b"GGUF" + struct.pack(">I", 3), "unsupported", "big-endian"),
        (b"GGUF" + struct.pack("<I", 4), "unsupported", "version 4 is not supported"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 0), "too_large", "the limits are"),
    ]:
        path.write_bytes(content)
        assert message in refusal(code, client.load, path)
    assert "there is no file" in refusal("not_found", client.load, path.with_name("other.gguf"))
