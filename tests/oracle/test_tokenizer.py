"""Published tokenizers, against `tokenizers` and transformers."""

import shutil
from pathlib import Path
from pydoc_data.topics import topics

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import Daemon
from tests.support.texts import AWKWARD, FIELDS, assert_same_as_peer, every_character, random_texts

MODEL = "openai-community/gpt2"


def published(name):
    return Path(hf_hub_download(MODEL, name))


def small_model(folder, vocabulary=50257):
    return make_checkpoint(folder, config={"vocab_size": vocabulary}, tokenizer=None)


@pytest.fixture(scope="module", params=["tokenizer.json", "vocab.json merges.txt"])
def gpt2(request, tmp_path_factory, device):
    folder = small_model(tmp_path_factory.mktemp("gpt2"))
    for name in request.param.split():
        shutil.copy(published(name), folder)
    with Daemon("--model", folder, device=device) as daemon, daemon.client() as client:
        yield client


def test_a_space_before_punctuation_survives(gpt2):
    assert gpt2.tokenize("y is ?").tokens == [88, 318, 5633]
    assert gpt2.detokenize([88, 318, 5633]).text == "y is ?"


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("special", [True, False])
def test_prose_and_awkward_texts(gpt2, field, special):
    texts = [*AWKWARD, *topics.values(), *random_texts(3000)]
    assert_same_as_peer(gpt2, published("tokenizer.json"), texts, field, special)


def test_every_character_splits_the_same(gpt2):
    characters = every_character()
    texts = (
        "".join(f"{each}'s {each}\n\n{each}1" for each in characters[start : start + 500])
        for start in range(0, len(characters), 500)
    )
    assert_same_as_peer(gpt2, published("tokenizer.json"), texts, "tokens")


def test_every_token_decodes_and_encodes_the_same(gpt2):
    peer = AutoTokenizer.from_pretrained(MODEL)
    ids = list(range(50257))
    text = gpt2.detokenize(ids).text
    assert text == peer.decode(ids, clean_up_tokenization_spaces=False)
    assert_same_as_peer(gpt2, published("tokenizer.json"), [text], "tokens")


@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_a_tokenizer_that_transformers_extended(start_daemon, tmp_path, add_prefix_space):
    peer = AutoTokenizer.from_pretrained(MODEL, add_prefix_space=add_prefix_space)
    peer.add_special_tokens({"pad_token": "[PAD]"})
    peer.add_tokens(["two words", "é🙂"])
    peer.save_pretrained(small_model(tmp_path, len(peer)))
    with start_daemon("--model", tmp_path).client() as client:
        for text in AWKWARD + random_texts(500, ["[PAD]", "two words", "é🙂"]):
            expected = peer(text, return_offsets_mapping=True)
            result = client.tokenize(text)
            assert (result.tokens, result.offsets) == (expected.input_ids, expected.offset_mapping)


OTHERS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "EleutherAI/pythia-160m",
    "FacebookAI/roberta-base",
]


@pytest.mark.parametrize("model", OTHERS)
def test_the_tokenizers_of_other_families(start_daemon, tmp_path, model):
    config = {"vocab_size": 50304, "tokenizer_class": "PreTrainedTokenizerFast"}
    make_checkpoint(tmp_path, config=config, tokenizer=None)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(hf_hub_download(model, name), tmp_path)
    file = tmp_path / "tokenizer.json"
    peer = Tokenizer.from_file(str(file))
    extra = [token.content for token in peer.get_added_tokens_decoder().values()]
    texts = [*AWKWARD, *topics.values(), *random_texts(3000, extra)]
    characters = every_character()
    runs = [" 1".join(characters[at : at + 500]) for at in range(0, len(characters), 500)]
    # After a byte that SmolLM2 has no token for, the offsets of `tokenizers` are too early.
    whole = [text for text in texts if not set(text.encode()) & {4, 6, 19, 20, 22, 29, 0xF1, 0xF2}]

    with start_daemon("--model", tmp_path).client() as client:
        assert_same_as_peer(client, file, texts + runs, "tokens")
        assert_same_as_peer(client, file, whole, "offsets")
        ids = list(range(peer.get_vocab_size()))
        assert client.detokenize(ids).text == peer.decode(ids, skip_special_tokens=False)
