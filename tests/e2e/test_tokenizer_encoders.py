"""WordPiece and Unigram, with their normalizers and splitters, against `tokenizers`."""

import json

import pytest
import tokenizers

from tests.support.bpe import CORPUS
from tests.support.checkpoints import make_checkpoint
from tests.support.encoder_tokenizers import (
    BERT,
    BERT_TOKENS,
    PRECOMPILED,
    REPLACEMENTS,
    XLM,
    XLM_TOKENS,
    bert_normalizer,
    unigram,
    wordpiece,
)
from tests.support.texts import AWKWARD, FIELDS, assert_same_as_peer, random_texts
from tests.support.token_settings import write_settings
from tests.support.tokenizer_stages import ADDED, MARK, metaspace, sequence, stage

EXTRA = [
    *ADDED,
    *BERT_TOKENS,
    *XLM_TOKENS,
    *REPLACEMENTS,
    *"İΣǅ你\u0600\u200d$—",
    MARK,
    "##",
    "\r\n",
]
TEXTS = [*AWKWARD, CORPUS, "a" * 100, "é" * 100, "a" * 101, "n't do not", *random_texts(150, EXTRA)]
PLAIN = {"tokenizer_class": "PreTrainedTokenizerFast"}
STRIP = stage("Strip", strip_left=True, strip_right=False)
NO_CUTS = {"pre_tokenizer": metaspace("first", False)}


def normalized(*normalizers):
    """Its tokens show every byte of the normalized text."""
    stages = XLM | NO_CUTS | {"normalizer": sequence("normalizers", *normalizers)}
    return unigram(stages, byte_fallback=True)


def cut_by(*splitters):
    return wordpiece(
        BERT | {"normalizer": None, "pre_tokenizer": sequence("pretokenizers", *splitters)}
    )


CASES = {
    "bert": wordpiece,
    "cased": lambda: wordpiece(BERT | {"normalizer": bert_normalizer(lowercase=False)}),
    "short words": lambda: wordpiece(max_input_chars_per_word=3, continuing_subword_prefix=""),
    "xlm": unigram,
    "bert normalizer": lambda: normalized(bert_normalizer()),
    "accents kept": lambda: normalized(
        bert_normalizer(strip_accents=False, clean_text=False, handle_chinese_chars=False)
    ),
    "albert": lambda: normalized(stage("NFKD"), stage("StripAccents"), stage("Lowercase")),
    "nmt": lambda: normalized(stage("Nmt"), STRIP, PRECOMPILED),
    "stripped": lambda: normalized(PRECOMPILED, STRIP | {"strip_right": True}),
    "words": lambda: cut_by(stage("Whitespace")),
    **{
        behavior: lambda behavior=behavior: cut_by(
            stage("WhitespaceSplit"), stage("Punctuation", behavior=behavior)
        )
        for behavior in ("Isolated", "Contiguous", "Removed")
    },
}


@pytest.fixture
def serve(tmp_path, start_daemon):
    """Returns a client of a daemon whose checkpoint has these JSON files."""
    clients = []

    def start(tokenizer_config=PLAIN, **files):
        shape = {"n_layer": 1, "n_embd": 64, "n_head": 1, "vocab_size": 1510, "eos_token_id": 2}
        make_checkpoint(tmp_path, config=shape, tokenizer=None)
        write_settings(tmp_path, {"tokenizer_config": tokenizer_config, **files})
        clients.append(start_daemon("--model", tmp_path).client())
        return clients[-1]

    yield start
    for each in clients:
        each.close()


def peer_of(description):
    return tokenizers.Tokenizer.from_str(json.dumps(description))


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("name", CASES)
def test_encoding(serve, tmp_path, name, field):
    assert_same_as_peer(serve(tokenizer=CASES[name]()), tmp_path / "tokenizer.json", TEXTS, field)


@pytest.mark.parametrize("name", ["bert", "short words", "xlm"])
def test_decoding(serve, name):
    description = CASES[name]()
    client, peer = serve(tokenizer=description), peer_of(description)
    for text in TEXTS:
        ids = peer.encode(text, add_special_tokens=False).ids
        assert client.detokenize(ids).text == peer.decode(ids, skip_special_tokens=False), ids


@pytest.mark.parametrize("name", ["bert", "stripped"])
def test_one_long_word(serve, tmp_path, name):
    """Time that grew with the square of its length would not end."""
    description = CASES[name]()
    description["model"]["max_input_chars_per_word"] = 1 << 30
    client = serve(tokenizer=description)
    short = len(client.tokenize("the" * 100).tokens), len(client.tokenize("the" * 200).tokens)
    count = len(client.tokenize("the" * 100_000).tokens)
    assert count == short[0] + 999 * (short[1] - short[0])


def test_the_oldest_files_state_no_type(serve):
    for description in (wordpiece(), unigram()):
        expected = peer_of(description).encode(CORPUS).ids
        del description["model"]["type"]
        assert serve(tokenizer=description).tokenize(CORPUS).tokens == expected


@pytest.mark.parametrize("only_list", [False, True])
@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {}),
        ({"do_lower_case": False}, {"lowercase": False}),
        ({"strip_accents": False}, {"strip_accents": False}),
        ({"tokenize_chinese_chars": False}, {"handle_chinese_chars": False}),
    ],
)
def test_the_keys_of_bert(serve, tmp_path, only_list, keys, options):
    description = wordpiece()
    del description["added_tokens"][len(BERT_TOKENS) :]
    lines = "\r\n".join(description["model"]["vocab"])
    (tmp_path / "vocab.txt").write_bytes(lines.encode("utf-8-sig"))
    files = {} if only_list else {"tokenizer": description | {"post_processor": None}}
    client = serve({"tokenizer_class": "BertTokenizer", **keys}, **files)

    peer = peer_of(description | {"normalizer": bert_normalizer(**options)})
    for text in TEXTS[:60]:
        assert client.tokenize(text).tokens == peer.encode(text).ids, text


def test_xlm_roberta_without_a_space_before_words(serve):
    config = {"tokenizer_class": "XLMRobertaTokenizer", "add_prefix_space": False}
    tokens = serve(config, tokenizer=unigram()).tokenize("the mill").tokens
    splitters = sequence("pretokenizers", stage("WhitespaceSplit"), metaspace("never", True))
    assert tokens == peer_of(unigram(XLM | {"pre_tokenizer": splitters})).encode("the mill").ids
    assert tokens != peer_of(unigram()).encode("the mill").ids


def test_sentence_transformers_can_ask_for_lower_case(serve):
    client = serve(tokenizer=unigram(), sentence_bert_config={"do_lower_case": True})
    assert client.tokenize("THE Mill").tokens == peer_of(unigram()).encode("the mill").ids


def test_the_class_of_another_kind_of_tokenizer_adds_nothing(serve):
    client = serve({"tokenizer_class": "BertTokenizer"}, tokenizer=unigram())
    assert client.tokenize("[CLS] a").tokens == peer_of(unigram()).encode("[CLS] a").ids
