"""Text in and out of the daemon, against Hugging Face's `tokenizers`."""

import json
import random
import string

import numpy as np
import pytest

import tensord
from tests.support.bpe import END_TOKEN, added_token, byte_level, spell
from tests.support.checkpoints import make_checkpoint
from tests.support.daemon import failed_start
from tests.support.process import CPU_ROUNDING, cpu_seconds
from tests.support.reference import Reference
from tests.support.texts import AWKWARD, FIELDS, assert_same_as_peer, random_texts

# Each is the content of an added token, and the flags that it has.
ADDED = {
    "<plain>": {},
    "<plain>er": {},
    "<left>": {"lstrip": True, "special": True},
    "<right>": {"rstrip": True},
    "<both>": {"lstrip": True, "rstrip": True, "normalized": True},
    "mill": {"single_word": True, "normalized": True},
    "two words": {"normalized": True},
    "ds<": {},
    "é🙂": {},
}


def add_tokens(description):
    vocabulary = description["model"]["vocab"]
    next_id = len(vocabulary)
    for content, flags in ADDED.items():
        entry = added_token(content, vocabulary.get(content, next_id), **flags)
        description["added_tokens"].append(entry)
        next_id += content not in vocabulary


@pytest.fixture
def serve(tmp_path, start_daemon):
    """Makes a checkpoint in tmp_path / "model", and returns a client of a daemon that serves it."""
    clients = []

    def start(**options):
        folder = make_checkpoint(tmp_path / "model", **options)
        clients.append(start_daemon("--model", folder, "--dtype", "f32").client())
        return clients[-1]

    yield start
    for each in clients:
        each.close()


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("special", [True, False])
def test_any_text_gives_the_same_tokens(client, tiny_checkpoint, field, special):
    texts = AWKWARD + random_texts(1500)
    assert_same_as_peer(client, tiny_checkpoint / "tokenizer.json", texts, field, special)


def test_text_comes_back_byte_for_byte(client):
    for text in AWKWARD + random_texts(300):
        assert client.detokenize(client.tokenize(text).tokens).text == text


def test_offsets_count_code_points(client):
    result = client.tokenize("a\U00020000" + END_TOKEN)
    assert result.offsets == [(0, 1), *[(1, 2)] * 4, (2, 15)]


def test_broken_characters_decode_as_in_python(client, tiny_checkpoint):
    vocabulary = json.loads((tiny_checkpoint / "tokenizer.json").read_bytes())["model"]["vocab"]
    text = "é한🙂a"
    pieces = list(zip(text.encode(), spell(text), strict=True))
    generator = random.Random(0)
    for _ in range(300):
        chosen = generator.choices(pieces, k=generator.randint(1, 8))
        expected = bytes(byte for byte, _ in chosen).decode(errors="replace")
        assert client.detokenize([vocabulary[piece] for _, piece in chosen]).text == expected


def test_text_that_is_not_utf8_is_refused(client):
    with pytest.raises(tensord.Error, match="invalid_argument: .*UTF-8"):
        client.call("tokenize", text=b"caf\xe9")
    assert client.tokenize("café").tokens


@pytest.mark.parametrize("form", ["pairs", "strings", "files"])
@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("add_prefix_space", [False, True])
def test_added_tokens_in_every_form_of_file(serve, tmp_path, form, field, add_prefix_space):
    def edit(description):
        add_tokens(description)
        description["pre_tokenizer"] = byte_level(add_prefix_space=add_prefix_space)

    client = serve(tokenizer=form, edit_tokenizer=edit, padding=len(ADDED))
    peer = make_checkpoint(tmp_path / "peer", edit_tokenizer=edit) / "tokenizer.json"
    texts = AWKWARD + [f"a  {content}  b" for content in ADDED] + random_texts(400, ADDED)
    assert_same_as_peer(client, peer, texts, field)
    assert_same_as_peer(client, peer, texts, field, special=False)


def test_an_added_token_decodes_to_its_content(serve):
    client = serve(edit_tokenizer=add_tokens, padding=len(ADDED))
    for content in ADDED:
        (token,) = client.tokenize(content).tokens
        assert client.detokenize([token]).text == content


