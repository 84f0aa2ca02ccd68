"""The stages of tokenizer.json as the families have them, and vocabularies to go with them."""

import functools
import json
from typing import Any

import tokenizers

from tests.support.bpe import ALPHABET, CORPUS, added_token, byte_level
from tests.support.texts import AWKWARD, random_texts
from tests.support.token_settings import template

Json = dict[str, Any]
MARK = "▁"
SPECIALS = ["<unk>", "<s>", "</s>"]


def stage(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def sequence(part: str, *stages: Json) -> Json:
    return {"type": "Sequence", part: list(stages)}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return stage("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(string: str, content: str) -> Json:
    return stage("Replace", pattern={"String": string}, content=content)


def metaspace(scheme: str, cuts: bool) -> Json:
    return stage("Metaspace", replacement=MARK, prepend_scheme=scheme, split=cuts)


def then_bytes(*splitters: Json, **options: bool) -> Json:
    return sequence("pretokenizers", *splitters, byte_level(**{"use_regex": False, **options}))


def words(digits: str) -> str:
    """The pattern of Llama 3 and Qwen, which differ in how they take digits."""
    contractions = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    letters, others = r"[^\r\n\p{L}\p{N}]?\p{L}+", r" ?[^\s\p{L}\p{N}]+[\r\n]*"
    return "|".join([contractions, letters, digits, others, r"\s*[\r\n]+|\s+(?!\S)|\s+"])


_UNMARK = [replace(MARK, " "), stage("ByteFallback"), stage("Fuse")]
_UNMARK_AND_STRIP = sequence("decoders", *_UNMARK, stage("Strip", content=" ", start=1, stop=0))
_TRIM = byte_level(trim_offsets=True, add_prefix_space=True)

BYTE_LEVEL: dict[str, Json] = {
    "gpt2": {"pre_tokenizer": byte_level()},
    "llama3": {
        "pre_tokenizer": then_bytes(split(words(r"\p{N}{1,3}"))),
        "post_processor": sequence("processors", byte_level(), template(1, "A")),
    },
    "qwen": {"normalizer": stage("NFC"), "pre_tokenizer": then_bytes(split(words(r"\p{N}")))},
    "smollm": {
        "pre_tokenizer": then_bytes(stage("Digits", individual_digits=True), use_regex=True)
    },
    "pythia": {"normalizer": stage("NFC"), "pre_tokenizer": byte_level(), "post_processor": _TRIM},
    "roberta": {
        "pre_tokenizer": byte_level(add_prefix_space=True),
        "post_processor": _TRIM | stage("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2]),
    },
}

SENTENCEPIECE: dict[str, Json] = {
    "llama2": {
        "normalizer": sequence("normalizers", stage("Prepend", prepend=MARK), replace(" ", MARK)),
        "pre_tokenizer": None,
        "post_processor": template(1, "A"),
        "decoder": _UNMARK_AND_STRIP,
    },
    "mistral": {
        "pre_tokenizer": metaspace("first", cuts=False),
        "post_processor": template(1, "A"),
        "decoder": _UNMARK_AND_STRIP,
    },
    "gemma": {
        "normalizer": replace(" ", MARK),
        "pre_tokenizer": split("", "MergedWithPrevious") | {"pattern": {"String": " "}},
        "post_processor": template(1, "A"),
        "decoder": sequence("decoders", *_UNMARK),
    },
}


@functools.cache
def _trained_model(is_byte_level: bool) -> str:
    """Its merges cross spaces, digits and punctuation, so that a wrong cut changes the ids."""
    learner = tokenizers.Tokenizer(tokenizers.models.BPE())
    alphabet, fallback = list(ALPHABET.values()), []
    if is_byte_level:
        learner.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(False, use_regex=False)
    else:
        learner.normalizer = tokenizers.normalizers.Replace(" ", MARK)
        alphabet, fallback = [], [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=1500,
        special_tokens=SPECIALS + fallback,
        initial_alphabet=alphabet,
        limit_alphabet=256 if is_byte_level else 120,
        show_progress=False,
    )
    learner.train_from_iterator([CORPUS, *AWKWARD, *random_texts(300)], trainer)
    return json.dumps(json.loads(learner.to_str())["model"])


def describe(stages: Json, is_byte_level: bool, **options: Any) -> Json:
    """A tokenizer.json of up to 1,510 tokens. `options` are the model's."""
    model = json.loads(_trained_model(is_byte_level))
    if not is_byte_level:
        model |= {"unk_token": "<unk>", "byte_fallback": True, "fuse_unk": True}
    added = [added_token(content, index, special=True) for index, content in enumerate(SPECIALS)]
    for content, flags in ADDED.items():
        added.append(added_token(content, len(model["vocab"]) + len(added) - 3, **flags))
    decoder = byte_level() if is_byte_level else None
    return {"added_tokens": added, "model": model | options, "decoder": decoder, **stages}


ADDED: dict[str, dict[str, bool]] = {
    "<both>": {"lstrip": True, "rstrip": True},
    "two words": {"normalized": True},
    "[e\u0301한]": {"normalized": True, "single_word": True},
    f"<{MARK}>": {},
}
