"""Templates that must render as in jinja2, or fail where it does. They also seed the fuzzer."""

DATA = {
    "messages": [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": 'Grüße, <b>"Zoë"</b> & 日本 🙂'},
        {"role": "assistant", "content": None, "calls": [{"name": "f", "arguments": {"z": 1}}]},
        {"role": "user", "content": "a</think>b</think> c"},
    ],
    "schema": {"type": "array", "items": {"type": "number"}, "pop": 1, "get": 2, "x": [0.1, 1e-7]},
    "wide": {f"key{i}": i for i in range(20)},
    "text": "  Hello, wörld\tof\r\nΣΊΣΥΦΟΣ-straße \u2003",
    "nothing": None,
}

# One on each line. Each is printed inside a list, which shows its type too.
EXPRESSIONS = r"""
1, 1_000, 0x1f, 0o17, 0b11, 1.5, 1e3, 2.5E-3, 1_0.0_1, true, False, none, (), (1,), [], {}
'a' "b", 'it\'s', "\"q\" 'r'", '\n\t\\\x41\u00e9\U0001F642\101\0\q', '}} %} #}', '\u200b\xa0\x7f'
0.1 + 0.2, 1e15, 1e16, 123456789012345678.0, 1e-4
1e-5, 5e-324, 1.7976931348623157e308, -0.0, 100.0
{'a': {'b': 1}}, {1: 'a', 1.0: 'b', true: 'c', none: 1, (1, 2): 3}, [1, [2, (3,)],], {'a': text,}
7 // 2, -7 // 2, 7 % -2, -7 % 2, 7 / 2, 7.5 // 2, -7.5 % 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2, -2 ** 2
1 + 2 * 3 - 4, (1 + 2) * 3, 1 ~ 2 * 3, true + true, +true, - - 1, -1 | abs, 9007199254740993 + 0
1 // 0
1 + 2 ~ 3
'a' + 1
'a' + nothing
'a' + missing
'ab' * 2, 2 * [1], 'a' * -1, (1,) + (2,), [1] + [2] + [], 'a' ~ missing ~ nothing ~ 1.0 ~ [text]
[1] + (2,)
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 1 == true, 'a' < 'b', 'é' > 'z', [1, 2] < [1, 3], [1] == (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, wide == wide, missing == absent, missing == none, 2 >= 2
9007199254740993 == 9007199254740992.0, 9007199254740993 > 9007199254740992.0
1 < 'a'
nothing < 1
'ö' in text, '' in '', 'type' in schema, 1 in [true]
'x' not in missing, 'key19' in wide, 3 in wide
1 in 'a'
'a' in nothing
[] in schema
0 or '', 0 or 'a', 1 and [], not 1 == 2, not not 3, not 0 and 1 or 2, missing or nothing
1 if 0 else 2 if 0 else 3, 1 if 0, (1 if 0) is defined
messages[0].role, messages[-1]['role'], messages.1.role, messages[9], messages[-9], nothing.a
schema['items'], schema.items is mapping, schema.pop, schema['pop'], schema['get'], schema.x.0
wide['items'] is defined, wide.key7, wide[[]], messages['role'], text[true], text[1.0]
missing.a
missing[0]
messages[9].role
text[2], text[-1], text[10], text[99], text[-99]
'é'[1], 'é'[-2], text[2:9], text[-9:-2], text[9:2]
text[::-1], text[1::3], text[-2:3:-2], text[:99], messages[1:][0].role, (1, 2, 3)[::-2], [1][5:]
messages[::0]
nothing[1:]
text.strip(), text.lstrip(), text.rstrip(' \u2003eß'), text.strip(''), '\x1c a\x1f'.strip()
text.split(), text.split(none, 1), text.rsplit(none, 1), text.split('l'), text.rsplit('l', 2)
'aaa'.rsplit('aa'), ''.split(), ''.split(','), 'a,b'.split(sep=',', maxsplit=0), text.splitlines()
'a\n\nb\r\nc\n'.splitlines(true), text.partition('l'), text.rpartition('l'), text.rpartition('#')
text.split('')
text.startswith('  H'), text.endswith(('x', '\u2003'))
text.startswith('H', 2), text.startswith('')
text.find('r'), text.rfind('l'), text.find('#')
text.find('l', 6, -1), 'a'.find('', 2), 'a'.find('', 1)
text.index('w'), text.rindex('l'), text.count('l')
text.count(''), [1, 2, 1].count(1), [1, 2].index(2)
text.index('#')
text.replace('l', 'LL'), text.replace('l', '', 2), 'aé'.replace('', '-'), 'ab'.replace('', '-', 2)
text.lower(), text.upper(), text.title(), text | title, 'ǆ ß İ ﬁ'.upper(), 'İΣ Σ'.lower()
'ßA b'.capitalize(), "it's a-b (c)" | title, "it's a-b".title(), 'éA' | capitalize, nothing | upper
'12'.isdigit(), ''.isdigit(), 'aé'.isalpha(), 'a1'.isalnum(), ' \n'.isspace(), 'a1'.islower()
'A b'.isupper(), 'ab'.removeprefix('a')
'ab'.removesuffix('x'), ', '.join(['a', 'b']), '-'.join(wide)
''.join([1])
'{} {{{}}}'.format('a', 1.0), '{1}{0}'.format(1, [2])
'{a}'.format(a=nothing), '{}'.format(missing)
'{} {}'.format(1)
'%s: %r %d%%' % ('a', 'b', 3.9)
'%05d|%3d|%.2f|%f' % (-4, 2, 1.005, 1), '%s' % [1], '%s!' | format(2)
'%s %s' % 'a'
'a' % 1
schema.get('type'), schema.get('no'), schema.get('no', 1)
schema.keys() | list, wide.values() | sum
schema.items() | list, schema.items() | length, schema | items | list, missing | items | list
messages | items | list
missing | default('a'), nothing | default('a'), '' | d('a', true), missing | d, 0 | d(1, boolean=1)
text | trim, nothing | trim, missing | trim
'xax' | trim('x'), 1.50 | string, 11 | replace(1, 2, 1)
text | length, messages | count, wide | length
missing | length, 'aé' | list, wide | first, text | last
nothing | length
[] | first, [] | last, [1, 2] | reverse | list, 'aé' | reverse, range(3) | reverse | join
[1, none, 'a'] | join, [1, 2] | join(0), messages | join('/', attribute='role'), missing | join
[3, 1.5] | sum, [[1], [2]] | sum(start=[]), ['b', 'A', 'a'] | min, ['b', 'C'] | max(true), [] | max
['b', 'A', 'a', 'B'] | sort, ['b', 'A', 'a'] | sort(true), ['b', 'A', 'a'] | sort(case_sensitive=1)
messages | sort(attribute='role,content.0') | length
messages[:2] | sort(attribute='role,content', reverse=true) | map(attribute='role') | list
wide | sort, wide | dictsort(by='value', reverse=true) | first, {'b': 1, 'A': 2, 'a': 0} | dictsort
[1, 'a', 1.0, 'A', 2] | unique | list, messages | unique(attribute='role') | list | length
['a ', ' b'] | map('trim') | map('replace', 'a', 'c') | list, nothing | map('trim') | list
messages | map(attribute='calls.0.name', default='-') | list
messages | selectattr('role', 'equalto', 'user') | list, messages | rejectattr('content') | list
messages | selectattr('calls', 'defined') | first
messages | selectattr('role', 'in', ['system']) | list
[0, 1, 2, 3] | select | list, [0, 1, 2, 3] | reject('odd') | list, [1, 5] | select('>', 2) | list
'yes' if [] | select else 'no'
[] | select | length
[1] | select | last
'12' | int, ' 1_0 ' | int, '1.9' | int, 'x' | int, 'x' | int(7), -1.9 | int, 'ff' | int(base=16)
nothing | int, true | int, '' | int, '0x1' | int
'1e2' | float, 'x' | float, 1 | float, '.5' | float
missing | int
2.5 | round, 3.14159 | round(2), 7 | round
2.1 | round(0, 'ceil'), 2.99 | round(1, 'floor'), -2.5 | abs
'a\n\nb\n' | indent, 'a\n\nb' | indent(2, true, true)
'a\nb' | indent('> ', first=true), '' | indent
messages[1].content | e, '<' | safe + '<', '<' + '<' | safe, '<' | safe ~ '<', '<' | safe | e
messages | tojson, schema | tojson(indent=2)
text | tojson(ensure_ascii=true), '🙂\x7f\b\x01' | tojson(true)
schema | tojson(separators=(',', ':'), sort_keys=true), [[], {}, (1,)] | tojson(indent='\t')
{1: 2, none: 1.0, false: 0} | tojson, [1] | tojson(indent=0)
'inf' | float | tojson, '\x7f' | tojson
missing | tojson
schema.keys() | tojson
text | trim(1, 2)
text | trim(other=1)
text | replace('a')
missing is defined, nothing is none, 1 is number, true is number, true is integer, 1.0 is float
text is string, schema is mapping, text is sequence, schema is iterable, 1 is iterable, 0 is false
missing is iterable, missing is not sequence, range is callable, true is true, true is boolean
4 is even, 4 is odd, 9 is divisibleby 3, 'a' is lower, 'a' is upper, 1 is in [1], 1 is ne(2)
nothing is sameas none, 0 is sameas false, [text] is sameas [text], wide is sameas wide, 1 is lt 2
range(3) | list, range(1, 9, 3) | list, range(3, 0, -1) | list, range(0) | length, range(5)[1:][-1]
range(1, 2, 0)
range(100001)
dict(a=1), dict(wide, key0='x').key0, dict([('a', 1)]), namespace(a=1).a, namespace({'a': 2})['a']
strftime_now('%d %b %Y, %A %H:%M:%S %-d é%z%Z'), strftime_now is defined
missing()
[1].append(2)
schema.update({})
""".strip().splitlines()

