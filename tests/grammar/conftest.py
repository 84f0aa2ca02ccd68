"""Runs the program that shows the masks of a rule."""

import json
import random
import subprocess

import pytest

from tests.support.bpe import END_TOKEN
from tests.support.daemon import BUILD, PATIENCE
from tests.support.large_vocabulary import describe, make_tokens

SPECIALS = (END_TOKEN, "<|call|>", "<|other|>")


class Masks:
    def __init__(self, folder):
        # Long plain tokens, and ones that run from a string into what follows it.
        extra = [b"ab" * 8, b"a" * 32, b"a" * 33, b"c" * 90, b'ddd"', b"</think>", b"k>\n", b"\\u"]
        tokens = list(dict.fromkeys([*make_tokens(2000), *extra]))
        self.ids = {token: id for id, token in enumerate(tokens)}
        self.specials = {token: id for id, token in enumerate(SPECIALS, len(tokens))}
        self._sizes = {}
        for token in tokens:
            self._sizes.setdefault(token[0], set()).add(len(token))
        self._pick = random.Random(0)

        (folder / "tokenizer.json").write_text(json.dumps(describe(tokens, SPECIALS)))
        command = [BUILD / "tests/grammar_runner", folder, str(self.specials[END_TOKEN])]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def spell(self, text):
        """In one of the ways that the vocabulary has, and most often in long tokens."""
        data, ids, at = text.encode(), [], 0
        while at < len(data):
            starts = {data[at : at + size] for size in self._sizes[data[at]]}
            fitting = sorted(starts & self.ids.keys())
            token = fitting[-1] if self._pick.random() < 0.7 else self._pick.choice(fitting)
            ids.append(self.ids[token])
            at += len(token)
        return ids

    def judge(self, rule, replies):
        """A verdict for each reply, which is a text or ids; or else why the rule was refused."""
        replies = [self.spell(reply) if isinstance(reply, str) else reply for reply in replies]
        self.process.stdin.write(json.dumps({"rule": rule, "replies": replies}).encode() + b"\n")
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def accepted(self, rule, texts):
        verdicts = self.judge(rule, texts)
        assert isinstance(verdicts, list), verdicts
        return [text for text, verdict in zip(texts, verdicts, strict=True) if verdict == "whole"]


@pytest.fixture(scope="session")
def masks(tmp_path_factory):
    running = Masks(tmp_path_factory.mktemp("masks"))
    with running.process:
        yield running
        running.process.stdin.close()
        assert running.process.wait(PATIENCE) == 0
