"""Seeds for the targets that read files. tree.h says why most are MessagePack."""

import gzip
import io
import json
import lzma
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import safetensors.numpy as safetensors_numpy

from tests.jinja import cases
from tests.support import corpus_files, token_settings
from tests.support import encoder_tokenizers as encoders
from tests.support.bpe import END_TOKEN, added_token, byte_level, describe_tokenizer, spell
from tests.support.checkpoints import make_checkpoint
from tests.support.encoders import make_encoder
from tests.support.families import FLAGGED
from tests.support.texts import AWKWARD
from tests.support.tokenizer_stages import BYTE_LEVEL, SENTENCEPIECE
from tests.support.unets import random_weights


def npy() -> Iterator[bytes]:
    types = ["<f8", ">f4", "<f2", ">i8", "<i4", ">i2", "i1", "<u4", ">u2", "u1", "?", "<c8", "<U1"]
    shapes = [(), (3,), (2, 3), (2, 0), (2, 1, 3), (1, 2, 1, 1, 2, 1, 1, 2)]
    for number, dtype in enumerate(types):
        for shape in shapes:
            array = (np.arange(np.prod(shape, dtype=int)) - 2).astype(dtype)
            array = array.reshape(shape[::-1]).T if number % 3 else array.reshape(shape)
            file = io.BytesIO()
            np.lib.format.write_array(file, array, version=(1 + len(shape) % 3, 0))
            yield file.getvalue()


def corpus() -> Iterator[bytes]:
    lines, table = corpus_files.JSONL, corpus_files.table()
    yield from [lines, table, lines.decode().encode("utf-16"), b"one\r\n\r\ntwo\r"]
    yield corpus_files.table(delimiter="\t", title="Notes\n")
    yield json.dumps([*corpus_files.ROWS, "a", 1], indent=1).encode()
    yield rb'{"text": "\ud83d\ude42", "n": [NaN, -1.5e999, true], "\u0074": {"a": "\udc00"}}'
    yield b'{"messages": [{"role": "user", "content": "a"}], "tools": []}'
    yield from [gzip.compress(table, 0, mtime=0), lzma.compress(lines)]
    yield corpus_files.zipped({"a.csv": table, "b": lines}, 0)
    yield corpus_files.tar({"a.jsonl": lines})[:2048]


def config_file() -> Iterator[bytes]:
    lines = [
        "model = openai-community/gpt2\nmodel = 'tuned=/srv/run #2' # a comment\nmax_models = 2",
        '# A comment\r\nallow-load = "/srv/models"\r\nallow_load\u00a0= runs/lr=0.1',
        "listen = tcp:127.0.0.1:7070\nlisten = tcp:[::1]:0\nlisten = unix:/run/a.sock",
        "\ufeffdevice = cuda:0,cpu\ndtype = bf16\nprefix_cache = off\ntoken_file = token",
        "kv_memory = 1.5GiB\nmax_call_memory = 15%\nmax_backlog = 4096\nmax_message_size = 2 mb",
        "max_context.a.b = 9\nmax_context = auto",
        "threads = auto\nmax_batch = 8\nmax_tensor_memory = auto\nkv_wait_ms = 0",
    ]
    for text in [*lines, "\n".join(lines).replace("\ufeff", "")]:
        yield text.encode()


def jinja() -> Iterator[bytes]:
    for template in cases.TEMPLATES:
        named = {name: value for name, value in cases.DATA.items() if name in template}
        yield f"{template}\0{json.dumps(named)}".encode()


def _header(file: bytes, keep_offsets: bool = False) -> dict[str, Any]:
    (size,) = struct.unpack_from("<Q", file)
    header: dict[str, Any] = json.loads(file[8 : 8 + size])
    if not keep_offsets:
        for entry in header.values():
            entry.pop("data_offsets", None)
    return header


