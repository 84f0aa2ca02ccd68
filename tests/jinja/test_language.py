"""The subset against jinja2, and its messages."""

import random

import pytest

from tests.jinja import cases, random_templates
from tests.jinja.harness import Refused, expected


def agrees(runner, template, data):
    """Returns whether the template renders."""
    try:
        wanted = expected(template, data)
    except Exception:
        with pytest.raises(Refused):
            runner.render(template, data)
        return False
    assert runner.render(template, data) == wanted, template
    return True


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@pytest.mark.parametrize("template", cases.TEMPLATES, ids=range(len(cases.TEMPLATES)))
def test_a_case(runner, template):
    renders = agrees(runner, template, cases.DATA)
    assert renders or len(template) < 70, "a case that fails should test one thing"


def test_random_expressions(runner):
    rng = random.Random(1)
    templates = [f"{{{{ [{random_templates.expression(rng)}] }}}}" for _ in range(400)]
    assert sum(agrees(runner, template, random_templates.DATA) for template in templates) > 300


def test_random_white_space(runner):
    rng = random.Random(2)
    assert sum(agrees(runner, random_templates.layout(rng), {}) for _ in range(400)) > 300


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("{% include 'other' %}", "the tag 'include'"),
        ("{% call f() %}{% endcall %}", "the tag 'call'"),
        ("{% for a in b recursive %}{% endfor %}", "a recursive loop"),
        ("{{ 1 | wordwrap }}", "the filter 'wordwrap'"),
        ("{% if 1 %}{{ 1 | from_json }}{% endif %}", "the filter 'from_json'"),
        ("{{ [1] | map('urlize') }}", "the filter 'urlize'"),
        ("{{ 1 is escaped }}", "the test 'escaped'"),
        ("{{ 'a'.zfill(3) }}", "the method 'zfill' of a string"),
        ("{{ [].append(3) }}", "the method 'append' of a list"),
        ("{{ joiner() }}", "'joiner'"),
        ("{{ range(*[1]) }}", "unpacking arguments with '*'"),
        ("{% macro f() %}{{ kwargs }}{% endmacro %}", "a macro's 'kwargs'"),
        ("{{ '%x' % 1 }}", "the conversion '%x'"),
        ("{{ '{:>3}'.format(1) }}", "the field '{:>3}'"),
        ("{{ 2 ** 64 }}", "an integer of more than 64 bits"),
        ("{{ 18446744073709551616 }}", "an integer of more than 64 bits"),
        ("{{ [1] | select }}", "printing a generator"),
    ],
)
def test_what_is_lacking_is_refused_by_name(runner, template, name):
    with pytest.raises(Refused) as refusal:
        runner.render(template)
    assert refusal.value.status == "unsupported"
    assert str(refusal.value) == f"line 1: {name} is not supported"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("a\n{# b\n#}{{ 'c\n' +\ntools.d }}", "line 5: 'tools' is undefined"),
        ("\n{{ 'a' + none }}", "line 2: '+' does not work on a string and none"),
        ("{% if 1 %}\n{% endfor %}", "line 2: expected 'endif', but found 'endfor'"),
        ("{% for a in b %}\na", "line 2: expected 'endfor', but the template ends"),
        ("{{ raise_exception('Roles must ' ~ 'alternate') }}", "Roles must alternate"),
    ],
)
def test_a_mistake_is_explained(runner, template, message):
    with pytest.raises(Refused) as refusal:
        runner.render(template)
    assert (refusal.value.status, str(refusal.value)) == ("invalid_argument", message)
