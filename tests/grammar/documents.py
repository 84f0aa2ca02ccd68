"""Draws values that may be valid by a schema. The caller asks jsonschema which of them are."""

import json
import random
from typing import Any

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.jsonschema import DRAFT202012

from tests.support.schemas import FORMATS, Schema

TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
CHARACTERS = 'abxy019- "\\/\n\t\x00\x7fé\u2028你🙂'
FOR_PATTERNS = ["12345", "12345-6789", "-ab7é", "ab0", "ab-c", "abcdefgh", '"\\\n🙂', "ééé/", "x"]
FOR_PATTERNS += ["éy", "cddd", "ab" * 128 + "cddd", "c" * 257 + "ddd"]
BOUNDS = ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"]


class Drawer:
    def __init__(self, root: Schema, seed: str) -> None:
        self.pick = random.Random(seed)
        self.resolver = Registry().resolver_with_root(DRAFT202012.create_resource(root))

    def flatten(self, schema: Any) -> Schema:
        """Follows references, takes one of any branches, and lets later keywords win."""
        flat = dict(schema) if isinstance(schema, dict) else {}
        others = [self.resolver.lookup(flat.pop("$ref")).contents] if "$ref" in flat else []
        others += flat.pop("allOf", [])
        others += [self.pick.choice(flat.pop(key)) for key in ("anyOf", "oneOf") if key in flat]
        for other in others:
            flat |= self.flatten(other)
        return flat

    def value(self, schema: Any, depth: int = 0) -> Any:
        flat = self.flatten(schema)
        if "const" in flat or "enum" in flat:
            return self.pick.choice(flat.get("enum") or [flat["const"]])
        types = flat.get("type", TYPES)
        kind = types if isinstance(types, str) else self.pick.choice(types)
        if kind == "null" or depth > 3:
            return None
        if kind == "boolean":
            return self.pick.random() < 0.5
        if kind in ("integer", "number"):
            return self.number(flat, kind)
        return getattr(self, kind)(flat, depth + 1)

    def number(self, flat: Schema, kind: str) -> float:
        bounds = [flat[key] for key in BOUNDS if key in flat]
        near = self.pick.choice(bounds or [0, 1000, -(10**15)])
        if kind == "integer":
            return int(near) + self.pick.choice([0, 1, -1, self.pick.randint(-200, 200)])
        return float(near * self.pick.choice([1, 0.5, 1.25]) + self.pick.choice([0, 0, 0.03125]))

    def count(self, flat: Schema, what: str, usual: int) -> int:
        least = flat.get(f"min{what}", 0)
        most = min(flat.get(f"max{what}", least + usual), 400)
        return int(self.pick.choice([least, most, self.pick.randint(least, most)]))

    def string(self, flat: Schema, depth: int) -> str:
        if "format" in flat or "pattern" in flat:
            return self.pick.choice(FORMATS.get(flat.get("format", ""), FOR_PATTERNS))
        characters = self.pick.choice([CHARACTERS, "a"])
        return "".join(self.pick.choices(characters, k=self.count(flat, "Length", 6)))

    def array(self, flat: Schema, depth: int) -> list[Any]:
        prefix = flat.get("prefixItems", [])
        schemas = [*prefix, *[flat.get("items")] * 400][: self.count(flat, "Items", 3)]
        return [self.value(schema, depth) for schema in schemas]

    def object(self, flat: Schema, depth: int) -> dict[str, Any]:
        """Its members are in the order that replies have."""
        required = [*flat.get("required", []), "kind"]  # a discriminator always appears
        listed = flat.get("properties", {})
        names = [name for name in listed if name in required or self.pick.random() < 0.5]
        names += [name for name in flat.get("required", []) if name not in listed]
        if "properties" not in flat or flat.get("additionalProperties"):
            keys = {"type": "string", "maxLength": 2} | flat.get("propertyNames", {})
            others = [self.value(keys) for _ in range(self.pick.randint(0, 2))]
            names += [name for name in others if name not in listed]
        rest = flat.get("additionalProperties")
        return {name: self.value(listed.get(name, rest), depth) for name in names}


def valid_values(validator: Draft202012Validator, seed: str, count: int) -> list[Any]:
    drawer = Drawer(validator.schema, seed)
    found: dict[str, Any] = {}
    for _ in range(8 * count):
        value = drawer.value(validator.schema)
        if len(found) < count and (key := json.dumps(value)) not in found:
            found |= {key: value} if validator.is_valid(value) else {}
    return list(found.values())
