"""The WordPiece and Unigram tokenizers of the encoder families, with small vocabularies."""

import base64
import collections
import functools
import math
import struct
import unicodedata
from collections.abc import Mapping
from typing import Any

from tests.support.bpe import CORPUS, added_token
from tests.support.texts import AWKWARD, random_texts
from tests.support.tokenizer_stages import ADDED, MARK, Json, metaspace, sequence, stage

BERT_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
XLM_TOKENS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def character_table(replacements: Mapping[str, str]) -> str:
    """A precompiled_charsmap. Each node of its trie has a block of 256 units for its children."""
    keys = {key.encode(): text.encode() + b"\0" for key, text in replacements.items()}
    nodes = sorted({key[:size] for key in keys for size in range(len(key) + 1)})
    bases = {node: 256 * (index + 1) for index, node in enumerate(nodes)}
    units, texts = [0] * (256 * (len(nodes) + 1)), b""
    for node, base in bases.items():
        place, label = (bases[node[:-1]] ^ node[-1], node[-1]) if node else (0, 0)
        units[place] = (place ^ base) << 10 | (node in keys) << 8 | label
        if node in keys:
            units[base] = 1 << 31 | len(texts)
            texts += keys[node]
    return base64.b64encode(
        struct.pack(f"<{len(units) + 1}I", 4 * len(units), *units) + texts
    ).decode()


REPLACEMENTS = {
    **dict.fromkeys("\t\n\r\u00a0\u2003", " "),
    **dict.fromkeys("\x1c\u200b\u0345", ""),
    **{each: unicodedata.normalize("NFKC", each) for each in ["e\u0301", "ﬁ", "\ufdfa", "½", "²"]},
    "_": "--",
}
PRECOMPILED = stage("Precompiled", precompiled_charsmap=character_table(REPLACEMENTS))


def bert_normalizer(**changes: bool) -> Json:
    options = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    return stage("BertNormalizer", **{"strip_accents": None, **options, **changes})


BERT: Json = {
    "normalizer": bert_normalizer(),
    "pre_tokenizer": stage("BertPreTokenizer"),
    "post_processor": stage("BertProcessing", cls=["[CLS]", 2], sep=["[SEP]", 3]),
    "decoder": stage("WordPiece", prefix="##", cleanup=True),
}
XLM: Json = {
    "normalizer": PRECOMPILED,
    "pre_tokenizer": sequence("pretokenizers", stage("WhitespaceSplit"), metaspace("always", True)),
    "post_processor": stage(
        "RobertaProcessing",
        cls=["<s>", 0],
        sep=["</s>", 2],
        trim_offsets=False,
        add_prefix_space=False,
    ),
    "decoder": metaspace("always", True),
}


@functools.cache
def _common_pieces(start: str, middle: str) -> list[tuple[str, int]]:
    """The most common parts of words, with their counts, as they are spelled at those places."""
    text = " ".join([CORPUS, *AWKWARD * 3, *random_texts(100)])
    counts = collections.Counter(
        (middle if first else start) + word[first:end]
        for word in (text + unicodedata.normalize("NFD", text.lower())).split()
        for first in range(len(word))
        for end in range(first + 1, min(first + 6, len(word)) + 1)
        if word.isprintable()
    )
    return counts.most_common(1200)


def _describe(model: Json, specials: list[str], stages: Json) -> Json:
    added = [added_token(content, index, special=True) for index, content in enumerate(specials)]
    for index, (content, flags) in enumerate(ADDED.items()):
        added.append(added_token(content, len(model["vocab"]) + index, **flags))
    return {"added_tokens": added, "model": model, **stages}


def wordpiece(stages: Json = BERT, **options: Any) -> Json:
    """A tokenizer.json of up to 1,510 tokens. `options` are the model's."""
    options = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100} | options
    pieces = [piece for piece, _ in _common_pieces("", options["continuing_subword_prefix"])]
    tokens = dict.fromkeys([*BERT_TOKENS, *pieces, *"你好世界n't"])
    vocabulary = {token: index for index, token in enumerate(tokens)}
    model = stage("WordPiece", unk_token="[UNK]", vocab=vocabulary, **options)
    return _describe(model, BERT_TOKENS, stages)


def unigram(stages: Json = XLM, byte_fallback: bool = False) -> Json:
    """The scores are f32, as SentencePiece's are, and many spellings have equal sums."""
    fallback = [f"<0x{byte:02X}>" for byte in range(0xF0)] * byte_fallback
    vocabulary = [[token, 0.0] for token in [*XLM_TOKENS, *fallback]]
    for piece, count in [(MARK, 500), *_common_pieces(MARK, "")]:
        vocabulary.append([piece, struct.unpack("f", struct.pack("f", math.log(count / 1e5)))[0]])
    model = stage("Unigram", unk_id=3, vocab=vocabulary, byte_fallback=byte_fallback)
    return _describe(model, XLM_TOKENS, stages)