TEXT_ALONE = {"Sequence": {"id": "A", "type_id": 0}}
HONOURED = {
    "no regex": {"pre_tokenizer": byte_level(use_regex=False)},
    "trimmed offsets": {"post_processor": byte_level(trim_offsets=True)},
    "trimmed offsets and a prefix space": {
        "pre_tokenizer": byte_level(add_prefix_space=True),
        "post_processor": byte_level(trim_offsets=True, add_prefix_space=True),
    },
    "sequences": {
        "normalizer": {"type": "Sequence", "normalizers": []},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [byte_level()]},
    },
    "a template that adds nothing": {
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [TEXT_ALONE],
            "pair": [TEXT_ALONE, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {},
        }
    },
}


@pytest.mark.parametrize("field", FIELDS)
@pytest.mark.parametrize("name", HONOURED)
def test_settings_are_honoured(serve, tmp_path, name, field):
    def edit(description):
        add_tokens(description)
        description.update(HONOURED[name])

    client = serve(edit_tokenizer=edit, padding=len(ADDED))
    texts = AWKWARD + random_texts(400, ADDED)
    assert_same_as_peer(client, tmp_path / "model/tokenizer.json", texts, field)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"pre_tokenizer": {"type": "UnicodeScripts"}}, "pre_tokenizer UnicodeScripts"),
        ({"normalizer": {"type": "ByteLevel"}}, "normalizer ByteLevel"),
        ({"model": {"type": "WordLevel", "vocab": {"a": 0}}}, "model WordLevel"),
        (None, "no tokenizer"),
    ],
)
def test_without_a_usable_tokenizer_ids_still_work(serve, tmp_path, changes, cause):
    client = serve(tokenizer=changes and "pairs", edit_tokenizer=lambda each: each.update(changes))
    for call in (client.tokenize, client.generate, client.score):
        with pytest.raises(tensord.Error, match=cause):
            call("some text")
    with pytest.raises(tensord.Error, match=cause):
        client.detokenize([1])

    ids = [5, 99, 300, 7]
    reference = Reference(tmp_path / "model")
    np.testing.assert_allclose(
        client.score(ids).logprobs[1:], reference.token_logprobs(ids), atol=2e-3
    )
    reply = client.generate(ids, max_tokens=6, temperature=0, ignore_eos=True)
    assert reply.tokens == reference.greedy(ids, 6)


def test_a_broken_tokenizer_stops_the_start(tmp_path):
    file = make_checkpoint(tmp_path) / "tokenizer.json"
    file.write_bytes(file.read_bytes()[:1000])
    assert f"{file}: " in failed_start("--model", tmp_path)


def test_the_end_token_comes_from_the_checkpoint(serve):
    client = serve(config={"vocab_size": 50300, "eos_token_id": 0, "n_layer": 1})
    assert client.tokenize(END_TOKEN).tokens == [0]

    word = client.generate("a", max_tokens=3, logit_bias={50256: 100})
    assert (word.tokens, word.finish_reason) == ([50256] * 3, "length")
    assert word.text.replace(" ", "").isalpha()

    end = client.generate("a", max_tokens=3, logit_bias={0: 100})
    assert (end.tokens, end.text, end.finish_reason) == ([0], "", "eos")


@pytest.mark.parametrize("letters", ["a", string.ascii_lowercase])
def test_a_word_of_a_million_letters(daemon, client, tiny_checkpoint, letters):
    word = "".join(random.Random(0).choices(letters, k=1_000_000))
    assert_same_as_peer(client, tiny_checkpoint / "tokenizer.json", [word], "tokens")

    def work(texts):
        before = cpu_seconds(daemon)
        for text in texts:
            client.tokenize(text)
        return cpu_seconds(daemon) - before

    # In quadratic time, the word would take fifty times as long as its fiftieths together.
    pieces = [word[start : start + 20_000] for start in range(0, len(word), 20_000)]
    assert work([word]) < 10 * (work(pieces) + 2 * CPU_ROUNDING)
