"""The files beside a tokenizer. tests/oracle holds random ones against transformers itself."""

import json

import pytest

import tensord
from tests.support.bpe import END_TOKEN, added_token
from tests.support.checkpoints import make_checkpoint
from tests.support.http import HTTP, Http
from tests.support.token_settings import write_settings

END = 600  # the id of END_TOKEN, and the last of the tokenizer's own
BANG = 0  # "!"
FORMS = ["pairs", "files"]


@pytest.fixture
def serve(tmp_path, start_daemon):
    clients = []

    def start(files, form="pairs", **options):
        folder = make_checkpoint(tmp_path, tokenizer=form, padding=4, **options)
        (folder / "tokenizer_config.json").unlink(missing_ok=True)
        clients.append(start_daemon("--model", write_settings(folder, files)).client())
        return clients[-1]

    yield start
    for each in clients:
        each.close()


SEP = {"content": "<sep>", "special": True}
ADDS_SEP = {
    "decoder": {"tokenizer_config": {"added_tokens_decoder": {"601": SEP}}},
    "a role": {"tokenizer_config": {"pad_token": "<sep>"}},
    "a role as an object": {"tokenizer_config": {"sep_token": {"__type": "AddedToken", **SEP}}},
    "a role of the model's own": {"tokenizer_config": {"image_token": "<sep>"}},
    "a list": {"tokenizer_config": {"extra_special_tokens": ["<sep>"]}},
    "the older list": {"tokenizer_config": {"additional_special_tokens": ["<sep>"]}},
    "roles by name": {"tokenizer_config": {"extra_special_tokens": {"image_token": "<sep>"}}},
    "the map": {"special_tokens_map": {"mask_token": {"content": "<sep>"}}},
    "the map's list": {"special_tokens_map": {"additional_special_tokens": ["<sep>"]}},
    "ids": {"added_tokens": {"<sep>": 601}, "special_tokens_map": {"pad_token": "<sep>"}},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ADDS_SEP)
def test_a_token_that_only_the_settings_add(serve, name, form):
    client = serve(ADDS_SEP[name], form)
    assert client.tokenize(f"!<sep>{END_TOKEN}").tokens == [BANG, 601, END]
    assert client.detokenize([601]).text == "<sep>"
    assert 601 not in client.tokenize("<sep>", special=False).tokens


def test_the_settings_change_the_flags_of_a_token(serve):
    flags = {"content": END_TOKEN, "special": True, "lstrip": True}
    client = serve({"tokenizer_config": {"added_tokens_decoder": {str(END): flags}}})
    assert client.tokenize(f"!  {END_TOKEN}").tokens == [BANG, END]


def test_added_tokens_decoder_takes_the_place_of_the_older_files(serve):
    client = serve(ADDS_SEP["decoder"] | {"added_tokens": {"<old>": 602}})
    assert client.tokenize("<sep>").tokens == [601]
    assert len(client.tokenize("<old>").tokens) > 1


def test_a_class_that_is_only_its_file_keeps_the_tokens_of_both(serve):
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "added_tokens_decoder": {"602": SEP}}
    client = serve(
        {"tokenizer_config": config},
        edit_tokenizer=lambda each: each["added_tokens"].append(added_token("<own>", 601)),
    )
    assert client.tokenize("<own><sep>").tokens == [601, 602]


@pytest.mark.parametrize("in_file", [False, True])
def test_add_prefix_space_overrules_the_file(serve, in_file):
    client = serve(
        {"tokenizer_config": {"add_prefix_space": not in_file}},
        edit_tokenizer=lambda each: each["pre_tokenizer"].update(add_prefix_space=in_file),
    )
    assert client.detokenize(client.tokenize("the").tokens).text == ("the" if in_file else " the")


def test_split_special_tokens(serve):
    client = serve({"tokenizer_config": {"split_special_tokens": True}})
    assert END not in client.tokenize(END_TOKEN).tokens


@pytest.mark.parametrize(("form", "expected"), [("files", [END, BANG, END]), ("pairs", [BANG])])
def test_add_bos_token_counts_only_without_a_tokenizer_json(serve, form, expected):
    client = serve({"tokenizer_config": {"add_bos_token": True, "add_eos_token": True}}, form)
    assert client.tokenize("!").tokens == expected


def test_fast_tokenizer_files(serve, tmp_path):
    description = json.loads((make_checkpoint(tmp_path) / "tokenizer.json").read_bytes())
    description["added_tokens"].append(added_token("<new>", 601))
    names = ["tokenizer.4.0.0.json", "tokenizer.9.0.0.json"]
    files = {"tokenizer_config": {"fast_tokenizer_files": names}, "tokenizer.4.0.0": description}
    assert serve(files).tokenize("<new>").tokens == [601]


def test_a_key_that_is_not_implemented_is_refused_by_name(serve):
    key = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"
    client = serve({"tokenizer_config": {key: True, "clean_up_tokenization_spaces": True}})
    with pytest.raises(tensord.Error, match=key):
        client.detokenize([BANG])


@pytest.mark.parametrize("file", ["tokenizer_config", "special_tokens_map"])
def test_every_end_token_of_every_file_ends_the_reply(serve, file):
    listed = list(range(20, 40))
    client = serve({file: {"eos_token": "!"}, "generation_config": {"eos_token_id": listed}})
    for token in (BANG, END, *listed):
        reply = client.generate("a", max_tokens=3, logit_bias={token: 100})
        assert (reply.tokens, reply.text, reply.finish_reason) == ([token], "", "eos")
    assert client.generate("a", max_tokens=3, logit_bias={1: 100}).finish_reason == "length"


def test_no_end_token_moves_text_offset(tmp_path, start_daemon):
    write_settings(make_checkpoint(tmp_path), {"tokenizer_config": {"eos_token": "!"}})
    options = {"max_tokens": 3, "logprobs": 0, "ignore_eos": True, "logit_bias": {BANG: 100}}
    with Http(start_daemon("--model", tmp_path, *HTTP)) as web:
        (choice,) = web.post("/v1/completions", {"prompt": "a", **options}).result["choices"]
    assert (choice["text"], choice["logprobs"]["text_offset"]) == ("", [1, 1, 1])
