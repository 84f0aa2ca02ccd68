"""Regular expressions, held to `re`, and the rules that a chat puts together."""

import itertools
import json
import random
import re

import pytest

from tests.support.bpe import END_TOKEN
from tests.support.schemas import BOOLEAN, strict, string


def rule(kind, text="", **more):
    return {"kind": kind, "text": text, **more}


def sequence(*parts):
    return rule("sequence", parts=parts)


# ---- Regular expressions ----

TEXTS = ["".join(each) for size in range(4) for each in itertools.product("ab1é\n", repeat=size)]
ATOMS = ["a", "b", "é", "1", ".", r"\n", r"\d", r"\D", r"\W", r"\S", "[ab]", "[^a]", "[a-é]", "()"]
REPEATS = ["", "", "", "*", "+", "?", "{2}", "{1,2}", "{2,}", "{,1}", "*?"]


def draw_regex(pick, depth=2):
    def piece():
        atom = f"({draw_regex(pick, depth - 1)})" if pick.random() < 0.15 * depth else None
        return (atom or pick.choice(ATOMS)) + pick.choice(REPEATS)

    branches = ["".join(piece() for _ in range(pick.randint(1, 3))) for _ in range(2)]
    return "|".join(branches[: pick.randint(1, 2)])


def test_a_regex_passes_what_re_matches(masks):
    pick = random.Random(0)
    replies = [masks.spell(text) for text in TEXTS]
    for regex in (draw_regex(pick) for _ in range(100)):
        verdicts = masks.judge(rule("regex", regex), replies)
        passed = [text for text, each in zip(TEXTS, verdicts, strict=True) if each == "whole"]
        assert passed == [text for text in TEXTS if re.fullmatch(regex, text)], regex


def test_a_pattern_passes_what_re_finds_within_the_lengths(masks):
    pick = random.Random(1)
    texts = [text for text in TEXTS if not text.endswith("\n")]  # before which Python's $ matches
    replies = [masks.spell(json.dumps(text)) for text in texts]
    for _ in range(60):
        regex = pick.choice(["", "^", "(^|b)"]) + draw_regex(pick) + pick.choice(["", "$"])
        least, most = sorted(pick.choices(range(4), k=2))
        schema = json.dumps(string(pattern=regex, minLength=least, maxLength=most))
        expected = [text for text in texts if re.search(regex, text) and least <= len(text) <= most]
        verdicts = masks.judge(rule("schema", schema), replies)

        if isinstance(verdicts, str):
            assert (verdicts, expected) == ("no reply could satisfy the constraint", []), schema
        else:
            passed = [text for text, each in zip(texts, verdicts, strict=True) if each == "whole"]
            assert passed == expected, schema


@pytest.mark.parametrize(
    ("regex", "passing", "failing"),
    [
        (r"\w", ["_"], ["é"]),
        (r"\W", ["—"], ["é", "٣"]),
        (r"[^\s\d]", ["é"], ["\xa0", "\ufeff", "٣"]),
        (r"\p{Lu}\p{L}\P{N}", ["Ж你-"], ["жaa", "Aa٣"]),
        (r"[\u07ff-\u0800\U0010ffff]", ["\u07ff", "\u0800", "\U0010ffff"], ["\u07fe", "\u0801"]),
        ("a{300}c{200,400}", ["a" * 300 + "c" * n for n in (200, 400)], ["a" * 299 + "c" * 200]),
        ("c{,400}", ["c" * 400], ["c" * 401, "c" * 450]),
        ("(a?){5000}b", ["aab"], ["aa"]),
    ],
)
def test_classes_and_long_counts(masks, regex, passing, failing):
    assert masks.accepted(rule("regex", regex), passing + failing) == passing


def test_no_token_passes_that_would_break_a_character(masks):
    broken = [b"\x80", b"\xc0", b"\xc3a", b"\xe0\x9f", b"\xed\xa0", b"\xf4\x90", b"\xf5"]
    replies = [[masks.ids[bytes([byte])] for byte in data] for data in broken]
    assert masks.judge(rule("regex", ".*"), replies) == [len(data) - 1 for data in broken]


@pytest.mark.parametrize(
    ("regex", "words"),
    [
        ("é(?<!a)", "a lookahead or a lookbehind is not supported, at character 2"),
        (r"(a)\1", "a backreference"),
        (r"\bword", "a word boundary"),
        ("(?i)a", "a flag"),
        ("a*+", "a possessive repeat"),
        ("a^b", "^ and $ are supported only at the two ends"),
        ("(a$)*", "a repeat of ^ or $"),
        ("[[:alpha:]]", "a POSIX class"),
        (r"\p{Greek}", "only with a general category"),
        ("*a", "there is nothing to repeat"),
        ("a{3,2}", "a count does not run from low to high"),
        ("[b-a]", "a range does not run from low to high"),
        ("[a", "a bracket is not closed"),
        ("a)", "a parenthesis closes no group"),
        ("a\\", "a backslash has nothing after it"),
        (r"\q", "an escape is unknown"),
        (r"\u12", "no valid character code"),
        (r"[^\x00-\U0010ffff]", "no reply could satisfy"),
        pytest.param("(" * 65 + ")" * 65, "nest more than 64 deep", id="deep"),
        pytest.param("a" * 65537, "the limit is 65,536", id="long"),
        pytest.param("a|" * 1000, "more than 1,000 alternatives", id="wide"),
    ],
)
def test_a_refusal_names_its_cause(masks, regex, words):
    assert words in masks.judge(rule("regex", regex), [""])


# ---- Composed rules ----

ANSWER = rule("schema", json.dumps(strict(ok=BOOLEAN)))


def test_free_text_runs_to_the_first_marker(masks):
    reasoned = sequence(rule("free", "</think>"), rule("marker", "</think>"), rule("space"), ANSWER)
    passing = ['a "b" <</thin</think>\n\n{"ok": true}', '</think>{"ok":false}']
    failing = ['a</think>b</think>{"ok":true}', '{"ok":true}', '</think>\n\n\n{"ok":true}']

    assert masks.accepted(reasoned, passing + failing) == passing


def test_a_special_marker_is_its_token_and_never_its_text(masks):
    call, other, end = ([masks.specials[name]] for name in ("<|call|>", "<|other|>", END_TOKEN))
    calls = rule("repeat", parts=[rule("marker", "<|call|>"), ANSWER], min=1, max=2)
    whole = sequence(rule("free", "<|call|>"), calls)
    answer = masks.spell('{"ok":true}')
    replies = [other + call + answer, (call + answer) * 2, (call + answer) * 3, end, call + call]

    assert masks.judge(whole, replies) == ["whole", "whole", 2 * (1 + len(answer)), 0, 1]
    assert masks.accepted(whole, ['<|call|>{"ok":true}']) == []
    assert masks.judge(rule("schema", "{}"), [masks.spell('"') + other]) == [1]


def test_alternatives_may_begin_alike(masks):
    call = sequence(rule("literal", '{"name": "f", "parameters": '), ANSWER, rule("literal", "}"))
    passing = ['{"ok":true}', '{"name": "f", "parameters": {"ok": false}}']

    either = rule("any_of", parts=[call, ANSWER])
    assert masks.accepted(either, [*passing, '{"name": "f"}']) == passing
