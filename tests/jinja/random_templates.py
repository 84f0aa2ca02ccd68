"""Templates made of random parts."""

import random

# The caller's letters are none that a template writes, or makes by changing case.
CALLERS_LETTERS = "qQжЖ"
DATA = {
    "a": "qQ ж",
    "b": " Ж\nq,qq ",
    "list": ["q", "Жq", "q q", ""],
    "dict": {"q": "ж", "Q": ["qq", 1.5, None]},
}

# A capital stands for an expression: a string, an integer, a list, a dict, or anything.
_RULES = {
    "S": [
        *["a", "b", "''", "' '", "'x'", "'xY, z'", "'é\\n'", "S + S", "A ~ A", "S * 2", "S[I:I]"],
        *[
            "S[::-1]",
            "S[I:I:2]",
            "S | trim",
            "S.strip(S)",
            "S.lstrip()",
            "S.rstrip(S)",
            "S | e ~ ''",
        ],
        *["S.replace(S, S)", "S | replace(S, S, I)", "S | upper", "S.lower()", "S | title"],
        *["S.title()", "S | capitalize", "A | string", "A | tojson", "L | tojson(indent=I)"],
        *[
            "L | join(S)",
            "S.join(L)",
            "S | indent(I, A, A)",
            "'<{}>'.format(A)",
            "'%s:%r' % (A, A)",
        ],
        *["S.removeprefix(S)", "S.partition(S)[I] | d", "S if A else S", "S or S", "L | max | d"],
    ],
    "I": [
        *["0", "1", "2", "-1", "-3", "7", "I + I", "I * I", "I // I", "I % I", "S | length"],
        *["L | length", "S.find(S)", "S.rfind(S, I, I)", "S.count(S, I)", "(I / I) | int"],
    ],
    "L": [
        *["list", "[]", "[S, S]", "L + L", "L[I:I]", "L[I:I:-1]", "S | list", "S.split()"],
        *["S.split(S, I)", "S.rsplit(S, I)", "S.rsplit(none, I)", "S.splitlines()", "D | list"],
        *["L | sort(not A, A)", "L | unique(A) | list", "L | select | list", "L | reverse | list"],
        *["L | map('trim') | list", "L | reject('in', S) | list"],
    ],
    "D": ["dict", "{S: A, S: A}", "{S: A}"],
    "A": [
        *["S", "S", "I", "L", "D", "none", "true", "I / I", "I / I // I", "I / I % I", "A == A"],
        *["S < S", "L >= L", "S in S", "A in L", "not A", "A and A", "D.get(S)", "D | dictsort"],
        *["S[I] | d", "L[I] | d", "S.startswith(S, I)", "S.endswith(S, I, I)", "A is sequence"],
    ],
}


def expression(rng: random.Random, kind: str = "A", depth: int = 4) -> str:
    def is_leaf(rule: str) -> bool:
        return not set(rule) & set(_RULES)

    rule = rng.choice([rule for rule in _RULES[kind] if depth > 0 or is_leaf(rule)])
    return "".join(f"({expression(rng, c, depth - 1)})" if c in _RULES else c for c in rule)


def layout(rng: random.Random) -> str:
    """Tags with every way to strip white space, and text between them."""

    def text() -> str:
        return "".join(rng.choices(["", " ", "\n", "\t", "x", "\r\n", "\u2003", "-"], k=3))

    def tag(inside: str, brackets: str = "%%") -> str:
        signs = rng.choice(["", "", "-", "+"]), rng.choice(["", "", "-", "+"])
        return f"{text()}{{{brackets[0]}{signs[0]} {inside} {signs[1]}{brackets[1]}}}"

    parts = [tag("1", "{}"), tag("note", "##"), tag("if 1") + tag("endif"), tag("set a = 1")]
    parts.append(f"{text()}{{% raw {rng.choice(['', '-'])}%}}{tag('endraw')}")
    return "".join(rng.sample(parts, 3)) + text()
