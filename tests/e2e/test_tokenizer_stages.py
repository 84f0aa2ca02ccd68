"""Each stage of the tokenizer's pipeline, against `tokenizers`."""

import json
import random
import unicodedata

import pytest
import tokenizers

import tensord
from tests.support.bpe import CORPUS
from tests.support.checkpoints import make_checkpoint
from tests.support.texts import AWKWARD, FIELDS, assert_same_as_peer, random_texts, sampled_texts
from tests.support.token_settings import write_settings
from tests.support.tokenizer_stages import (
    ADDED,
    BYTE_LEVEL,
    MARK,
    SENTENCEPIECE,
    SPECIALS,
    describe,
    metaspace,
    replace,
    sequence,
    split,
    stage,
    then_bytes,
)

COMBINING = [
    *"\u0301\u0323\u0307\u0345\u0344\u0f73\u1100\u1161\u11a8\u11a7가ẛÅ\u212bﬁ\ufdfa¨",
    "e",
    "q",
]
EXTRA = [*ADDED, *SPECIALS, *COMBINING, "[é한]", MARK, "'S", "'ſ", "1234", "\U0001e4d0", "\u180e"]
TEXTS = [*AWKWARD, CORPUS, *random_texts(300, EXTRA)]
FORMS = ["NFC", "NFD", "NFKC", "NFKD"]


def cuts_shown(*splitters):
    """A space before each segment shows where the cuts are."""
    return {"pre_tokenizer": then_bytes(*splitters, add_prefix_space=True)}


def normalized(*normalizers):
    return {"normalizer": sequence("normalizers", *normalizers), "pre_tokenizer": then_bytes()}


def marked(scheme, cuts, *before):
    mark = metaspace(scheme, cuts)
    return {"pre_tokenizer": sequence("pretokenizers", *before, mark), "decoder": mark}


BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
PATTERNS = [
    r"[\p{Lu}\p{Lt}\p{M}]*\p{Ll}+|\P{L}{,2}",
    r" ?[^(\s|[.,!?…。])]+",
    r"\s+$|^.|\d+|[\S\v]{3}",
    r"(?<=a)|[\u4e00-\u9fa5\x{3040}-\x{309F}\x41]+|\p{Hangul}|\p{^N}\z",
    r"a*",
]
DIGITS = stage("Digits", individual_digits=False)
STRIP = stage("Strip", content=MARK, start=1, stop=0)

# Each is the stages, whether the vocabulary is of bytes, and the options of the model.
CASES = {
    **{name: (stages, True, {}) for name, stages in BYTE_LEVEL.items()},
    **{name: (stages, False, {}) for name, stages in SENTENCEPIECE.items()},
    **{form: (normalized(stage(form)), True, {}) for form in FORMS},
    **{
        f"{behavior} {invert}": (cuts_shown(split(r"[a\s]|\d+", behavior, invert)), True, {})
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    **{pattern: (cuts_shown(split(pattern)), True, {}) for pattern in PATTERNS},
    **{
        f"metaspace {scheme} {cuts}": (marked(scheme, cuts), False, {})
        for scheme, cuts in [("always", True), ("first", True), ("never", False)]
    },
    "metaspace after others": (
        marked("first", False, DIGITS) | {"normalizer": stage("NFKC")},
        False,
        {},
    ),
    "runs of digits": (cuts_shown(DIGITS), True, {}),
    "replacing": (
        normalized(replace("aa", ""), replace("", "_") | {"pattern": {"Regex": r"\s{2,}|1"}}),
        True,
        {},
    ),
    "ignore_merges": (BYTE_LEVEL["llama3"], True, {"ignore_merges": True, "merges": []}),
    "fused unknowns": (SENTENCEPIECE["llama2"], False, {"byte_fallback": False}),
    "unknowns": (SENTENCEPIECE["gemma"], False, {"byte_fallback": False, "fuse_unk": False}),
    "no decoder": (SENTENCEPIECE["mistral"] | {"decoder": None}, False, {}),
    "strip each token": (SENTENCEPIECE["mistral"] | {"decoder": STRIP}, False, {}),
}


@pytest.fixture
def serve(tmp_path, start_daemon):
    """Returns a client of a daemon that has the tokenizer, and its tokenizer.json."""
    clients = []

    def start(stages, is_byte_level, options=None, config=None):
        shape = {"n_layer": 1, "n_embd": 64, "n_head": 1, "vocab_size": 1510, "eos_token_id": 2}
        files = {
            "tokenizer": describe(stages, is_byte_level, **options or {}),
            "tokenizer_config": config or {"tokenizer_class": "PreTrainedTokenizerFast"},
        }
        write_settings(make_checkpoint(tmp_path, config=shape, tokenizer=None), files)
        clients.append(start_daemon("--model", tmp_path).client())
        return clients[-1], tmp_path / "tokenizer.json"

    yield start
    for each in clients:
        each.close()


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("name", CASES)
def test_encoding(serve, name, field):
    assert_same_as_peer(*serve(*CASES[name]), TEXTS, field)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case[1]] + ["llama3"])
