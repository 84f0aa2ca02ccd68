"""Which bytes of the output are the caller's, and which a `generation` block's."""

import random
import re

import pytest

from tests.jinja import random_templates
from tests.jinja.harness import Refused

DATA = {"text": " a<é>b ", "role": "user", "tool": {"name": 'x"\n', "size": [1, None]}}


@pytest.mark.parametrize(
    ("template", "marked"),
    [
        ("[{{ text }}]{{ end }}", "[« a<é>b »]</s>"),
        ("{{ ('[' + text | trim + end)[2:-1] }}", "«<é>b»</s"),
        ("{{ (text ~ end ~ text).split('b') | join('|') }}", "« a<é>»|« »</s>« a<é>»|« »"),
        ("{{ text | replace('é', end) }}", "« a<»</s>«>b »"),
        ("{{ end | replace('s', text) }}", "</« a<é>b »>"),
        ("{{ tool | tojson }}", '{"«name»": "«x\\"\\n»", "«size»": [1, null]}'),
        ("{{ text | tojson(ensure_ascii=true) }}", '"« a<\\u00e9>b »"'),
        ("{{ [text, end] }}", "['« a<é>b »', '</s>']"),
        ("{{ text | upper | e }}", "« A&lt;É&gt;B »"),
        ("{{ text ~ text }}", "« a<é>b  a<é>b »"),
        ("{{ (text ~ '%s') % end }}", "« a<é>b »</s>"),
        ("{{ strftime_now(text) }}", "« a<é>b »"),
        ("{% macro f(a) %}({{ a }}){% endmacro %}{{ f(text[1]) * 2 }}", "(«a»)(«a»)"),
        ("<|{{ role }}|>{{ role[1:] }}", "<|user|>ser"),
    ],
)
def test_the_callers_bytes(runner, template, marked):
    assert runner.mark(template, DATA, trusted={"end": "</s>"}, words=["user"]) == marked


def test_the_caller_cannot_replace_a_trusted_variable(runner):
    assert runner.mark("{{ end }}", {"end": "mine"}, trusted={"end": "</s>"}) == "</s>"


def test_random_expressions_keep_each_letters_origin(runner):
    rng = random.Random(3)
    theirs = set(random_templates.CALLERS_LETTERS)
    seen = 0

    for _ in range(1000):
        template = f"{{{{ {random_templates.expression(rng, 'S')} }}}}"
        try:
            parts = re.split("[«»]", runner.mark(template, random_templates.DATA))
        except Refused:
            continue
        assert not set("".join(parts[::2])) & theirs, template
        assert not set("".join(parts[1::2])) & set("yYzZéÉ"), template
        seen += len(parts) > 1
    assert seen > 200


def test_generation_blocks(runner):
    template = (
        "{% macro turn(text) %} A:{% generation %}{{ text }}. {% endgeneration %}{% endmacro %}"
        "é{% generation %}a{% endgeneration %}b{{ turn(text) | trim }}"
    )
    assert runner.mark(template, {"text": "c"}, spans="generated") == "é«a»bA:«c.»"
    assert runner.mark(template, {"text": "c"}) == "éabA:«c»."
