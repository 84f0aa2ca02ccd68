"""What tensord.h promises to a program's source, and to one that is already compiled."""

import re
import subprocess

from pycparser import CParser, c_ast
from pycparser.c_generator import CGenerator

from tests.compat.facts import IN_ORDER, TUNING, Facts

# The parser needs to know only that these are types.
_STANDARD_TYPES = re.compile(r"\b(?:bool|size_t|u?int\d+_t)\b")
_HELPER_MACROS = ("TENSORD_H", "TENSORD_API", "TENSORD_ITEMS")
_MACRO = re.compile(r"^#define (TENSORD_\w+)(.*)$", re.MULTILINE)


def _type_of(declaration: c_ast.Node) -> str:
    """Without the names in it, which no program depends on."""

    def forget_names(node: c_ast.Node) -> None:
        if isinstance(node, c_ast.TypeDecl):
            node.declname = None
        for child in node:
            forget_names(child)

    forget_names(declaration)
    return CGenerator().visit(c_ast.Typename(None, [], None, declaration.type))


def _constants(enum: c_ast.Enum) -> Facts:
    facts, value = {}, -1
    for each in enum.values.enumerators:
        value = int(each.value.value, 0) if each.value else value + 1
        facts[each.name] = value
    return facts


def _struct(name: str, struct: c_ast.Struct) -> Facts:
    fields = [f"{field.name}: {_type_of(field)}" for field in struct.decls]
    may_grow = name.endswith(("_options", "_conversation", "_result"))
    return {IN_ORDER if may_grow else "fields": fields}


def _macro(name: str, body: str, types: Facts) -> Facts | str:
    if name.endswith("_DEFAULTS"):
        fields = types[re.findall(r"sizeof\((\w+)\)", body)[0]][IN_ORDER]
        values = re.findall(r"{[^{}]*}|[^\s{},]+", body.strip()[1:-1])
        pairs = zip((field.partition(":")[0] for field in fields), values, strict=False)
        return {field: value for field, value in pairs if field not in TUNING}
    return body[: body.index(")") + 1] if body.startswith("(") else " ".join(body.split())


def header_facts(header: str) -> Facts:
    source = re.sub(r"^#include.*", "", header, flags=re.MULTILINE)
    command = ["cc", "-E", "-P", "-dD", "-D__attribute__(x)=", "-"]
    text = subprocess.run(command, input=source, capture_output=True, text=True, check=True).stdout
    code = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    prelude = "".join(f"typedef int {name};" for name in set(_STANDARD_TYPES.findall(code)))

    facts: Facts = {"functions": {}, "types": {}, "constants": {}}
    for node in CParser().parse(prelude + code):
        inner = node.type.type if isinstance(node.type, c_ast.TypeDecl) else node.type
        if isinstance(inner, c_ast.FuncDecl):
            facts["functions"][node.name] = _type_of(node)
        elif isinstance(inner, c_ast.Enum):
            facts["constants"] |= _constants(inner)
            facts["types"] |= {node.name: "enum"} if node.name else {}
        elif isinstance(inner, c_ast.Struct):
            facts["types"][node.name] = _struct(node.name, inner) if inner.decls else {}
        elif node.name.startswith("tensord_"):
            facts["types"][node.name] = _type_of(node)

    public = (each for each in _MACRO.findall(text) if each[0] not in _HELPER_MACROS)
    macros = {name: _macro(name, body, facts["types"]) for name, body in public}
    return facts | {"macros": macros}
