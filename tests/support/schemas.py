"""JSON schemas of many kinds, and regular expressions, for the tests of constrained output."""

import datetime
import enum
import uuid
from typing import Annotated, Any, Literal

import jsonschema
import pydantic

Schema = dict[str, Any]


def strict(**properties: Any) -> Schema:
    """An object as OpenAI's strict mode writes it."""
    closed = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


def loose(**properties: Any) -> Schema:
    return {"type": "object", "properties": properties}


def array(items: Any, **keywords: Any) -> Schema:
    return {"type": "array", "items": items, **keywords}


def string(**keywords: Any) -> Schema:
    return {"type": "string", **keywords}


def integer(**keywords: Any) -> Schema:
    return {"type": "integer", **keywords}


def number(**keywords: Any) -> Schema:
    return {"type": "number", **keywords}


def ref(name: str) -> Schema:
    return {"$ref": f"#/$defs/{name}"}


BOOLEAN, NULL = {"type": "boolean"}, {"type": "null"}


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"
    BLUE = "青"


class Address(pydantic.BaseModel):
    street: str
    postcode: Annotated[str, pydantic.Field(pattern=r"^\d{5}(-\d{4})?$")]
    floor: int | None = None


class Person(pydantic.BaseModel):
    """Someone with an address."""

    name: Annotated[str, pydantic.Field(min_length=1, max_length=12)]
    age: Annotated[int, pydantic.Field(ge=0, lt=130)]
    home: Annotated[Address, pydantic.Field(description="where they live")]
    colours: list[Colour] = []


class Tree(pydantic.BaseModel):
    value: int
    children: list["Tree"] = []


class Cat(pydantic.BaseModel):
    kind: Literal["cat"] = "cat"
    lives: Annotated[int, pydantic.Field(gt=0, le=9)]


class Dog(pydantic.BaseModel):
    kind: Literal["dog", "puppy"]
    weight: Annotated[float, pydantic.Field(gt=0)]


class Owner(pydantic.BaseModel):
    pet: Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]


class Event(pydantic.BaseModel):
    id: uuid.UUID
    day: datetime.date
    place: tuple[float, float]
    link: pydantic.HttpUrl | None
    votes: dict[Colour, int]


MODELS = [Address, Person, Tree, Owner, Event]

OPERATIONS = [strict(op={"const": op}, left={"$ref": "#"}, right={"$ref": "#"}) for op in "+*"]
FORMATS = {
    "date-time": ["2024-02-29T23:59:59Z", "0001-01-01T00:00:00.123456+05:30"],
    "date": ["2000-02-29", "1999-12-31", "2023-04-30"],
    "time": ["00:00:00Z", "12:30:05.5-08:00"],
    "duration": ["P3Y6M4DT12H30M5S", "PT90S", "P2W", "P1D"],
    "email": ["a@example.com", "first.o'last+tag@mail.example.org"],
    "hostname": ["localhost", "a-1.b.example.com"],
    "ipv4": ["192.0.2.255", "0.10.199.249"],
    "ipv6": ["::", "::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8", "1:2:3:4:5:6:7::"],
    "uri": ["https://example.com:8080/a%20b/?q=1&r=/#top", "mailto:a@example.com", "urn:x:1"],
    "uuid": ["123e4567-e89b-12d3-A456-426614174000"],
}