def test_decoding(serve, name):
    client, file = serve(*CASES[name])
    peer = tokenizers.Tokenizer.from_file(str(file))
    for text in TEXTS:
        ids = peer.encode(text, add_special_tokens=False).ids
        assert client.detokenize(ids).text == peer.decode(ids, skip_special_tokens=False), ids


@pytest.mark.parametrize("name", ["gpt2", "qwen", "runs of digits", "NFKC", "NFD"])
def test_every_character(serve, name):
    """Between marks, a character shows its combining class, and between a and 1 its category."""
    before, after = ("\u0345", "\u0334") if name in FORMS else ("a", "1")
    texts = sampled_texts(before, after)
    stages = cuts_shown(split(r"\p{L}+|\p{N}+|\p{M}|\p{P}")) if name == "qwen" else CASES[name][0]
    assert_same_as_peer(*serve(stages, True), texts, "tokens")


def test_a_text_with_no_splitter_is_as_one_word(serve):
    text = "".join(random.Random(0).choices(TEXTS, k=3000)).replace("<", "")
    assert_same_as_peer(*serve(*CASES["llama2"]), [text], "tokens")


def test_words_of_a_text_that_ends_in_a_decomposed_accent(serve):
    client, _ = serve(*CASES["pythia"])
    text = unicodedata.normalize("NFD", "déjà vu café")
    assert [word.text for word in client.score(text, bos=True).words(text)] == text.split()


def test_too_many_marks_in_a_row_are_refused(serve):
    client, file = serve(*CASES["NFC"])
    assert_same_as_peer(client, file, ["a" + "\u0301\u0323" * 100_000], "tokens")
    with pytest.raises(tensord.Error, match="too_large.*262,144 combining marks"):
        client.tokenize("a" + "\u0301" * 300_000)


def test_a_pattern_that_backtracks_without_end_is_stopped(serve):
    client, _ = serve(cuts_shown(split(r"(a|aa)+\d")), True)
    with pytest.raises(tensord.Error, match="too_large.*pattern cannot split"):
        client.tokenize("a" * 80 + "!")


def test_a_streamed_reply_keeps_its_spaces_and_joins_its_bytes(serve):
    client, file = serve(*CASES["llama2"])
    vocabulary = json.loads(file.read_bytes())["model"]["vocab"]
    pieces = {MARK: b" ", "t": b"t", "<0xD0>": b"\xd0", "<0xB6>": b"\xb6"}
    meaning = {vocabulary[spelling]: piece for spelling, piece in pieces.items()}
    options = {"max_tokens": 60, "temperature": 20, "logit_bias": dict.fromkeys(meaning, 1000)}

    texts = []
    for seed in range(10):
        stream = client.stream("the", seed=seed, **options)
        texts.append("".join(chunk.text for chunk in stream))
        expected = b"".join(meaning[token] for token in stream.result.tokens)
        assert texts[-1] == stream.result.text == expected.decode(errors="replace")
    assert any(text.startswith(" ") for text in texts) and any("ж" in text for text in texts)


def test_each_byte_token_of_a_broken_character_is_replaced(serve):
    client, file = serve(*CASES["gemma"])
    peer = tokenizers.Tokenizer.from_file(str(file))
    ids = [peer.token_to_id(each) for each in ("<0xF0>", "<0x9F>", "a", "<0xE2>", "<0x82>")]
    assert client.detokenize(ids).text == peer.decode(ids) == "\ufffd\ufffda\ufffd\ufffd"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, " a</s> a"),
        ({"legacy": True}, " a</s> a"),
        ({"legacy": False}, " a</s>a"),
        ({"add_prefix_space": False}, "a</s>a"),
    ],
)
def test_the_keys_that_say_where_llama_has_a_space(serve, keys, expected):
    client, _ = serve(*CASES["llama2"], {"tokenizer_class": "LlamaTokenizer", **keys})
    assert client.detokenize(client.tokenize("a</s>a").tokens).text == f"<s>{expected}"
