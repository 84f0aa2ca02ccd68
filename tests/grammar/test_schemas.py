"""A schema's masks, held to jsonschema: they let every valid document through, and no other."""

import decimal
import json
import math
import random
import re

import pytest

from tests.grammar.documents import BOUNDS, valid_values
from tests.support.schemas import (
    BOOLEAN,
    NULL,
    SCHEMAS,
    array,
    integer,
    loose,
    number,
    ref,
    strict,
    string,
    validator_for,
)

STYLES = [{}, {"separators": (",", ":")}, {"indent": 2}, {"indent": "\t"}]


def rule(schema):
    return {"kind": "schema", "text": schema if isinstance(schema, str) else json.dumps(schema)}


def in_full(digits):
    return format(decimal.Decimal(digits), "f")


def written(value, style):
    """As Python writes it, but with no exponents."""
    text = json.dumps(value, ensure_ascii=False, **style)
    number_or_string = r'"(?:\\.|[^"\\])*"|(-?[\d.]+e[-+]\d+)'
    return re.sub(number_or_string, lambda found: in_full(found[1]) if found[1] else found[0], text)


def is_valid(validator, text):
    try:
        return validator.is_valid(json.loads(text))
    except json.JSONDecodeError:
        return False


def mutate(text, pick):
    at = pick.randrange(len(text))
    inserted = pick.choice(["", "", text[at] * 2, *'019-.:,"\\ax}]', "null", '"x":1,'])
    return text[:at] + inserted + text[at + pick.choice([0, 1, 1, 2, 7]) :]


@pytest.mark.parametrize("name", SCHEMAS)
def test_valid_documents_pass_and_their_invalid_neighbours_do_not(masks, name):
    validator = validator_for(SCHEMAS[name])
    texts = [written(v, style) for v in valid_values(validator, name, 10) for style in STYLES]
    pick = random.Random(name)
    neighbours = [mutate(pick.choice(texts), pick) for _ in range(80)]

    assert masks.accepted(rule(SCHEMAS[name]), texts) == texts
    passed = masks.accepted(rule(SCHEMAS[name]), neighbours)
    assert [text for text in passed if not is_valid(validator, text)] == []
    assert len(passed) < len(neighbours)


@pytest.mark.parametrize("kind", ["integer", "number"])
def test_a_number_passes_exactly_if_it_is_within_its_bounds(masks, kind):
    pick = random.Random(kind)
    marks = [0, 1, 9, 10, 99, 100, 1234, 0.1, 0.5, 2.675, 999.999, 1e-7, 2**53 - 1, 10**15]
    for _ in range(60):
        bounds = {key: pick.choice(marks) * pick.choice([1, -1]) for key in pick.sample(BOUNDS, 2)}
        near = [mark + step for mark in [0, *bounds.values()] for step in (-10, -1, 0, 1, 10)]
        values = {math.floor(value) for value in near}
        if kind == "number":
            values |= {*near, *(math.nextafter(v, to) for v in near for to in (-1e30, 1e30))}
        texts = [in_full(repr(value)) for value in values if abs(value) > 1e-3 or value == 0]
        schema = {"type": kind, **bounds}
        expected = [text for text in texts if is_valid(validator_for(schema), text)]
        verdicts = masks.judge(rule(schema), texts)

        if isinstance(verdicts, str):
            assert (verdicts, expected) == ("no reply could satisfy the constraint", []), schema
        else:
            assert masks.accepted(rule(schema), texts) == expected, schema


# The schema, what passes, and what does not.
SPELLINGS = [
    (
        string(maxLength=2),
        [r'"\ud83d\uDE42é"', r'"\u00e9\/"', r'"\u0000\b"'],
        [r'"\ud83d"', r'"\ude42a"', r'"\x"', '"\t"', r'"\u00e9\u00e9a"', ' ""', '"" '],
    ),
    (
        number(),
        ["-0.0", "1e-05", "2.5E+299", "9223372036854775807", "0." + "1" * 20],
        ["01", "1.", ".5", "+1", "1e999", "1" * 20, "0." + "1" * 21, "NaN"],
    ),
    (integer(), ["0", "-9223372036854775808"], ["-0", "1.0", "1e2", "9223372036854775808"]),
    (number(exclusiveMaximum=1), ["0.9999999999999999"], ["0.99999999999999999999", "1"]),
    (number(multipleOf=1, minimum=0), ["3"], ["3.5"]),
    (array(NULL), ["[\n" + " " * 40 + "]"], ["[\n" + " " * 41 + "]", "[  ]", "[\n\n]", "[null ,"]),
    (
        loose(é=NULL) | {"additionalProperties": BOOLEAN},
        ['{"é":null,"éa":true,"":false}', r'{"\u00e8":true}'],
        ['{"é":true}', r'{"\u00e9":true}', '{"é":null,"é":null}'],
    ),
    (loose(a=NULL), ["{}"], ['{"b":null}']),
    (array([NULL], additionalItems=BOOLEAN), ["[null,true]"], ["[true]", "[null,null]"]),
    (string(format="date"), ['"2400-02-29"'], ['"1900-02-29"', '"2023-04-31"', '"0000-01-01"']),
    (string(format="password", maxLength=1), ['"x"'], ['"xy"']),
    (integer(format="int32", title="n", **{"x-order": {"not": 1}}), ["7"], ["x"]),
    ({"enum": [1, 2.0, "a"], "allOf": [{"enum": [2, "a", "b"]}]}, ["2.0", '"a"'], ["1", '"b"']),
    ("true", ["[{}]"], ["x"]),
]


@pytest.mark.parametrize(("schema", "passing", "failing"), SPELLINGS)
def test_how_values_are_written(masks, schema, passing, failing):
    assert masks.accepted(rule(schema), passing + failing) == passing