STATEMENTS = [
    "",
    "text\n",
    "two\r\nkinds\rof line\n\n",
    "{ not } a tag { {{ 1 }}}",
    "a {# note\n {{ #} b\n  {#- note -#}  c\n  {# note #}\nd",
    "  {% if 1 %}\n  a\n  {%+ if 1 +%}\n b {% endif %}\n\t{% endif %}\n  {{ 1 }}\n",
    "a \n {{- 1 -}} \n b \n {%- if 1 -%} \n c {%- endif %}",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\n{%- raw -%} b {%- endraw %}",
    "{{ 1, 2 }}{{ missing }}{{ nothing }}{{ {'a': {'b': 1}} }}",
    "{% if 0 %}a{% elif '' %}b{% elif [0] %}c{% else %}d{% endif %}",
    "{% if 0: %}a{% else: %}{% if 0 %}b{% endif %}c{% endif %}",
    "{% if 0 %}{{ 1 | unheard_of }}{% endif %}fine",
    "{% for m in messages %}{{ loop.index }}{{ loop.index0 }}{{ loop.revindex }}"
    "{{ loop.revindex0 }}{{ loop.first }}{{ loop.last }}{{ loop.length }}{{ loop.depth }}"
    "{{ loop.cycle('a', 'b') }};{% endfor %}",
    "{% for c in 'aéc' %}{{ loop.previtem }}<{{ c }}>{{ loop.nextitem }} {% endfor %}",
    "{% for m in messages if m.role == 'user' %}{{ loop.index }}/{{ loop.length }}{% endfor %}",
    "{% for key, value in schema.items() %}{{ key }}={{ value }};{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ c }}{{ b }}{{ a }}{% endfor %}",
    "{% for a, b in [(1, 2, 3)] %}{% endfor %}",
    "{% for a in nothing %}{% endfor %}",
    "{% for a in missing %}a{% else %}empty{% endfor %}",
    "{% for a in [1] %}{% break %}{% else %}no round ended{% endfor %}",
    "{% for a in range(9) %}{% if a == 1 %}{% continue %}{% elif a > 3 %}{% break %}{% endif %}"
    "{% for b in 'xy' %}{{ b }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    # A condition sees what the body has set.
    "{% set s = namespace(done=false) %}{% for a in range(5) if not s.done %}{{ a }}"
    "{% set s.done = a == 2 %}{% endfor %}",
    "{% set g = [1, 2, 3] | select %}{{ g | first }}{{ g | list }}{{ g | list }}",
    "{% set a = 1 %}{% for i in 'xy' %}{{ a }}{% set a = a + 1 %}{{ a }}{% endfor %}{{ a }}{{ i }}",
    "{% if 1 %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}",
    "{% set messages = messages[1:] %}{{ messages | length }}",
    "{% set a | trim | upper %} x {% set b = 1 %}{{ b }} {% endset %}{{ a }}{{ b }}",
    "{% filter upper | replace('A', 'b') %}a{{ text }}{% endfilter %}",
    "{% set text.a = 1 %}",
    # Values that grow in place must not change those that they grew from.
    "{% set a = text + 'a' %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ [a, b, c, b + b] }}",
    "{% set a = [text] + [1] %}{% set b = a + [2] %}"
    "{% set c = a + [3] %}{{ [a, b, c, a[:1] + a] }}",
    # What a namespace holds outlives the round or the call that made it.
    "{% set s = namespace(all=[], text='') %}{% macro add(x) %}{% set s.text = s.text ~ x %}"
    "{% endmacro %}{% for m in messages %}{% set own = namespace() %}{% for c in m.role %}"
    "{% set own.last = c ~ '!' %}{{ add(c | upper) }}{% endfor %}"
    "{% set s.all = s.all + [own] %}{% endfor %}{{ s.text }}{{ s.all | join(attribute='last') }}",
    "{% macro f(a, b=a ~ '!', c=3) %}{{ [a, b, c] }}{% endmacro %}"
    "{{ f(1) }}{{ f(1, c=2) }}{{ f() }}",
    "{% macro f() %}{{ a }}{{ i }}{% set a = 3 %}{% endmacro %}{% set a = 1 %}"
    "{% for i in 'x' %}{{ f() }}{% endfor %}{% set a = 2 %}{{ f() | length }}{{ a }}",
    "{% macro f(n) %}{{ n }}{{ f(n - 1) if n }}{% endmacro %}{{ f(40) }}",
    "{% for i in 'xy' %}{% macro f() %}{{ i }}{{ loop.index }}{% endmacro %}{{ f() }}{% endfor %}",
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% macro f(a) %}{% endmacro %}{{ f(b=2) }}",
    "{% generation %}\n{% set a = 1 %}{{ a }}{% endgeneration %}{{ a }}",
    "{{ }}",
    "{{ 1 + }}",
    "{{ (1 }}",
    "{{ 1 2 }}",
    "{{ 'a }}",
    "{{ 1",
    "{{ ? }}",
    "{# a",
    "{% raw %}a",
    "{% if 1 %}",
    "{% if 1 %}{% endfor %}",
    "{% endif %}",
    "{% break %}",
]

TEMPLATES = [f"{{{{ [{expression}] }}}}" for expression in EXPRESSIONS] + STATEMENTS
