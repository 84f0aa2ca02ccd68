"""A template is untrusted, and a long chat must still cost only what its length does."""

import pytest

from tests.jinja.harness import Refused

LIMITS = {"steps": 1_000_000, "memory": 4 << 20, "output": 1 << 20}
STEPS = "it takes more than 1,000,000 steps"
MEMORY = "its values take more than 4 MiB"
OUTPUT = "it writes more than 1 MiB"
DEPTH = "it nests more than (150|500) levels deep"


def repeating(times, start, step, end=""):
    return (
        f"{{% set s = namespace(a={start}) %}}{{% for i in range({times}) %}}"
        f"{{% set s.a = {step} %}}{{% endfor %}}{end}"
    )


HOSTILE = {
    "loops": ("{% for a in range(9999) %}" * 3 + "{% endfor %}" * 3, STEPS),
    "search": ("{% set a = 'a' * 9999 %}{% for c in a %}{{ 'b' in a }}{% endfor %}", STEPS),
    "wide comparison": (repeating(99, "[]", "[s.a, s.a]", "{{ s.a == s.a }}"), STEPS),
    "long string": (repeating(99, "'a'", "s.a ~ s.a"), MEMORY),
    "long list": ("{{ ([1] * 999) * 999999999999 }}", MEMORY),
    "output": ("{% for a in range(9999) %}" + "x" * 999 + "{% endfor %}", OUTPUT),
    "replacing": (repeating(9, "'a' * 99", "s.a.replace('a', s.a)"), OUTPUT),
    "recursion": ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", DEPTH),
    "deep value": (repeating(999, "[]", "[s.a]", "{{ s.a | tojson }}"), DEPTH),
    "brackets": ("{{ " + "(" * 9999, DEPTH),
    "signs": ("{{ " + "-" * 9999, DEPTH),
    "long sum": ("{{ 1" + " + 1" * 9999 + " }}", DEPTH),
    "tags": ("{% if 1 %}" * 9999, DEPTH),
    "source": ("x" * (2 << 20), "it has 2 MiB, and the limit is 1 MiB"),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_a_limit_ends_it(runner, name):
    template, message = HOSTILE[name]
    with pytest.raises(Refused, match=message) as refusal:
        runner.render(template, limits=LIMITS)
    assert refusal.value.status == "too_large"


def test_it_can_be_cancelled(runner):
    with pytest.raises(Refused) as refusal:
        runner.render(HOSTILE["loops"][0], cancelled=True)
    assert refusal.value.status == "cancelled"


@pytest.mark.parametrize(
    ("template", "wanted"),
    [
        (repeating(9999, "''", "s.a + 'ab' + 'c'", "{{ s.a | length }}"), "29997"),
        (repeating(9999, "[]", "s.a + [i]", "{{ s.a | length }}"), "9999"),
        ("{% for key in wide if wide[key] == 9998 %}{{ key }}{% endfor %}", "k9998"),
        ("{% if 0 %}" + "{% elif 0 %}" * 9999 + "{% else %}last{% endif %}", "last"),
    ],
    ids=["string", "list", "dict", "elif"],
)
def test_long_work_takes_linear_time_and_memory(runner, template, wanted):
    data = {"wide": {f"k{i}": i for i in range(9999)}}
    assert runner.render(template, data, limits=LIMITS) == wanted


def test_what_a_round_needed_is_freed(runner):
    template = repeating(999, 0, "s.a + (range(999) | list | length)", "{{ s.a }}")
    assert runner.render(template, limits={"memory": 1 << 18}) == "998001"