def test_a_token_is_masked_as_soon_as_nothing_could_follow_it(masks):
    def bytewise(text):
        return [masks.ids[bytes([byte])] for byte in text.encode()]

    too_long = rule(string(pattern="^(a|bccc)+$", maxLength=5))
    assert masks.judge(too_long, [bytewise('"ab'), bytewise('"aab')]) == ["unfinished", 3]
    assert masks.judge(rule(SCHEMAS["a branch with no way out"]), [bytewise("{")]) == [0]


def test_a_long_reply_outlasts_the_states_that_are_kept(masks):
    """Each byte leads to a new state, and there are more than an automaton can number."""
    schema = strict(a=array(string(pattern="^(é{200}){170}$")))
    text = '{"a":["' + "é" * 34000 + '"]}'
    assert masks.accepted(rule(schema), [text, text.replace("é", "", 1)]) == [text]


def test_a_text_with_countless_readings_still_passes(masks):
    twins = {"anyOf": [array({"$ref": "#"}), array({"$ref": "#"}, maxItems=9)]}
    assert masks.accepted(rule(twins), ["[" * 30 + "]" * 30]) != []


def nested(depth):
    return array(nested(depth - 1)) if depth else NULL


def doubling(count):
    """Each definition holds the next twice."""
    definitions = {str(n): {"allOf": [ref(str(n + 1))] * 2} for n in range(count)}
    return ref("0") | {"$defs": definitions | {str(count): NULL}}


def chain(count):
    definitions = {str(n): array(ref(str(n + 1))) for n in range(count)}
    return ref("0") | {"$defs": definitions | {str(count): NULL}}


NEVER_ENFORCED = ["not", "if", "contains", "patternProperties", "dependentRequired"]
NEVER_ENFORCED += ["unevaluatedProperties", "$dynamicRef"]
REFUSALS = [
    *(({keyword: {}}, f"{keyword} is not supported") for keyword in NEVER_ENFORCED),
    (strict(a=array({"not": NULL})), "not is not supported (in #/properties/a/items)"),
    (array(NULL, uniqueItems=True), "uniqueItems is not supported"),
    (integer(multipleOf=5), "multipleOf is not supported"),
    (string(format="phone"), "format 'phone' is not supported. Give a pattern, or one of date"),
    (string(format="date", pattern="^2"), "format is not supported beside a pattern"),
    (string(enum=["a"], pattern="b"), "pattern is not supported beside enum or const"),
    (strict(a=string(pattern="(?=a)")), "pattern: a lookahead or a lookbehind is not supported"),
    (strict(a=string(pattern="a(")), "not closed, at character 2 (in #/properties/a)"),
    ({"oneOf": [integer(), number()]}, "oneOf is supported only if"),
    ({"oneOf": [{"const": 1}, {"const": 1.0}]}, "oneOf is supported only if"),
    ({"oneOf": [{"properties": {"k": {"const": k}}} for k in "ab"]}, "oneOf is supported only"),
    ({"type": "object", "minProperties": 2}, "minProperties is supported only up to 1"),
    (loose(a=NULL, b=NULL) | {"maxProperties": 1}, "maxProperties is not supported"),
    (loose(a=NULL) | {"propertyNames": string()}, "propertyNames is not supported beside"),
    ({"$ref": "other.json"}, "$ref 'other.json' is not supported"),
    (ref("gone"), "$ref '#/$defs/gone' points to no schema"),
    ({"$ref": "#"}, "$ref leads in a circle"),
    ({"type": "str"}, "type must be null, boolean"),
    (string(maxLength=-1), "maxLength must be an integer of 0 or more"),
    (loose(a="string"), "properties must be an object of schemas"),
    (loose(a=string(required=True)), "required must be a list of strings (in #/properties/a)"),
    ("{'type': 'object'}", "it is not JSON"),
    ({"name": "n", "strict": True, "schema": NULL}, "Give only the value of its key 'schema'"),
    ("[]", "it must be an object"),
    ("false", "no reply could satisfy"),
    (integer(minimum=0.2, maximum=0.8), "no reply could satisfy"),
    (strict(next={"$ref": "#"}), "no reply could satisfy"),
    (string(pattern="^a{3}$", maxLength=2), "no reply could satisfy"),
    (string(description="x" * 262144), "the limit is 262,144"),
    (nested(128), "it nests more than 128 deep"),
    (chain(128), "its values nest more than 128 deep"),
    (loose(**{str(n): {} for n in range(1001)}), "an object has more than 1,000 properties"),
    (loose(**{"x" * 1025: {}}), "a property's name has more than 1,024 bytes"),
    ({"anyOf": [NULL] * 1001}, "anyOf has more than 1,000 branches"),
    ({"allOf": [NULL] * 17}, "more than 16 schemas apply"),
    (doubling(28), "it is too complex"),
    ({"allOf": [{"anyOf": [{"minimum": n} for n in range(30)]}] * 8}, "it is too complex"),
]


@pytest.mark.parametrize(("schema", "words"), REFUSALS, ids=[words for _, words in REFUSALS])
def test_a_refusal_names_its_cause(masks, schema, words):
    assert words in masks.judge(rule(schema), [""])


def test_schemas_at_the_limits_work(masks):
    wide = loose(**{f"p{n}": integer(minimum=n) for n in range(1000)})
    cities = {"enum": [f"city {n}" for n in range(15000)]}

    assert masks.accepted(rule(nested(127)), ["[" * 127 + "null" + "]" * 127]) != []
    assert masks.accepted(rule(wide), ['{"p0":0,"p999":999}', '{"p999":9}']) == [
        '{"p0":0,"p999":999}'
    ]
    assert masks.accepted(rule(cities), ['"city 14999"', '"city 15000"']) == ['"city 14999"']