def safetensors() -> Iterator[bytes]:
    types = ["f8", "f4", "f2", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1", "?"]
    shapes = [(), (3,), (2, 0), (2, 1, 3)]
    tensors = [(dtype, np.ones(shapes[i % 4], dtype)) for i, dtype in enumerate(types)]
    for chosen in [[], tensors[1:2], tensors[:3], tensors[3:7], tensors[5:]]:
        file = safetensors_numpy.save(dict(chosen), {"format": "np"})
        for content in (file, _header(file), _header(file, keep_offsets=True)):
            yield msgpack.packb([content])


def _small_tokenizer(**parts: Any) -> dict[str, Any]:
    """One of a few letters, so that a change is likely to meet the text."""
    merges = [["a", "a"], ["aa", "b"], [spell(" "), "a"], list(spell("é")), ["b", "aa"]]
    tokens = [*dict.fromkeys(spell("ab 1'sé\n<>?")), *map("".join, merges), END_TOKEN]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    flags = ["special", "lstrip", "rstrip", "single_word", "normalized"]
    added = [
        added_token(content, len(tokens) + index, **{flags[index]: True})
        for index, content in enumerate(["<a>", "<a", " <b", "ba", "<é"])
    ]
    model = {"type": "BPE", "vocab": vocabulary, "merges": merges, "unk_token": "?"}
    model |= {"ignore_merges": False, "fuse_unk": False, "dropout": None}
    return describe_tokenizer(257) | {"added_tokens": added, "model": model} | parts


def _older_files() -> dict[str, Any]:
    description = _small_tokenizer()
    model = description["model"]
    lines = ["#version: 0.2", *map(" ".join, model["merges"])]
    return {
        "vocab.json": model["vocab"],
        "merges.txt": "\r\n".join(lines).encode(),
        "added_tokens.json": {"<a>": 30, "<b>": 31},
        "special_tokens_map.json": {
            "eos_token": {"content": "<a>", "lstrip": True},
            "additional_special_tokens": ["<b>"],
        },
        "tokenizer_config.json": {
            "tokenizer_class": "GPT2Tokenizer",
            "add_prefix_space": True,
            "add_bos_token": False,
            "added_tokens_decoder": {str(each["id"]): each for each in description["added_tokens"]},
        },
    }


def _encoder_files() -> Iterator[dict[str, Any]]:
    letters = ["a", "b", "ab", "aab", "é", "'", "1"]
    tokens = [*encoders.BERT_TOKENS, *letters, *(f"##{each}" for each in letters)]
    pieces = [*encoders.XLM_TOKENS, *letters, "▁", "▁a", "<0x73>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    scores = [[piece, -0.25 * index] for index, piece in enumerate(pieces)]
    wordpiece = encoders.wordpiece()["model"] | {"vocab": vocabulary}
    unigram = encoders.unigram()["model"] | {"vocab": scores, "byte_fallback": True}
    table = encoders.PRECOMPILED | {"precompiled_charsmap": encoders.character_table({"é": "ab"})}
    normalizers = [{"type": name} for name in ("Nmt", "Lowercase", "StripAccents", "Strip")]
    others = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Punctuation", "behavior": "Contiguous"},
        "post_processor": token_settings.template(2, "A", 3),
    }
    keys = {"do_lower_case": False, "model_max_length": 8, "truncation_side": "left"}

    yield {"tokenizer.json": encoders.BERT | {"model": wordpiece}}
    yield {"tokenizer.json": others | {"model": unigram}}
    yield {
        "tokenizer.json": encoders.XLM | {"model": unigram, "normalizer": table},
        "tokenizer_config.json": {"tokenizer_class": "XLMRobertaTokenizer"},
    }
    yield {
        "vocab.txt": "\n".join(tokens).encode(),
        "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", **keys},
        "sentence_bert_config.json": {"do_lower_case": True},
    }


def tokenizer() -> Iterator[bytes]:
    trimmed = byte_level(trim_offsets=True, add_prefix_space=True)
    bare = {"type": "TemplateProcessing", "single": [{"Sequence": {"id": "A"}}]}
    steps = {"type": "Sequence", "pretokenizers": [byte_level(use_regex=False)]}
    small = [
        _small_tokenizer(),
        _small_tokenizer(added_tokens=[]),
        _small_tokenizer(pre_tokenizer=trimmed, post_processor=trimmed),
        _small_tokenizer(pre_tokenizer=steps, post_processor=bare),
        *(_small_tokenizer(**stages) for stages in BYTE_LEVEL.values()),
        *(_small_tokenizer(**stages) for stages in SENTENCEPIECE.values()),
    ]
    texts = ["aaab  baa's 1é\n", "a  <a> <a  <b  ba aba<é", "é <a>" + END_TOKEN, " \u2003<a a"]
    for files in [*({"tokenizer.json": each} for each in small), _older_files()]:
        yield msgpack.packb([files, texts, ["b b", "é\n"]])
    for files in _encoder_files():
        yield msgpack.packb([files, [*texts, "\x01İA\u0301 你[SEP]s", "é\u0323\r\nb"]])
    yield msgpack.packb(
        [{"tokenizer.json": b"\xef\xbb\xbf" + json.dumps(small[0]).encode()}, texts]
    )
    yield msgpack.packb([{"tokenizer.json": describe_tokenizer(280)}, AWKWARD, ["世界"]])


