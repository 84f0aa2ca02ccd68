"""Random settings beside a tokenizer, against transformers."""

import random

import pytest
from transformers import AutoTokenizer

from tests.support.bpe import END_TOKEN, added_token, byte_level, write_tokenizer
from tests.support.checkpoints import make_checkpoint
from tests.support.texts import random_texts
from tests.support.token_settings import write_settings
from tests.support.tokenizer_stages import BYTE_LEVEL, SENTENCEPIECE, describe

CONTENTS = [END_TOKEN, "<a>", "<b>", "<c>", "<a>b", "mill", "two-words"]
ROLES = ["bos_token", "eos_token", "unk_token", "pad_token", "mask_token", "image_token"]
LISTS = ["additional_special_tokens", "extra_special_tokens"]
SWITCHES = ["add_prefix_space", "add_bos_token", "add_eos_token", "clean_up_tokenization_spaces"]
TEXTS = [f"a  {each}  b{each}c ." for each in CONTENTS] + random_texts(30, CONTENTS)


class Settings(random.Random):
    def some(self, items, chance=0.3):
        return [each for each in items if self.random() < chance]

    def flags(self, *more):
        names = self.some(["lstrip", "rstrip", "single_word", "normalized", *more], 0.5)
        return {name: self.random() < 0.5 for name in names}

    def token(self, **marks):
        content = self.choice(CONTENTS)
        return self.choice([content, {"content": content, **self.flags(), **marks}])

    def numbered(self):
        chosen = self.sample(CONTENTS[1:], self.randint(0, 3))
        return {content: 601 + index for index, content in enumerate(chosen)}

    def config(self, classes):
        config = {role: self.token(__type="AddedToken") for role in self.some(ROLES)}
        config |= {key: self.sample(CONTENTS, self.randint(0, 2)) for key in self.some(LISTS)}
        config |= {key: self.random() < 0.7 for key in self.some(SWITCHES)}
        config |= dict.fromkeys(self.some(["split_special_tokens"], 0.1), True)
        config |= dict.fromkeys(self.some(["bos_token", "unk_token"], 0.1))
        if self.random() < 0.1:
            config["extra_special_tokens"] = {"audio_token": self.choice(CONTENTS)}
        if self.random() < 0.5:
            config["added_tokens_decoder"] = {
                token_id: {"content": content, **self.flags("special")}
                for content, token_id in self.numbered().items()
            }
        return config | ({"tokenizer_class": name} if (name := self.choice(classes)) else {})

    def files(self, classes):
        special_map = {role: self.token() for role in self.some(ROLES)}
        special_map |= {key: self.sample(CONTENTS, 2) for key in self.some(LISTS)}
        older = {"special_tokens_map": special_map, "added_tokens": self.numbered()}
        chosen = {name: older[name] for name in self.some(older, 0.6)}
        return {"tokenizer_config": self.config(classes), **chosen}

    def add_own_tokens(self, description):
        for content, token_id in self.numbered().items():
            description["added_tokens"].append(
                added_token(content, token_id, **self.flags("special"))
            )


@pytest.mark.parametrize("seed", range(200))
def test_random_settings(start_daemon, tmp_path, seed):
    settings = Settings(seed)
    form = settings.choice(["pairs", "pairs", "files"])
    classes = [None, "GPT2Tokenizer", "GPT2TokenizerFast", "CodeGenTokenizer"]
    files = settings.files(classes + ["PreTrainedTokenizerFast"] * 2 * (form == "pairs"))
    make_checkpoint(
        tmp_path,
        config={"n_layer": 1, "n_embd": 64, "n_head": 1},
        padding=8,
        tokenizer=form,
        edit_tokenizer=settings.add_own_tokens,
    )
    peer = AutoTokenizer.from_pretrained(write_settings(tmp_path, files))

    with start_daemon("--model", tmp_path).client() as client:
        for text in TEXTS:
            ids = peer(text).input_ids
            assert client.tokenize(text).tokens == ids, (text, files)
            assert client.detokenize(ids).text == peer.decode(ids), (text, files)
            plain = peer(text, split_special_tokens=True, add_special_tokens=False).input_ids
            ours = client.tokenize(text, special=False, add_special_tokens=False).tokens
            assert ours == plain, (text, files)
        if peer.eos_token_id is not None:
            reply = client.generate([1], max_tokens=2, logit_bias={peer.eos_token_id: 100})
            assert reply.finish_reason == "eos"


LLAMA_KEYS = [
    {"legacy": False},
    {"add_prefix_space": False},
    {"legacy": False, "add_prefix_space": True},
]


@pytest.mark.parametrize(
    ("name", "style", "form", "keys"),
    [
        *(("Llama", "llama2", "pairs", keys) for keys in LLAMA_KEYS),
        *(("Llama", "mistral", "pairs", keys) for keys in [{}, {"legacy": True}, *LLAMA_KEYS]),
        ("Llama", "llama3", "pairs", {"add_prefix_space": True}),
        ("Gemma", "gemma", "pairs", {"add_prefix_space": True}),
        *(
            (name, style, form, {"add_prefix_space": adds})
            for name, style in [("Qwen2", "qwen"), ("GPTNeoX", "pythia")]
            for form in ("pairs", "files")
            for adds in (False, True)
        ),
    ],
)
def test_the_classes_of_the_families(start_daemon, tmp_path, name, style, form, keys):
    description = describe((BYTE_LEVEL | SENTENCEPIECE)[style], style in BYTE_LEVEL)
    make_checkpoint(tmp_path, config={"n_layer": 1, "vocab_size": 1520}, tokenizer=None)
    write_tokenizer(
        tmp_path,
        description | {"pre_tokenizer": byte_level()} if form == "files" else description,
        form,
    )
    write_settings(tmp_path, {"tokenizer_config": {"tokenizer_class": f"{name}Tokenizer", **keys}})
    peer = AutoTokenizer.from_pretrained(tmp_path)

    with start_daemon("--model", tmp_path).client() as client:
        for text in random_texts(300, [*peer.all_special_tokens, "two words"]):
            ids = peer(text).input_ids
            assert client.tokenize(text).tokens == ids, text
            assert client.detokenize(ids).text == peer.decode(ids), text