SCHEMAS: dict[str, Schema] = {
    "anything": {},
    "any object": {"type": "object"},
    "null or boolean": {"type": ["null", "boolean"]},
    "string": string(),
    "short string": string(minLength=2, maxLength=5),
    "long string": string(minLength=35, maxLength=70),
    "very long string": string(minLength=130, maxLength=400),
    "integer": integer(),
    "number": number(),
    "integers across zero": array(integer(minimum=-17, maximum=1203), minItems=3),
    "negative integers": array(integer(exclusiveMinimum=-1000, maximum=-9.5), minItems=3),
    "large integers": integer(minimum=2**53 + 1, exclusiveMaximum=2**53 + 4),
    "probabilities": array(number(minimum=0, maximum=1), minItems=2),
    "open interval": array(number(exclusiveMinimum=0.1, exclusiveMaximum=0.3), minItems=2),
    "negative reals": array(number(minimum=-180.25, exclusiveMaximum=0), minItems=2),
    "tiny reals": number(exclusiveMinimum=0, maximum=1e-30),
    "huge reals": number(minimum=1e23),
    "mixed enum": {"enum": ["a", "ab", 'q"\\\n', "é🙂", 1, 12, 0.1, None, [1, {"x": []}], {}]},
    "narrowed enum": string(enum=["a", "bb", "cccc", 7], minLength=2),
    "const": {"const": {"clé": [True, -1.5e-7]}},
    "unanchored pattern": string(pattern="ab[0-9]", maxLength=9),
    "pattern with lengths": string(pattern="^[a-z]+(-[a-z]+)*$", minLength=4, maxLength=8),
    "long pattern": string(pattern="^(ab|c)+d{3}$", maxLength=260),
    "pattern that needs escapes": string(pattern='^["\\\\\n\u00e9]{3}\\S$'),
    "half anchored pattern": string(pattern="^x|y$", maxLength=4),
    "empty array": array(False),
    "counted array": array(BOOLEAN, minItems=2, maxItems=4),
    "matrix": array(array(integer(minimum=0, maximum=9), minItems=2, maxItems=2), maxItems=3),
    "open tuple": {"type": "array", "prefixItems": [NULL, string()], "items": BOOLEAN},
    "closed tuple": array(False, prefixItems=[integer(), BOOLEAN, NULL], minItems=2),
    "no arguments": loose(),
    "strict": strict(city=string(), unit={"enum": ["celsius", "fahrenheit"]}, days=integer()),
    "nullable": strict(a={"type": ["string", "null"]}, b={"anyOf": [integer(), NULL]}),
    "all optional": loose(a=BOOLEAN, ab=NULL, b=integer()) | {"minProperties": 1},
    "some required": loose(a=BOOLEAN, b=NULL, c=BOOLEAN, d=NULL) | {"required": ["c", "a"]},
    "unusual keys": strict(**{"naïve": BOOLEAN, "你好": NULL, 'a"b\t': NULL, "": BOOLEAN}),
    "keys that are keywords": strict(**{"type": BOOLEAN, "not": NULL, "$ref": BOOLEAN}),
    "map": {"type": "object", "additionalProperties": BOOLEAN, "maxProperties": 2},
    "listed and others": loose(a=NULL, é=NULL) | {"additionalProperties": integer()},
    "only required": {"type": "object", "required": ["id"], "additionalProperties": BOOLEAN},
    "linked list": {"$defs": {"n": strict(v=BOOLEAN, next={"anyOf": [NULL, ref("n")]})}} | ref("n"),
    "arithmetic": {"anyOf": [*OPERATIONS, integer(minimum=0, maximum=9)]},
    "pointers": strict(a={"$ref": "#/definitions/a~1b%20c"}, b={"$ref": "#/properties/a"})
    | {"definitions": {"a/b c": integer(minimum=3, maximum=5), "unused": {"not": {}}}},
    "all of": {"allOf": [loose(n=number(minimum=5)), strict(n=integer(maximum=7.5), m=NULL)]},
    "keywords beside any of": loose(a=BOOLEAN, b=BOOLEAN)
    | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "one of": {"oneOf": [integer(), {"const": "a"}, {"enum": ["b", "c"]}, array(NULL)]},
    "a branch with no way out": {"anyOf": [NULL, ref("x")], "$defs": {"x": strict(x=ref("x"))}},
    **{name: string(format=name) for name in FORMATS},
    **{model.__name__: model.model_json_schema() for model in MODELS},
}

REGEXES = [
    r"(yes|no|maybe)",
    r"\d{3}-\d{2,4}",
    r"^[A-Z][a-z]{,5}( [a-z]+?){1,2}\.$",
    r"[^\W\d]\w\s\S\D\W",
    r"(?:a*)*b(?P<name>c|)(d?){3}",
    r"[]a-c\-^]{2}[^]x-]a{,}{x}",
    r"é[а-я]{1,3}[🙂-🙏]\u4f60\x41\U0001F600",
    r".{2,6}\n[^\x00-\x7f]",
    r"\A[\u07fe-\u0801\ud7ff-\ue000\uffff-\U00010001]+\Z",
    r"(0|[1-9]\d{0,2})(,\d{3})*",
]


def validator_for(schema: Schema) -> jsonschema.Draft202012Validator:
    """It checks formats too."""
    checker = jsonschema.Draft202012Validator.FORMAT_CHECKER
    assert set(FORMATS) <= set(checker.checkers), "a package for some format is missing"
    return jsonschema.Draft202012Validator(schema, format_checker=checker)