def _files_in(folder: str) -> dict[str, Any]:
    return {
        path.name: (json.loads if path.suffix == ".json" else _header)(path.read_bytes())
        for path in sorted(Path(folder).iterdir())
    }


def _encoders() -> Iterator[bytes]:
    """The target writes no folders, so the pooling's settings are in the network's file."""
    sizes: dict[str, Any] = {"width": 6, "layers": 1, "hidden": 5, "context": 7}
    sizes |= {"config": {"vocab_size": 25}, "tokenizer": _small_tokenizer()}
    kinds = ["Transformer", "Pooling", "Normalize"]
    modules = {
        "modules.json": [{"type": f"sentence_transformers.{kind}", "path": ""} for kind in kinds],
        "sentence_bert_config.json": {
            "max_seq_length": 4,
            "pooling_mode": ["max", "weightedmean"],
            "include_prompt": False,
        },
        "config_sentence_transformers.json": {"prompts": {"q": "a"}, "default_prompt_name": "q"},
    }
    for family, labels in [("mpnet", 0), ("roberta", 0), ("bert", 1), ("distilbert", 1)]:
        with tempfile.TemporaryDirectory() as folder:
            make_encoder(folder, family, labels=labels, **sizes)
            yield msgpack.packb([_files_in(folder) | ({} if labels else modules), labels])


def checkpoint() -> Iterator[bytes]:
    yield from _encoders()

    # Each size differs from the others, so that it can change everywhere at once.
    shape = {"n_embd": 6, "n_head": 2, "n_layer": 1, "n_positions": 7, "vocab_size": 25}
    shape |= {"n_inner": 5, "scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False}
    variants: list[dict[str, Any]] = [
        {},
        {"dtype": "BF16", "prefix": "transformer.", "tied": False},
        {"dtype": "F16", "masks": True},
        {"shards": 2},
    ]
    sizes = {"hidden_size": 12, "intermediate_size": 5, "num_attention_heads": 2, "head_dim": 6}
    sizes |= {"num_key_value_heads": 2, "max_position_embeddings": 7, "vocab_size": 25}
    for name in ("llama3", "qwen3_typed", "gemma3_typed", "neox_serial"):
        variants.append({"config": FLAGGED[name] | sizes})
    for number, options in enumerate(variants):
        with tempfile.TemporaryDirectory() as folder:
            make_checkpoint(folder, tokenizer=None, **{"config": shape, **options})
            files = _files_in(folder)
        yield msgpack.packb([files, number])
        if number == 0:
            files["model.safetensors"]["wte.weight"]["fill"] = 0x7E
        files["generation_config.json"] = {"bos_token_id": 3, "eos_token_id": [4, 24]}
        files["tokenizer.json"] = _small_tokenizer()
        yield msgpack.packb([files, number])


def unet() -> Iterator[bytes]:
    linear = {"upsample": "linear", "align_corners": "true", "eps": "0.01"}
    networks = [
        (random_weights((4,), norm=True), None),
        (random_weights((4, 5), rank=1, norm=True), None),
        (random_weights((4, 5, 6), transposed=False), linear),
        (random_weights((4, 5), rank=3, transposed=False), {"upsample": "nearest"}),
    ]
    for number, (weights, settings) in enumerate(networks):
        header = _header(safetensors_numpy.save(weights, settings))
        header["head.weight"]["fill"] = 0x4F if number == 0 else 0x3C
        yield msgpack.packb([{"net.safetensors": header}, number])
