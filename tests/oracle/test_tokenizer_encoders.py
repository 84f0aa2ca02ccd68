"""The published tokenizers of encoders, against `tokenizers` and transformers."""

import json
import shutil
from pydoc_data.topics import topics

import pytest
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

from tests.e2e.test_tokenizer_encoders import CASES, PLAIN
from tests.support.checkpoints import make_checkpoint
from tests.support.texts import AWKWARD, FIELDS, assert_same_as_peer, random_texts, sampled_texts
from tests.support.token_settings import write_settings

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CASED = "google-bert/bert-base-multilingual-cased"
ROBERTA = "FacebookAI/roberta-base"
XLM = "FacebookAI/xlm-roberta-base"
FILES = ["tokenizer*.json", "special_tokens_map.json", "vocab.*", "merges.txt"]

EXTRA = [
    "[CLS]",
    "[MASK]",
    " <mask>",
    "<s>",
    "<unk>",
    "##",
    "▁",
    "\r\n",
    *"İǅﬁ\ufdfa\x01\u200d\u0600ªи\u0306",
]
REPEATS = [each * count for each in "0.-a哈" for count in range(1, 25)]  # spellings tie in these
TEXTS = [*AWKWARD, *list(topics.values())[:10], *random_texts(1500, EXTRA)]


def copy_tokenizer(model, folder, name, left_out=(), **keys):
    """Gives a small decoder the tokenizer, with the class that the model's own config implies."""
    published = snapshot_download(model, allow_patterns=FILES)
    ignore = shutil.ignore_patterns("[!tsvm]*", "model*", "modules*", "sentence*", *left_out)
    shutil.copytree(published, folder, ignore=ignore, dirs_exist_ok=True)
    make_checkpoint(
        folder, config={"vocab_size": 250_112, "n_embd": 64, "n_head": 1}, tokenizer=None
    )
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    return write_settings(folder, {"tokenizer_config": config | {"tokenizer_class": name, **keys}})


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("model", [MINILM, MPNET, MULTILINGUAL, CASED, XLM])
def test_the_file(start_daemon, tmp_path, model, field):
    copy_tokenizer(model, tmp_path, "PreTrainedTokenizerFast")
    description = json.loads((tmp_path / "tokenizer.json").read_bytes())
    write_settings(tmp_path, {"tokenizer": description | {"truncation": None, "padding": None}})
    texts = [*TEXTS, *REPEATS, *sampled_texts(" a", "b"), *sampled_texts(" ª", "")]
    with start_daemon("--model", tmp_path).client() as client:
        assert_same_as_peer(client, tmp_path / "tokenizer.json", texts, field)


@pytest.mark.parametrize(
    ("model", "name", "left_out", "keys"),
    [
        (MINILM, "Bert", [], {"do_lower_case": False, "tokenize_chinese_chars": False}),
        (MINILM, "Bert", [], {"strip_accents": False, "cls_token": "[unused1]"}),
        (MINILM, "DistilBert", ["tokenizer.json"], {}),
        (CASED, "Bert", ["tokenizer.json"], {"strip_accents": True, "unk_token": "[unused2]"}),
        (MPNET, "MPNet", [], {}),
        (MPNET, "MPNet", ["tokenizer.json", "special*"], {}),
        (ROBERTA, "Roberta", [], {"add_prefix_space": True}),
        (ROBERTA, "Roberta", ["tokenizer.json"], {"trim_offsets": False}),
        (XLM, "XLMRoberta", [], {}),
        (XLM, "XLMRoberta", [], {"add_prefix_space": False}),
    ],
)
def test_the_classes(start_daemon, tmp_path, model, name, left_out, keys):
    copy_tokenizer(model, tmp_path, f"{name}Tokenizer", left_out, **keys)
    peer = AutoTokenizer.from_pretrained(tmp_path)
    with start_daemon("--model", tmp_path).client() as client:
        for text in TEXTS + REPEATS:
            expected, result = peer(text, return_offsets_mapping=True), client.tokenize(text)
            assert result.tokens == expected.input_ids, ascii(text[:200])
            assert result.offsets == expected.offset_mapping, ascii(text[:200])
            assert client.detokenize(result.tokens).text == peer.decode(result.tokens)


@pytest.mark.parametrize("name", ["bert normalizer", "accents kept", "albert", "nmt", "words"])
def test_every_character(start_daemon, tmp_path, name):
    make_checkpoint(tmp_path, config={"vocab_size": 1510}, tokenizer=None)
    write_settings(tmp_path, {"tokenizer": CASES[name](), "tokenizer_config": PLAIN})
    with start_daemon("--model", tmp_path).client() as client:
        assert_same_as_peer(client, tmp_path / "tokenizer.json", sampled_texts(" a", ""), "tokens")
